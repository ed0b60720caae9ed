"""Each layer gives PyG's outputs and gradients."""

import pytest
import torch
import torch_geometric
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker.nn
from oracles.layers import assert_close, assert_same_results, awkward_edges, results, twins
from stoker.runtime.errors import InputError

LAYERS = ["SAGEConv", "GCNConv", "GATConv"]
flags = st.booleans()
OPTIONS = {
    "SAGEConv": {
        "aggr": st.sampled_from(["mean", "sum"]),
        "normalize": flags,
        "root_weight": flags,
        "project": flags,
    },
    "GCNConv": {"improved": flags, "normalize": flags},
    "GATConv": {
        "heads": st.integers(1, 3),
        "concat": flags,
        "negative_slope": st.sampled_from([0.2, 0.0]),
        "add_self_loops": flags,
        "residual": flags,
    },
}
# Narrow to wide aggregates first, and wide to narrow projects first.
widths = st.sampled_from([(1, 2), (3, 33), (129, 7), (31, 31)])
edge_counts = st.sampled_from([40, 300, 1, 0])


def features(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=30)
@given(st.data(), widths, st.integers(1, 30), edge_counts, flags)
def test_on_random_graphs(kernels, name, data, width, nodes, edges, bias):
    options = data.draw(st.fixed_dictionaries(OPTIONS[name]))
    inputs = features(nodes, width[0]), awkward_edges(nodes, nodes, edges)
    assert_same_results(*twins(name, *width, bias=bias, **options), *inputs)


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
@settings(max_examples=20)
@given(st.data(), widths, st.integers(1, 30), st.integers(1, 30), edge_counts, flags)
def test_on_bipartite_graphs(kernels, name, data, width, sources, targets, edges, featureless):
    options = data.draw(st.fixed_dictionaries(OPTIONS[name]))
    assert_same_results(
        *twins(name, (width[0], 5), width[1], **options),
        features(sources, width[0]),
        None if featureless else features(targets, 5),
        awkward_edges(sources, targets, edges),
        call=lambda conv, x, y, edge_index: conv((x, y), edge_index, size=(sources, targets)),
    )


@pytest.mark.parametrize("name", LAYERS)
def test_on_a_graph_that_needs_several_threads_and_tiles(name):
    x, edge_index = features(9000, 20), awkward_edges(9000, 9000, 20_000)
    assert_same_results(*twins(name, 20, 130), x, edge_index)


@pytest.mark.parametrize("name", LAYERS)
def test_with_no_nodes(kernels, name):
    assert_same_results(*twins(name, 3, 4), features(0, 3), torch.empty(2, 0, dtype=torch.long))


@pytest.mark.parametrize("width", [(3, 9), (40, 3)])
@pytest.mark.parametrize(
    "options", [{}, {"improved": True}, {"add_self_loops": False}, {"normalize": False}]
)
def test_gcn_with_edge_weights(kernels, width, options):
    edge_index = awkward_edges(12, 12, 40)
    weights = features(edge_index.size(1)).abs() + 0.1
    ours, theirs = twins("GCNConv", *width, **options)
    assert_same_results(ours, theirs, features(12, width[0]), edge_index, weights)


def test_gcn_without_added_loops_ignores_sources_of_degree_zero():
    ours, theirs = twins("GCNConv", 3, 4, add_self_loops=False)
    assert_same_results(ours, theirs, features(3, 3), torch.tensor([[0, 1, 1], [1, 2, 1]]))


def test_a_cached_gcn_keeps_its_first_graph():
    x = features(12, 3)
    layers = twins("GCNConv", 3, 4, cached=True)
    for conv in layers:
        conv(x, awkward_edges(12, 12, 40))
    assert_same_results(*layers, x, awkward_edges(12, 12, 8, seed=1))


@pytest.mark.parametrize("loops", [True, False])
def test_gat_with_edge_features_returns_pygs_attention_weights(kernels, loops):
    ours, theirs = twins("GATConv", 5, 3, heads=2, edge_dim=4, add_self_loops=loops)
    edge_index = awkward_edges(12, 12, 40)
    inputs = features(12, 5), edge_index, features(edge_index.size(1), 4)
    assert_same_results(ours, theirs, *inputs)
    _, (our_edges, our_weights) = ours(*inputs, return_attention_weights=True)
    _, (their_edges, their_weights) = theirs(*inputs, return_attention_weights=True)
    assert torch.equal(our_edges, their_edges)
    assert_close(our_weights, their_weights)


def test_attention_survives_huge_scores(kernels):
    ours, theirs = twins("GATConv", 4, 4, heads=2)
    inputs = 1e3 * features(12, 4), awkward_edges(12, 12, 40)
    assert_close(ours(*inputs), theirs(*inputs))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 5e-3), (torch.bfloat16, 4e-2)])
def test_in_half_precision(kernels, name, dtype, tolerance):
    ours, theirs = twins(name, 7, 9)
    x, edge_index = features(20, 7), awkward_edges(20, 20, 60)

    def under_autocast(conv, *inputs):
        with torch.autocast("cpu", dtype):
            out = conv(*inputs)
        assert out.dtype == dtype
        return out

    def plain(conv, *inputs):
        return conv(*inputs)

    assert_same_results(
        ours, theirs, x, edge_index, call=under_autocast, their_call=plain, tolerance=tolerance
    )
    converted = results(ours.to(dtype), plain, (x.to(dtype), edge_index))
    assert_close(converted["output"], theirs(x, edge_index), tolerance)


@pytest.mark.parametrize("name", LAYERS)
def test_inputs_of_other_layouts_and_types(name):
    ours, theirs = twins(name, 6, 4)
    x, edge_index = features(6, 24).T[::2], awkward_edges(12, 12, 40)
    expected = theirs(x, edge_index)
    assert_close(ours(x, edge_index.T.contiguous().T.int()), expected)
    assert_close(ours(x, torch_geometric.EdgeIndex(edge_index)), expected)
    assert_close(ours.double()(x.double(), edge_index), expected)


@pytest.mark.parametrize(
    "options", [{"aggr": "max"}, {"aggr": ["min", "std"]}, {"flow": "target_to_source"}]
)
def test_options_that_the_kernels_lack_are_left_to_pyg(options):
    ours, theirs = twins("SAGEConv", 6, 4, **options)
    assert_same_results(ours, theirs, features(12, 6), awkward_edges(12, 12, 40))


@pytest.mark.parametrize("name", LAYERS)
def test_lazy_widths(name):
    ours, theirs = getattr(stoker.nn, name)(-1, 4), getattr(torch_geometric.nn, name)(6, 4)
    inputs = features(12, 6), awkward_edges(12, 12, 40)
    out = ours(*inputs)
    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(*inputs))


@pytest.mark.parametrize("name", LAYERS)
def test_a_large_output_may_be_changed_in_place_and_outlives_later_calls(name):
    conv, _ = twins(name, 4, 128)
    inputs = features(4000, 4), awkward_edges(4000, 4000, 100)
    out = conv(*inputs).relu_()
    kept = out.detach().clone()
    conv(-inputs[0], inputs[1])
    out.sum().backward()
    assert torch.equal(out, kept)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("edges", "width", "message"),
    [
        ([[0, 5], [1, 2]], 3, r"edge_index\[0, 1\] is 5, but there are 5 source nodes"),
        ([[0, 1], [-1, 2]], 3, r"edge_index\[1, 0\] is -1"),
        ([[0, 1], [1, 2], [2, 3]], 3, r"shape \[3, 2\]"),
        ([[0.0], [1.0]], 3, "must hold integers"),
        ([[0], [1]], 7, "x has 7 features, but the layer takes 3"),
    ],
)
def test_bad_input_is_named(name, edges, width, message):
    with pytest.raises(InputError, match=message):
        getattr(stoker.nn, name)(3, 4)(features(5, width), torch.tensor(edges))
