"""GraphSAGE on Facebook's pages, with inference a layer at a time.

python node.py FOLDER, which holds the facebook_* files of Rozemberczki et al. (2021).
"""

import argparse
import copy
import csv
import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn.models import GraphSAGE
from torch_geometric.utils import to_undirected

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

with (args.folder / "facebook_target.csv").open(encoding="utf-8") as file:
    kinds, y = np.unique([row["page_type"] for row in csv.DictReader(file)], return_inverse=True)
words = json.loads((args.folder / "facebook_features.json").read_text())
pairs = torch.tensor([(int(page), word) for page, own in words.items() for word in own])
x = torch.zeros(len(y), 256)
x[pairs[:, 0], pairs[:, 1] % 256] = 1  # The words are hashed.
edges = np.loadtxt(args.folder / "facebook_edges.csv", np.int64, delimiter=",", skiprows=1)
data = Data(x=x, y=torch.from_numpy(y), edge_index=to_undirected(torch.from_numpy(edges.T)))
data.train_mask = torch.arange(len(y)) % 2 == 0

train_loader = NeighborLoader(data, [15, 10], data.train_mask, batch_size=512, shuffle=True)
whole_loader = NeighborLoader(copy.copy(data), [-1], batch_size=4096)
del whole_loader.data.y, whole_loader.data.train_mask  # type: ignore[union-attr]

model = GraphSAGE(256, 128, 2, len(kinds), dropout=0.2).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(args.epochs):
    for batch in train_loader:
        batch = batch.to(device)
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index)[: batch.batch_size]
        F.cross_entropy(out, batch.y[: batch.batch_size]).backward()
        optimizer.step()

right = model.eval().inference(whole_loader, device).argmax(1) == torch.from_numpy(y)
print(f"test accuracy {right[~data.train_mask].float().mean():.4f}")
