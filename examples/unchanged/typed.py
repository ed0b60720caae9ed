"""Predicts ratings in a graph of users and films, with `to_hetero` and lazy layers.

python typed.py FOLDER, which holds MovieLens's ratings.csv (Harper and Konstan, 2015).
"""
# mypy: disable-error-code="abstract"

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.loader.link_neighbor_loader import LinkNeighborLoader
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.transforms import ToUndirected

RATES, WIDTH = ("user", "rates", "film"), 64


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = SAGEConv((-1, -1), WIDTH)
        self.second = SAGEConv((-1, -1), WIDTH)

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        return self.second(self.first(x, edge_index).relu(), edge_index)


class Model(torch.nn.Module):
    def __init__(self, data: HeteroData) -> None:
        super().__init__()
        self.rows = torch.nn.ModuleDict(
            {name: torch.nn.Embedding(data[name].num_nodes, WIDTH) for name in data.node_types}
        )
        self.encoder = to_hetero(Encoder(), data.metadata())
        self.head = torch.nn.Linear(2 * WIDTH, 1)

    def forward(self, batch: Any) -> Any:
        x = {name: 0.1 * rows(batch[name].n_id) for name, rows in self.rows.items()}
        z = self.encoder(x, batch.edge_index_dict)
        users, films = batch[RATES].edge_label_index
        return 3.5 + self.head(torch.cat([z["user"][users], z["film"][films]], 1)).view(-1)


def main(folder: Path, epochs: int) -> None:
    table = torch.from_numpy(np.loadtxt(folder / "ratings.csv", delimiter=",", skiprows=1))
    pairs = torch.stack([table[:, end].unique(return_inverse=True)[1] for end in (0, 1)])
    ratings, held_out = table[:, 2].float(), torch.arange(len(table)) % 10 == 0
    data = HeteroData()
    data["user"].num_nodes, data["film"].num_nodes = (pairs.amax(1) + 1).tolist()
    data[RATES].edge_index = pairs[:, ~held_out]
    data = ToUndirected()(data)
    train_loader, test_loader = (
        LinkNeighborLoader(
            data, [20, 5], (RATES, pairs[:, part]), ratings[part], batch_size=4096, shuffle=True
        )
        for part in (~held_out, held_out)
    )

    model = Model(data)
    with torch.no_grad():  # The lazy layers get their weights.
        model(next(iter(train_loader)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for batch in train_loader:
            optimizer.zero_grad()
            F.mse_loss(model(batch), batch[RATES].edge_label).backward()
            optimizer.step()

    with torch.inference_mode():
        errors = torch.cat([model(batch) - batch[RATES].edge_label for batch in test_loader])
    print(f"test RMSE {errors.square().mean().sqrt():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    main(args.folder, args.epochs)
