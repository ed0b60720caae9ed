"""`last_hop=` against the same fanout done the long way."""

import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor

import stoker
from oracles.batches import random_data, random_hetero_data
from oracles.layers import assert_close, assert_same_results, twins
from stoker import InputError, LastHop, LinkNeighborLoader, NeighborLoader, Table

SEEDS = [0, 5, 0, 199, 17]
MODELS = {
    "mean": ("GraphSAGE", {}, "mean"),
    "sum": ("GraphSAGE", {"aggr": "sum", "root_weight": False}, "sum"),
    "normalize": ("GraphSAGE", {"normalize": True, "jk": "cat", "norm": None}, "mean"),
    "gcn": ("GCN", {}, "gcn"),
    "plain gcn": ("GCN", {"normalize": False, "add_self_loops": False}, "sum"),
}


def first_batch(data, fanouts, **options):
    return next(iter(NeighborLoader(data, fanouts, SEEDS, batch_size=5, seed=0, **options)))


def assert_same_on(model, short, long, tolerance=1e-4):
    def on(batch):
        return lambda model: (torch.manual_seed(0), model(batch))[1]

    assert_same_results(model, model, call=on(short), their_call=on(long), tolerance=tolerance)


@settings(max_examples=15)
@pytest.mark.parametrize("name", MODELS)
@given(
    st.lists(st.sampled_from([-1, 1, 3]), max_size=2),
    st.sampled_from([3, 40]),
    st.fixed_dictionaries(dict.fromkeys(("gather", "disjoint", "labor"), st.booleans())),
)
def test_outputs_and_gradients_are_the_long_ways(kernels, name, fanouts, width, options):
    kind, arguments, aggr = MODELS[name]
    data, fanouts = random_data(len(fanouts), 200, 700, width), [*fanouts, -1]
    model = twins(kind, width, 8, len(fanouts), 4, **arguments)[0]
    long = first_batch(data, fanouts, **options)
    short = first_batch(data, fanouts, last_hop=LastHop(data, aggr), **options)
    assert short.num_sampled_nodes == long.num_sampled_nodes[:-1]
    assert_same_on(model, short, long)


def test_dropout_autocast_pickling_and_compiling_change_nothing():
    data = random_data(0, width=20)
    model = stoker.nn.GraphSAGE(20, 16, 3, 4, dropout=0.5)
    loader = NeighborLoader(data, [3, 2, -1], SEEDS, batch_size=5, seed=0, last_hop=LastHop(data))
    long = first_batch(data, [3, 2, -1])
    for twin in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        assert_same_on(model, short := next(iter(twin)), long)
    assert_same_on(model, copy.deepcopy(short).clone().to("cpu"), long)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_on(model, short, long, tolerance=0.02)
    assert_close(torch.compile(model.eval(), backend="aot_eager")(short), model(long))


def test_links():
    data, model = random_data(0), stoker.nn.GraphSAGE(5, 8, 2, 4)
    short, long = (
        next(iter(LinkNeighborLoader(data, [2, -1], batch_size=9, seed=0, last_hop=last_hop)))
        for last_hop in (LastHop(data), None)
    )
    assert_same_on(model, short, long)


@pytest.mark.parametrize("aggr", ["mean", "sum", "gcn"])
@pytest.mark.parametrize("stored", [torch.float32, torch.float64, "float16", "int8"])
def test_rows_are_a_dense_products_whatever_the_memory(monkeypatch, aggr, stored):
    data = random_data(1, width=18)
    data.x = Table(data.x, "disk", dtype=stored) if isinstance(stored, str) else data.x.to(stored)
    x = data.x.gather(torch.arange(200)) if isinstance(stored, str) else data.x
    matrix = torch.zeros(200, 200).index_put(tuple(data.edge_index.flip(0)), torch.ones(()), True)
    if aggr == "gcn":
        scale = matrix.fill_diagonal_(1).sum(1).rsqrt()
        matrix = scale[:, None] * matrix * scale
    elif aggr == "mean":
        matrix /= matrix.sum(1, keepdim=True).clamp(min=1)
    whole = LastHop(data, aggr).rows
    assert_close(whole, matrix @ x.float(), 1e-5)
    monkeypatch.setattr("stoker.sampling.last_hop._FEWEST_BYTES_AT_ONCE", 5000)
    monkeypatch.setattr("stoker.sampling.last_hop._NODES_PER_CALL", 9)
    assert torch.equal(LastHop(data, aggr, memory=0, threads=2).rows, whole)


def test_a_large_table_is_placed_like_a_stores(monkeypatch, tmp_path):
    monkeypatch.setattr("stoker.table.files._MOST_BYTES_IN_MEMORY", 0)
    stoker.Graph.from_pyg(random_data(0, 4000, 9000, 128)).save(tmp_path / "graph")
    graph, model = stoker.open(tmp_path / "graph"), stoker.nn.GraphSAGE(128, 8, 2, 4)
    options = {"batch_size": 5, "seed": 0, "memory": "1MiB", "last_hop": LastHop(graph)}
    for gather in (False, True):
        loader = NeighborLoader(graph, [3, -1], SEEDS, gather=gather, **options)
        assert loader.tables()["last_hop_mean"].location == "disk"
        assert_same_on(model, next(iter(loader)), first_batch(graph, [3, -1]))


def hooked():
    model = stoker.nn.GraphSAGE(5, 8, 2, 4)
    model.convs[0].register_forward_hook(lambda *_: None)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: stoker.nn.GAT(5, 8, 2, 4), "fixed mean or sum"),
        (lambda: stoker.nn.GraphSAGE(5, 8, 2, 4, project=True), "fixed mean or sum"),
        (lambda: stoker.nn.GraphSAGE(5, 8, 2, 4, aggr="max"), "custom part"),
        (lambda: stoker.nn.GraphSAGE(5, 8, 2, 4, norm="batch_norm"), "a norm"),
        (lambda: stoker.nn.GraphSAGE(5, 8, 3, 4), "3 layers for 2 hops"),
        (lambda: stoker.nn.GCN(5, 8, 2, 4), r'needs LastHop\(data, "gcn"\)'),
        (hooked, "a hook"),
    ],
)
def test_a_model_for_which_it_is_not_exact_refuses(model, message):
    data = random_data(0)
    with pytest.raises(InputError, match=message):
        model()(first_batch(data, [3, -1], last_hop=LastHop(data)))


def test_a_batch_for_which_it_is_not_exact_is_refused():
    data, model = random_data(0), stoker.nn.GraphSAGE(5, 8, 2, 4)
    batch = first_batch(data, [3, -1], last_hop=LastHop(data))
    with pytest.raises(InputError, match="x needs a gradient"):
        model(batch.clone().requires_grad_("x"))
    edits = [
        lambda batch: batch.update({"edge_index": batch.edge_index[:, 1:]}),
        lambda batch: batch.update({"x": 3 * batch.x}).clone(),
        lambda batch: batch.apply_(Tensor.neg_, "x"),
        lambda batch: pickle.loads(pickle.dumps(batch)),
    ]
    for edit in edits:
        with pytest.raises(InputError, match="have changed since"):
            model(edit(batch.clone()))
    with pytest.raises(InputError, match="inference"):
        model.inference(NeighborLoader(data, [-1], batch_size=50, last_hop=LastHop(data)))
    data.edge_weight = torch.rand(data.num_edges)
    with pytest.raises(InputError, match="fixed mean or sum"):
        stoker.nn.GCN(5, 8, 2, 4)(first_batch(data, [3, -1], last_hop=LastHop(data, "gcn")))


@pytest.mark.parametrize(
    ("fanouts", "options", "message"),
    [
        ([3, 5], {}, "ends in -1"),
        ([0, -1], {}, "has no 0"),
        ([-1], {"subgraph_type": "induced"}, "subgraph_type"),
        ([-1], {"weight_attr": "w"}, "weight_attr"),
        ([-1], {"transform": copy.copy}, "transform"),
        ([-1], {"exclude_label_edges": True}, "exclude_label_edges"),
        ([-1], {"last_hop": "mean"}, "must be a stoker.LastHop"),
        ([-1], {"last_hop": LastHop(random_data(1))}, "other edges"),
    ],
)
def test_a_loader_for_which_it_is_not_exact_refuses(fanouts, options, message):
    data = random_data(0)
    with pytest.raises(InputError, match=message):
        LinkNeighborLoader(data, fanouts, **{"last_hop": LastHop(data), **options})


@pytest.mark.parametrize(
    "change", [lambda x: x + 1, lambda x: x.index_fill_(0, torch.tensor(1), 0)]
)
def test_changed_features_are_noticed(change):
    data = random_data(0, 1000)
    loader = NeighborLoader(data, [-1], last_hop=LastHop(data))
    loader([0])
    data.x = change(data.x)
    with pytest.raises(InputError, match="x has changed"):
        loader([0])


def test_a_change_to_one_row_or_edge_is_noticed_but_a_copy_is_not():
    data = random_data(0, 1000)
    last_hop, other = LastHop(data), data.clone()
    NeighborLoader(other, [-1], last_hop=last_hop)([0])
    other.x = data.x.index_fill(0, torch.tensor(1), 0)
    with pytest.raises(InputError, match="x has changed"):
        NeighborLoader(other, [-1], last_hop=last_hop)([0])
    other.edge_index[0, 5] += 1
    with pytest.raises(InputError, match="other edges"):
        NeighborLoader(other, [-1], last_hop=last_hop)
    data.x = Table(data.x)
    loader = NeighborLoader(data, [-1], last_hop=last_hop)
    list(loader([0]))
    data.x.scatter([1], torch.zeros(1, 5))
    with pytest.raises(InputError, match="x has changed"):
        iter(loader)


def test_graphs_that_have_no_such_table():
    with pytest.raises(InputError, match="homogeneous"):
        LastHop(random_hetero_data(0))
    with pytest.raises(InputError, match="one of mean, sum, gcn"):
        LastHop(random_data(0), "max")
    for x in (None, torch.ones(200), torch.ones(200, 2, requires_grad=True)):
        data = random_data(0)
        data.num_nodes, data.x = 200, x
        with pytest.raises(InputError, match="dense matrix"):
            LastHop(data)
