"""Predicts votes among Wikipedia's editors, with embeddings and a GCN.

python link.py FILE, which is SNAP's wiki-Vote edge list (Leskovec et al., 2010).
"""
# mypy: disable-error-code="abstract, arg-type"

import argparse
from typing import Any

import numpy as np
import torch
import torch_geometric as pyg
from sklearn.metrics import roc_auc_score
from torch import Tensor


class Model(torch.nn.Module):
    def __init__(self, num_nodes: int, width: int = 64) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(num_nodes, width)
        self.first = pyg.nn.GCNConv(width, width)
        self.second = pyg.nn.GCNConv(width, width)
        self.score = pyg.nn.models.MLP([2 * width, width, 1], norm=None)

    def forward(self, batch: Any) -> Tensor:
        z = self.first(self.embedding(batch.n_id), batch.edge_index).relu_()
        voter, candidate = self.second(z, batch.edge_index)[batch.edge_label_index]
        logits: Tensor = self.score(torch.cat([voter, candidate], dim=1))
        return logits.view(-1)


parser = argparse.ArgumentParser()
parser.add_argument("file")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()
pyg.seed_everything(args.seed)

ids, edges = torch.from_numpy(np.loadtxt(args.file, np.int64).T).unique(return_inverse=True)
split = pyg.transforms.RandomLinkSplit(
    num_val=0.0, num_test=0.1, disjoint_train_ratio=0.3, add_negative_train_samples=False
)
train, _, test = split(pyg.data.Data(edge_index=edges, num_nodes=len(ids)))
for part in (train, test):
    part.edge_index = pyg.utils.to_undirected(part.edge_index)
train_loader = pyg.loader.LinkNeighborLoader(
    train,
    [10, 10],
    train.edge_label_index,
    neg_sampling="binary",
    batch_size=1024,
    shuffle=True,
)
test_loader = pyg.loader.LinkNeighborLoader(
    test, [10, 10], test.edge_label_index, test.edge_label, batch_size=2048, shuffle=True
)

model = Model(len(ids))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
criterion = torch.nn.BCEWithLogitsLoss()
for _ in range(args.epochs):
    for batch in train_loader:
        criterion(model(batch), batch.edge_label).backward()
        optimizer.step()
        optimizer.zero_grad()

with torch.no_grad():
    labels, scores = zip(*[(batch.edge_label, model(batch)) for batch in test_loader], strict=True)
print(f"test AUROC {roc_auc_score(torch.cat(labels), torch.cat(scores)):.4f}")
