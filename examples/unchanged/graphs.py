"""Classifies many small graphs with a GIN: each is a protein of HumLoc and those that it binds.

python graphs.py FOLDER, which holds the HumLoc files of Zhao et al. (2023). A graph's labels are
the places in the cell where its first protein is found.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_mean_pool
from torch_geometric.nn.models import GIN
from torch_geometric.utils import k_hop_subgraph, to_undirected

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("folder", type=Path)
parser.add_argument("--epochs", type=int, default=20)
args = parser.parse_args()
torch.manual_seed(args.seed)


def read(name: str, skip: int = 0) -> torch.Tensor:
    table = np.loadtxt(args.folder / f"{name}.csv.gz", np.float32, delimiter=",", skiprows=skip)
    return torch.from_numpy(table)


x, y = read("features"), read("labels")
x = (x - x.mean(0)) / x.std(0)
edges = to_undirected(read("edge_list", skip=1)[:, :2].long().t())
graphs = []
for protein in range(len(x)):
    nodes, among, own, _mask = k_hop_subgraph(
        protein, 1, edges, relabel_nodes=True, num_nodes=len(x)
    )
    graphs.append(Data(x=x[nodes], edge_index=among, y=y[protein][None], own_index=own))
split = np.load(args.folder / "split.npz")
train_loader = DataLoader([graphs[each] for each in split["train"]], batch_size=128, shuffle=True)
test_loader = DataLoader([graphs[each] for each in split["test"]], batch_size=len(graphs))

gnn, head = GIN(x.size(1), 64, 2, norm="batch_norm"), torch.nn.Linear(128, y.size(1))


def classify(batch: Data) -> torch.Tensor:
    z = gnn(batch.x, batch.edge_index)
    logits: torch.Tensor = head(
        torch.cat([z[batch.own_index], global_mean_pool(z, batch.batch)], 1)
    )
    return logits


optimizer = torch.optim.Adam([*gnn.parameters(), *head.parameters()], lr=0.005)
for _ in range(args.epochs):
    for batch in train_loader:
        torch.nn.functional.binary_cross_entropy_with_logits(classify(batch), batch.y).backward()
        optimizer.step()
        optimizer.zero_grad()

gnn.eval()
(batch,) = test_loader
print(f"test AP {average_precision_score(batch.y, classify(batch).detach(), average='micro'):.4f}")
