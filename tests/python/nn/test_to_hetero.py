"""Stoker's layers under `to_hetero`, on heterogeneous batches, against PyG's."""

import pytest
import torch
import torch_geometric
from torch.testing import assert_close
from torch_geometric.nn import to_hetero

import stoker
from oracles.batches import random_hetero_data


class Stack(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.first, self.second = make(), make()

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


MODELS = {
    "SAGEConv": lambda nn: Stack(lambda: nn.SAGEConv((-1, -1), 6)),
    "GATConv": lambda nn: Stack(lambda: nn.GATConv((-1, -1), 3, 2, add_self_loops=False)),
    "GATv2Conv": lambda nn: Stack(lambda: nn.GATv2Conv((-1, -1), 3, 2, add_self_loops=False)),
    "GraphSAGE": lambda nn: nn.GraphSAGE((-1, -1), 6, 2),
    "GAT": lambda nn: nn.GAT((-1, -1), 6, 2, add_self_loops=False),
}


@pytest.mark.parametrize("fanouts", [[3, 2], [1, 0]])
@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_match_pygs(name, fanouts):
    data = random_hetero_data(0)
    data["tag"].x = torch.randn(9, 2)
    batch = stoker.NeighborLoader(data, fanouts, "user", seed=0)([3, 4, 5])
    inputs = batch.x_dict, batch.edge_index_dict
    ours, theirs = (
        to_hetero(MODELS[name](nn), data.metadata()) for nn in (stoker.nn, torch_geometric.nn)
    )
    ours(*inputs), theirs(*inputs)
    ours.load_state_dict(theirs.state_dict())
    assert any(isinstance(module, stoker.nn.conv.FusedConv) for module in ours.modules())
    results = []
    for model in (ours, theirs):
        out = model(*inputs)
        out["user"].square().sum().backward()
        gradients = {k: 0 * v if v.grad is None else v.grad for k, v in model.named_parameters()}
        results.append((out, gradients))
    assert_close(*results, atol=1e-4, rtol=1e-4)
