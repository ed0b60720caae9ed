"""Predicts who writes to whom next, from the latest messages before that moment.

python temporal.py FILE, which is SNAP's CollegeMsg.txt.gz (Panzarasa et al., 2009).
"""
# mypy: disable-error-code="abstract, arg-type"

from argparse import ArgumentParser
from typing import Any

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import GATConv
from torch_geometric.nn.models import MLP

parser = ArgumentParser()
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("file")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)

messages = torch.from_numpy(np.loadtxt(args.file, np.int64).T)
pairs, times, num_nodes = messages[:2], messages[2], int(messages[:2].max()) + 1
data = Data(
    edge_index=torch.cat([pairs, pairs.flip(0)], 1), edge_time=times.repeat(2), num_nodes=num_nodes
)


def loader_of(part: slice) -> LinkNeighborLoader:
    return LinkNeighborLoader(
        data,
        num_neighbors=[10],
        edge_label_index=pairs[:, part],
        edge_label_time=times[part] - 1,  # A message must not see itself.
        time_attr="edge_time",
        temporal_strategy="last",
        neg_sampling="binary",
        batch_size=512,
        shuffle=True,
    )


class Model(torch.nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.students = torch.nn.Embedding(num_nodes, width)
        torch.nn.init.zeros_(self.students.weight)  # Many first appear after the training period.
        self.ages = torch.nn.Embedding(32, width)
        self.conv = GATConv((width, width), width // 2, heads=2, add_self_loops=False)
        self.score = MLP([2 * width, width, 1], norm=None)

    def forward(self, batch: Any, now: torch.Tensor) -> Any:
        neighbours, seeds = batch.edge_index
        age = now[batch.input_id][batch.batch[seeds]] - batch.edge_time
        x = self.students(batch.n_id)
        # Each message is a source of its own, which knows its age.
        sources = x[neighbours] + self.ages(age.float().log2().long())
        z = self.conv((sources, x), torch.stack([torch.arange(len(seeds)), seeds]))
        return self.score(z[batch.edge_label_index.t()].flatten(1)).view(-1)


past, future = slice(int(0.7 * len(times))), slice(int(0.85 * len(times)), None)
model, train_loader = Model(), loader_of(past)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
for _ in range(args.epochs):
    for batch in train_loader:
        loss = binary_cross_entropy_with_logits(model(batch, times[past]), batch.edge_label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

labels, scores = [], []
for batch in loader_of(future):
    labels.append(batch.edge_label)
    scores.append(model(batch, times[future]).detach())
print(f"test AP {average_precision_score(torch.cat(labels), torch.cat(scores)):.4f}")
