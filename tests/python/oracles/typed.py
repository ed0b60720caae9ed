"""One model of typed graphs, made of Stoker's layers or of PyG's."""

import torch
import torch_geometric

import stoker.nn
from oracles.batches import random_hetero_data

WIDTH = 8


def typed_graph():
    data = random_hetero_data(0)
    data["tag"].x = torch.randn(9, 2, generator=torch.Generator().manual_seed(0))
    data["user"].y = data["user"].x.argmax(1)
    return data


class TypedSage(torch.nn.Module):
    def __init__(self, nn=stoker.nn, layers=2, across="sum", dropout=0.0, **options):
        super().__init__()
        data = typed_graph()
        self.inputs = torch.nn.ModuleDict(
            {name: torch.nn.Linear(x.size(1), WIDTH) for name, x in data.x_dict.items()}
        )
        self.convs = torch.nn.ModuleList(
            nn.HeteroConv(
                {name: nn.SAGEConv(WIDTH, WIDTH, **options) for name in data.edge_types}, across
            )
            for _ in range(layers)
        )
        self.dropout = torch.nn.Dropout(dropout)

    def encode(self, x):
        return {name: self.inputs[name](rows) for name, rows in x.items()}

    def activate(self, x):
        return {name: self.dropout(rows.tanh()) for name, rows in x.items()}

    def forward(self, x, edges):
        x = self.encode(x)
        for conv in self.convs:
            x = conv(self.activate(x), edges)
        return x

    def on_batch(self, batch):
        x = self.encode(batch.x_dict)
        for index, conv in enumerate(self.convs):
            x = conv(self.activate(x), batch, hops=len(self.convs) - 1 - index)
        return x["user"]


def seeds_rows(model, batch):
    """By PyG's call."""
    return model(batch.x_dict, batch.edge_index_dict)["user"][: batch["user"].batch_size]


def typed_twins(**options):
    torch.manual_seed(0)
    ours, theirs = (TypedSage(nn, **options) for nn in (stoker.nn, torch_geometric.nn))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs
