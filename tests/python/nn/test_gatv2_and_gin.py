"""`GATv2Conv` and `GINConv` give PyG's outputs and gradients, alone and in their models."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import Linear, ReLU, Sequential
from torch.nn.modules.module import register_module_forward_hook
from torch_geometric.data import Data
from torch_geometric.nn import MLP
from torch_geometric.utils import softmax

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, twins
from stoker.nn.block import Block
from stoker.nn.conv import FusedConv
from stoker.nn.functional import attend_to_pairs

flags = st.booleans()
edge_counts, target_counts = st.sampled_from([40, 300, 0]), st.sampled_from([None, 5, 20])
SEEDS = torch.tensor([5, 99, 17, 0, 5])
MODELS = [("GAT", {"v2": True, "heads": 2}), ("GIN", {"train_eps": True})]


def assert_same_on_a_graph(convs, width, targets, count):
    assert_same_results(
        *(*convs, torch.randn(12, width), None if targets is None else torch.randn(targets, width)),
        awkward_edges(12, targets or 12, count),
        call=lambda conv, x, y, edges: conv(x if y is None else (x, y), edges),
    )


@settings(max_examples=20)
@given(
    st.fixed_dictionaries(
        {"heads": st.integers(1, 3), "negative_slope": st.sampled_from([0.2, 0.0])}
        | dict.fromkeys(("concat", "add_self_loops", "bias", "share_weights", "residual"), flags)
    ),
    st.sampled_from([1, 7, 16, 37]),
    target_counts,
    edge_counts,
)
def test_gatv2_on_random_graphs(kernels, options, width, targets, count):
    assert_same_on_a_graph(twins("GATv2Conv", 5, width, **options), 5, targets, count)


@settings(max_examples=10)
@given(st.sampled_from(["add", "mean", "max"]), flags, target_counts, edge_counts)
def test_gin_on_random_graphs(kernels, aggr, train_eps, targets, count):
    convs = twins("GINConv", MLP([6, 9, 4], norm=None), 0.3, train_eps, aggr=aggr)
    assert_same_on_a_graph(convs, 6, targets, count)


@pytest.mark.parametrize(
    ("network", "is_called"),
    [
        (MLP([6, 9, 5, 4], norm=None, plain_last=False, bias=False), False),
        (Sequential(Linear(6, 9), ReLU(), Linear(9, 5), Linear(5, 4)), False),
        (Linear(6, 4), False),
        (MLP([6, 9, 4]), True),
        (MLP([6, 9, 4], norm=None, act="tanh"), True),
        (MLP([6, 9, 4], norm=None, dropout=1.0), True),
        (Sequential(ReLU(), Linear(6, 4)), True),
        (Sequential(), True),
    ],
)
def test_the_kernels_stand_in_for_gins_network_only_if_it_is_plain(network, is_called):
    convs, calls = twins("GINConv", network), []
    with register_module_forward_hook(lambda module, *_: calls.append(module)):
        assert_same_on_a_graph(convs, 6, None, 40)
    assert (convs[0].nn in calls) == is_called


def test_gin_without_the_targets_features():
    assert_same_results(
        *(*twins("GINConv", MLP([6, 4])), torch.randn(12, 6), awkward_edges(12, 7, 40)),
        call=lambda conv, x, edges: conv((x, None), edges, size=(12, 7)),
    )


def test_gatv2_with_hubs_at_both_ends(kernels):
    others = torch.arange(700)
    star = torch.stack([others, torch.full_like(others, 3)])
    edges = torch.cat([star, star.flip(0)], dim=1)
    assert_same_results(*twins("GATv2Conv", 4, 20, 2), torch.randn(700, 4), edges)


@pytest.mark.parametrize("options", [{}, {"add_self_loops": False}, {"edge_dim": 3}])
def test_gatv2_returns_pygs_attention_weights(options):
    convs, edges = twins("GATv2Conv", 5, 3, 2, **options), awkward_edges(12, 12, 40)
    values = torch.randn(edges.size(1), 3) if "edge_dim" in options else None
    inputs = torch.randn(12, 5), edges, values
    assert_same_results(*convs, *inputs)
    torch.testing.assert_close(*(conv(*inputs, return_attention_weights=True) for conv in convs))


def test_gatv2_drops_attention_weights_only_in_training():
    conv, _ = twins("GATv2Conv", 5, 3, 2, dropout=0.25)
    inputs = torch.randn(50, 5), awkward_edges(50, 50, 400), None, True
    dropped, whole = conv(*inputs)[1][1], conv.eval()(*inputs)[1][1]
    assert 0.2 < (dropped == 0).float().mean() < 0.3
    assert_close(dropped, whole * (dropped != 0) / 0.75)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 5e-3), (torch.bfloat16, 4e-2)])
def test_gatv2_in_half_precision(kernels, dtype, tolerance):
    ours, theirs = twins("GATv2Conv", 7, 24, 2)
    x, edges = torch.randn(20, 7), awkward_edges(20, 20, 60)
    with torch.autocast("cpu", dtype):
        out = ours(x, edges)
    assert out.dtype == dtype
    assert_close(out, theirs(x, edges), tolerance)

    # Rounding takes some sums across leaky ReLU's kink, so gradients are compared after it.
    def naive(conv, x, y):
        sums = x[block.sources].float() + y[block.targets].float()
        return softmax((F.leaky_relu(sums, 0.2) * conv.att).sum(2), block.targets)

    block = Block.of(edges, 20, 20)
    assert_same_results(
        *(ours, theirs, *torch.randn(2, 20, 2, 24).to(dtype)),
        call=lambda conv, x, y: attend_to_pairs(x, y, conv.att, block, 0.2),
        their_call=naive,
        tolerance=tolerance,
    )


def graph():
    edges = torch.cat([awkward_edges(100, 100, 250), torch.tensor([[5], [5]])], dim=1)
    return Data(torch.randn(100, 6), edges)


@pytest.mark.parametrize(("name", "options"), MODELS)
@pytest.mark.parametrize("gather", [True, False])
def test_a_batch_gives_the_whole_graphs_results(kernels, name, options, gather, monkeypatch):
    data, models = graph(), twins(name, 6, 8, 3, 5, **options)
    batch = stoker.NeighborLoader(data, [-1] * 3, gather=gather)(SEEDS)
    monkeypatch.setattr(FusedConv, "propagate", None)
    monkeypatch.setattr(stoker.nn.models.SampledGNN, "_unfused", None)
    assert_same_results(
        *models,
        call=lambda model: model(batch),
        their_call=lambda model: model(data.x, data.edge_index)[SEEDS],
    )


@pytest.mark.parametrize(("name", "options"), MODELS)
def test_inference_gives_the_whole_graphs_output(name, options):
    data, (ours, theirs) = graph(), twins(name, 6, 8, 2, 5, norm="batch_norm", **options)
    out = ours.eval().inference(stoker.NeighborLoader(data, [-1], batch_size=40))
    assert_close(out, theirs.eval()(data.x, data.edge_index))


@pytest.mark.parametrize("change", ["batch norm", "hook", "function"])
def test_a_network_that_may_look_across_rows_gets_them_all(change):
    models = twins("GIN", 6, 8, 2, 8, norm="batch_norm" if change == "batch norm" else None)
    for conv in (model.convs[1] for model in models):
        if change == "hook":
            conv.nn.lins[0].register_forward_hook(lambda _, __, out: out - out.mean(0))
        elif change == "function":
            del conv.nn
            conv.nn = lambda rows: rows - rows.mean(0)
    batch = stoker.NeighborLoader(graph(), [3, 3], seed=0)(SEEDS)
    assert_close(models[0](batch), models[1](batch.x, batch.edge_index)[: len(SEEDS)])


def test_gin_takes_a_last_hop_that_was_summed_before():
    data, (model, _) = graph(), twins("GIN", 6, 8, 2, 5)
    short, long = (
        stoker.NeighborLoader(data, [3, -1], seed=0, last_hop=each)(SEEDS)
        for each in (stoker.LastHop(data, "sum"), None)
    )
    assert_close(model(short), model(long))
