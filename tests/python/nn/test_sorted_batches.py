"""Models on a batch whose layout says that its edges are sorted, padded or not."""

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import stoker
from oracles.layers import assert_same_results, awkward_edges, twins
from stoker._native import layers
from stoker.nn import block
from stoker.nn.ops import native
from stoker.runtime.errors import InputError
from stoker.sampling.layout import layout_of

MODELS = {"GraphSAGE": {}, "GCN": {}, "GAT": {"heads": 2}}
on_gpus_kernels = pytest.mark.parametrize("kernels", ["cuda-on-host"], indirect=True)


def batch_of(fanout=(3, 2, 2), width=6):
    torch.manual_seed(0)
    data = Data(torch.randn(300, width), awkward_edges(300, 300, 900))
    return stoker.NeighborLoader(data, list(fanout), seed=0)(torch.tensor([5, 299, 17, 0, 5, 42]))


def padded(batch, spare_nodes, spare_edges):
    layout = layout_of(batch)
    nodes = tuple(count + spare_nodes for count in layout.nodes)
    out = Data(
        F.pad(batch.x, (0, 0, 0, spare_nodes), value=9),
        F.pad(batch.edge_index, (0, spare_edges), value=nodes[-1] - 1),
        n_id=F.pad(batch.n_id, (0, spare_nodes)),
        batch_size=batch.batch_size,
    )
    layout._replace(
        nodes=nodes,
        edges=tuple(count + spare_edges for count in layout.edges),
        offsets=F.pad(layout.offsets, (0, spare_nodes), value=batch.num_edges),
        node_ids=out.n_id,
    ).attach(out)
    return out


def seeded(batch):
    def call(model):
        torch.manual_seed(1)
        return model(batch)

    return call


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("num_layers", [2, 4])
@pytest.mark.parametrize("width", [6, 400])
@pytest.mark.parametrize("spare", [(1, 40), (15, 2)])
def test_padding_reaches_no_output_or_gradient(kernels, name, num_layers, width, spare):
    batch, dropout = batch_of(width=width), 0.25 * native.has_kernels(torch.device("cpu"))
    model, _ = twins(name, width, 8, num_layers, 5, dropout=dropout, **MODELS[name])
    assert_same_results(model, model, call=seeded(padded(batch, *spare)), their_call=seeded(batch))


@on_gpus_kernels
@pytest.mark.parametrize("name", MODELS)
def test_a_step_on_a_gpu_sorts_nothing(kernels, name, monkeypatch):
    batch, (model, _) = batch_of(), twins(name, 6, 8, 3, 5, **MODELS[name])
    monkeypatch.delattr(block, "sort_edges")
    monkeypatch.delattr(layers, "sort_edges")
    model(batch).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


@on_gpus_kernels
@pytest.mark.parametrize("name", MODELS)
def test_deterministic_algorithms_use_no_atomics(kernels, name, monkeypatch):
    def repeatably(model):
        monkeypatch.delattr(layers, "scatter")
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
        monkeypatch.setattr(layers, "attention_backward", without_sources)
        return model(padded(batch, 15, 40))

    def without_sources(*arguments, kernel=layers.attention_backward):
        assert arguments[4] is False
        kernel(*arguments)

    batch, (model, _) = batch_of(), twins(name, 6, 8, 3, 5, **MODELS[name])
    assert_same_results(model, model, call=repeatably, their_call=lambda model: model(batch))


@pytest.mark.parametrize("name", ["GraphSAGE", "GAT"])
def test_edges_changed_in_place_are_sorted_again(name):
    batch = batch_of()
    batch.edge_index.copy_(batch.edge_index.flip(0))
    batch.edge_index[batch.edge_index == 4] = 0  # PyG cannot see a repeated seed's loops.
    assert_same_results(
        *twins(name, 6, 8, 3, 5),
        call=lambda model: model(batch),
        their_call=lambda model: model(batch.x, batch.edge_index)[:6],
    )


def test_too_few_rows_of_features_are_refused():
    batch = batch_of()
    batch.x = batch.x[:-1]
    with pytest.raises(InputError, match=f"x has {len(batch.x)} rows, but the batch has"):
        stoker.nn.GraphSAGE(6, 8, 3)(batch)


def test_a_batch_of_links_gives_a_row_per_seed_with_jumping_knowledge():
    data = Data(torch.randn(300, 6), awkward_edges(300, 300, 900))
    batch = stoker.LinkNeighborLoader(data, [3, 2], seed=0)([1, 2, 3])
    assert_same_results(
        *twins("GraphSAGE", 6, 8, 2, 5, jk="cat"),
        call=lambda model: model(batch),
        their_call=lambda model: model(batch.x, batch.edge_index)[: batch.num_sampled_nodes[0]],
    )
