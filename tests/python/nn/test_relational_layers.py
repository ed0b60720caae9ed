"""`RGCNConv` and `HeteroConv` give PyG's outputs and gradients."""

import pytest
import torch
import torch_geometric
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, twins
from oracles.typed import TypedSage, seeds_rows, typed_graph, typed_twins
from stoker._native import layers
from stoker.runtime.errors import InputError

flags = st.booleans()
rgcn_options = st.fixed_dictionaries(
    {"aggr": st.sampled_from(["mean", "add"]), "root_weight": flags, "bias": flags}
)
decompositions = st.sampled_from([{}, {"num_bases": 2}, {"num_blocks": 2}])
# Few relations on many edges give every pair a row, and many on few only those with an edge.
relation_counts, edge_counts = st.sampled_from([1, 3, 40]), st.sampled_from([200, 25, 0])


def typed_edges(sources, targets, count, relations):
    edges = awkward_edges(sources, targets, count)
    return edges, (7 * torch.arange(edges.size(1)) // 3) % relations


@settings(max_examples=20)
@given(rgcn_options, decompositions, relation_counts, edge_counts, st.sampled_from([None, 5, 20]))
def test_rgcn_on_random_graphs(kernels, options, decomposition, relations, count, targets):
    widths = 6 if targets is None else (6, 5)
    ours, theirs = twins("RGCNConv", widths, 4, relations, **options, **decomposition)
    assert_same_results(
        *(ours, theirs, torch.randn(12, 6), None if targets is None else torch.randn(targets, 5)),
        *typed_edges(12, targets or 12, count, relations),
        call=lambda conv, x, y, *edges: conv(x if y is None else (x, y), *edges),
    )


@pytest.mark.parametrize("options", [{}, {"num_bases": 2, "aggr": "add"}])
@pytest.mark.parametrize("ids", [None, torch.tensor([3, 11, 3, 0, 7])])
def test_rgcn_embeds_nodes_without_features(kernels, options, ids):
    nodes = 12 if ids is None else len(ids)
    convs = twins("RGCNConv", 12, 4, 3, **options)
    assert_same_results(*convs, ids, *typed_edges(nodes, nodes, 30, 3))


@pytest.mark.parametrize("options", [{}, {"aggr": "max"}, {"flow": "target_to_source"}])
def test_rgcn_on_a_batch(options):
    edge_index, edge_type = typed_edges(200, 200, 900, 5)
    data = Data(torch.randn(200, 6), edge_index, edge_type=edge_type)
    batch = stoker.NeighborLoader(data, [3, 2], seed=0)([5, 199, 17])
    convs = twins("RGCNConv", 6, 4, 5, **options)
    assert_same_results(*convs, batch.x, batch.edge_index, batch.edge_type)
    with torch.autocast("cpu", torch.bfloat16):
        rough = convs[0](batch.x, batch.edge_index, batch.edge_type)
    assert_close(rough, convs[1](batch.x, batch.edge_index, batch.edge_type), 0.04)


@pytest.mark.parametrize("relations", [1, 9])
@pytest.mark.parametrize(
    ("x", "edges", "types", "message"),
    [
        (torch.ones(2, 3), [[0, 1], [1, 0]], [0, 9], r"edge_type\[1\] is 9, but the layer has"),
        (torch.ones(2, 3), [[0, 1], [1, 0]], [0], "an integer for each edge"),
        (torch.ones(2, 3), [[0, 1], [1, 2]], [0, 0], r"edge_index\[1.* is 2, but .* 2 target"),
        (torch.ones(2, 7), [[0, 1], [1, 0]], [0, 0], "x has 7 features, but the layer takes 3"),
        (torch.tensor([0, 3]), [[0, 1], [1, 0]], [0, 0], r"x\[1\] is 3, but the layer has 3"),
    ],
)
def test_rgcn_names_bad_input(relations, x, edges, types, message):
    with pytest.raises(InputError, match=message):
        stoker.nn.RGCNConv(3, 4, relations)(x, torch.tensor(edges), torch.tensor(types))


def batch_of(fanouts=(3, 2), **options):
    return stoker.NeighborLoader(typed_graph(), list(fanouts), "user", seed=0, **options)([3, 4, 3])


def assert_same_on(batch, ours, theirs, call=TypedSage.on_batch, their_call=seeds_rows):
    """An optimiser treats a gradient of zero and none differently, so they must match too."""
    found = []
    for model, run in ((ours, call), (theirs, their_call)):
        model.zero_grad()
        out = run(model, batch)
        (out * torch.arange(out.numel()).view_as(out).sin()).sum().backward()
        found.append((out, {name: weight.grad for name, weight in model.named_parameters()}))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@settings(max_examples=10)
@given(
    st.fixed_dictionaries(
        {"aggr": st.sampled_from(["sum", "mean"]), "root_weight": flags, "bias": flags}
    ),
    st.sampled_from(["sum", "mean"]),
    st.sampled_from([(3, 2), (1, 0), (-1,), (2, 2, 2)]),
    flags,
)
def test_hetero_on_a_batch(kernels, options, across, fanouts, disjoint):
    assert_same_on(batch_of(fanouts, disjoint=disjoint), *typed_twins(across=across, **options))


def test_hetero_takes_pygs_call_on_a_whole_graph(kernels):
    def every_row(model, data):
        return torch.cat(list(model(data.x_dict, data.edge_index_dict).values()))

    assert_same_on(typed_graph(), *typed_twins(), every_row, every_row)


@pytest.mark.parametrize("root_weight", [True, False])
def test_hetero_with_no_edges_gives_the_biases(kernels, root_weight):
    assert_same_on(batch_of((0, 0)), *typed_twins(layers=1, root_weight=root_weight))


def test_hetero_computes_only_the_rows_within_reach_and_sorts_nothing(monkeypatch):
    batch, (model, _) = batch_of(), typed_twins()
    monkeypatch.delattr(layers, "sort_edges")
    x = model.encode(batch.x_dict)
    for hops, conv in zip((1, 0), model.convs, strict=True):
        x = conv(x, batch, hops=hops)
        counts = {name: sum(batch[name].num_sampled_nodes[: hops + 1]) for name in batch.node_types}
        assert {name: len(rows) for name, rows in x.items()} == counts
    model(batch.x_dict, batch.edge_index_dict)


@pytest.mark.parametrize("kind", ["shuffled", "thinned", "bidirectional"])
def test_hetero_relies_on_no_order_or_count_of_edges(kind):
    batch = batch_of(subgraph_type="bidirectional" if kind == "bidirectional" else "directional")
    for store in batch.edge_stores:
        shuffled = store.edge_index[:, torch.randperm(store.num_edges)]
        store.edge_index = store.edge_index[:, ::2] if kind == "thinned" else shuffled
    assert_same_on(batch, *typed_twins(), lambda model, batch: model.on_batch(batch)[:3])


@pytest.mark.parametrize(
    "options", [{"across": "max"}, {"aggr": "max"}, {"normalize": True}, {"project": True}]
)
def test_what_hetero_cannot_fuse_gives_pygs_result(options):
    assert_same_on(batch_of(), *typed_twins(**options))


@pytest.mark.parametrize("layer", [0, 1])
def test_a_hook_on_one_relation_takes_effect(layer):
    models = typed_twins()
    for model in models:
        conv = model.convs[layer].convs["item", "rev_buys", "user"]
        conv.register_forward_hook(lambda _, __, out: out.tanh())
    assert_same_on(batch_of(), *models)


def test_a_layer_that_looks_past_its_own_edges_refuses_rows_that_are_cut():
    """GCN divides by its sources' degrees, and their edges are gone with the rows."""
    batch, (model, _) = batch_of(), typed_twins(layers=1)
    name = next(name for name in batch.edge_types if name[0] == name[-1])
    gcn = stoker.nn.HeteroConv({name: stoker.nn.GCNConv(8, 8)})
    x = model.encode(batch.x_dict)
    assert len(gcn(x, batch, hops=0)[name[0]]) == batch[name[0]].num_sampled_nodes[0]
    with pytest.raises(InputError, match="GCNConv may read more"):
        gcn(model.convs[0](x, batch, hops=1), batch, hops=0)


def test_hetero_with_lazy_widths_and_other_arguments():
    data = typed_graph()
    for make, values in [
        (lambda nn: nn.SAGEConv((-1, -1), 5), {}),
        (
            lambda nn: nn.GATv2Conv((-1, -1), 5, edge_dim=2, add_self_loops=False),
            {"edge_attr_dict": data.edge_attr_dict},
        ),
    ]:
        ours, theirs = (
            nn.HeteroConv({name: make(nn) for name in data.edge_types})
            for nn in (stoker.nn, torch_geometric.nn)
        )
        out = ours(data.x_dict, edge_index_dict=data.edge_index_dict, **values)
        theirs.load_state_dict(ours.state_dict())
        torch.testing.assert_close(out, theirs(data.x_dict, data.edge_index_dict, **values))


def test_hetero_under_autocast_and_compiled():
    batch, (model, _) = batch_of(), typed_twins(layers=1)
    with torch.autocast("cpu", torch.bfloat16):
        rough = model.on_batch(batch)
    assert_close(rough, model.on_batch(batch), 0.05)
    assert_close(torch.compile(model.on_batch, backend="eager")(batch), model.on_batch(batch))
    whole = torch.compile(model, fullgraph=torch.__version__ >= "2.5", backend="eager")
    assert_close(seeds_rows(whole, batch), model.on_batch(batch))


def test_hetero_names_bad_input():
    batch, (model, _) = batch_of(), typed_twins()
    x, conv = model.encode(batch.x_dict), model.convs[0]
    with pytest.raises(InputError, match="number of layers that follow"):
        conv(x, batch, hops=-1)
    with pytest.raises(InputError, match="nodes are within 1 hops"):
        conv(conv(x, batch, hops=0), batch, hops=1)
    with pytest.raises(InputError, match=r"edge_index\[0, \d+\] is \d+, but there are"):
        conv(conv(x, batch, hops=0), batch, hops=0)
    with pytest.raises(InputError, match="pass either"):
        conv(x, batch.edge_index_dict, hops=0)
    beyond = {("user", "buys", "item"): torch.tensor([[0], [len(x["item"])]])}
    with pytest.raises(InputError, match=r"edge_index\[1, 0\]"):
        conv(x, beyond)
