"""A layer of its own on random parts of a graph. Stoker can take over neither.

python custom.py FILE, which is tolokers.npz (Likhobaba et al., 2023).
"""
# mypy: disable-error-code="abstract"

import argparse

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import RandomNodeLoader
from torch_geometric.nn import SAGEConv


class DifferenceConv(SAGEConv):
    """Aggregates how far each neighbour is from the node."""

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:  # type: ignore[override]
        return (x_j - x_i).abs()


class Model(torch.nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.hidden, self.last = DifferenceConv(features, 32), DifferenceConv(32, 1)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return torch.flatten(self.last(self.hidden(x, edge_index).relu(), edge_index))


parser = argparse.ArgumentParser()
parser.add_argument("file", type=np.load)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)

arrays = {name: torch.from_numpy(values) for name, values in args.file.items()}
data = Data(
    x=arrays["node_features"],
    y=arrays["node_labels"].float(),
    edge_index=torch.cat([arrays["edges"], arrays["edges"].flip(1)]).t(),
    train_mask=arrays["train_masks"][0],
    test_mask=arrays["test_masks"][0],
)
loader = RandomNodeLoader(data, num_parts=8, shuffle=True)
model = Model(data.num_features)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(args.epochs):
    for part in loader:
        logits, y = model(part.x, part.edge_index)[part.train_mask], part.y[part.train_mask]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, y).backward()
        optimizer.step()

with torch.no_grad():
    scores = model(data.x, data.edge_index)[data.test_mask]
print(f"test AUROC {roc_auc_score(arrays['node_labels'][data.test_mask], scores):.4f}")
