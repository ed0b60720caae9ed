"""Classifies papers in a graph of papers, authors and subjects, with `to_hetero` and embeddings.

python examples/acm.py FOLDER, which holds the ACM files of HeCo (Wang et al., 2021).
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import load_npz
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import to_hetero
from torch_geometric.transforms import ToUndirected

import stoker

WIDTH, CLASSES = 64, 3


class Sage(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = stoker.nn.SAGEConv((-1, -1), WIDTH)  # type: ignore[abstract]
        self.second = stoker.nn.SAGEConv(WIDTH, CLASSES)  # type: ignore[abstract]
        self.dropout = torch.nn.Dropout(0.5)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        logits: Tensor = self.second(self.dropout(self.first(x, edge_index).relu()), edge_index)
        return logits


def read(folder: Path) -> HeteroData:
    data = HeteroData()
    data["paper"].x = torch.from_numpy(load_npz(folder / "p_feat.npz").toarray() > 0).float()
    data["paper"].y = torch.from_numpy(np.load(folder / "labels.npy")).long()
    for name, file in (("author", "pa.txt"), ("subject", "ps.txt")):
        edges = torch.from_numpy(np.loadtxt(folder / file, np.int64).T)
        data["paper", "has", name].edge_index = edges
        data[name].num_nodes = int(edges[1].max()) + 1
    both_ways: HeteroData = ToUndirected()(data)
    return both_ways


def main(folder: Path, seed: int = 0) -> float:
    torch.manual_seed(seed)
    data, device = read(folder), "cuda" if torch.cuda.is_available() else "cpu"
    train, val, test = (
        stoker.NeighborLoader(
            data,
            [10, 10],
            ("paper", np.load(folder / f"{split}_60.npy")),
            batch_size=60 if split == "train" else 1000,
            shuffle=split == "train",
            device=device,
        )
        for split in ("train", "val", "test")
    )
    model = to_hetero(Sage(), data.metadata()).to(device)
    embeddings = {
        name: stoker.Embedding(data[name].num_nodes, WIDTH, std=0.1)
        for name in ("author", "subject")
    }

    def classify(batch: Any) -> tuple[Tensor, Tensor]:
        x = batch.x_dict | {name: rows(batch[name].n_id) for name, rows in embeddings.items()}
        seeds = batch["paper"].batch_size
        return model(x, batch.edge_index_dict)["paper"][:seeds], batch["paper"].y[:seeds]

    @torch.no_grad()
    def accuracy(loader: stoker.NeighborLoader) -> float:
        model.eval()
        right = [logits.argmax(1) == y for logits, y in map(classify, loader)]
        return float(torch.cat(right).float().mean())

    accuracy(train)  # The first call gives the lazy layer its weights.
    optimizers = [
        torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=0.01),
        stoker.optim.Adam(embeddings.values(), lr=0.005),
    ]
    best = 0.0, 0.0
    for _ in range(15):
        model.train()
        for batch in train:
            F.cross_entropy(*classify(batch)).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        if (validation := accuracy(val)) > best[0]:
            best = validation, accuracy(test)
    return best[1]


if __name__ == "__main__":
    print(f"test accuracy {main(Path(sys.argv[1])):.3f}")
