"""The models, on whole graphs and on batches."""

import pytest
import torch
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.nn import to_hetero
from torch_geometric.transforms import ToUndirected

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, twins
from stoker.runtime.errors import InputError

MODELS = {"GraphSAGE": {}, "GCN": {}, "GAT": {"heads": 2}}
SEEDS = torch.tensor([5, 299, 17, 0, 5, 42])  # One is isolated and one is repeated.


def graph(width=6):
    loop = torch.tensor([[5], [5]])
    edge_index = torch.cat([awkward_edges(300, 300, 700), loop], dim=1)
    x = torch.randn(300, width, generator=torch.Generator().manual_seed(0))
    return Data(x=x, edge_index=edge_index)


def batch_of(data, fanout, **options):
    loader = stoker.NeighborLoader(data, fanout, SEEDS, batch_size=len(SEEDS), seed=0, **options)
    return next(iter(loader))


def assert_batch_gives_the_whole_graphs_results(ours, theirs, data, batch):
    assert_same_results(
        ours,
        theirs,
        call=lambda model: model(batch),
        their_call=lambda model: model(data.x, data.edge_index)[SEEDS],
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_seed_gives_pygs_weights_and_results(name):
    models = []
    for library in (stoker.nn, torch_geometric.nn):
        torch.manual_seed(3)
        models.append(getattr(library, name)(6, 8, 3, 5, **MODELS[name]))
    assert_same_results(*models, graph().x, graph().edge_index)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("gather", [True, False])
@pytest.mark.parametrize("width", [6, 400])
def test_a_batch_with_all_neighbours_gives_the_whole_graphs_results(kernels, name, gather, width):
    data = graph(width)
    batch = batch_of(data, [-1, -1, -1], gather=gather)
    assert_batch_gives_the_whole_graphs_results(
        *twins(name, width, 8, 3, 5, **MODELS[name]), data, batch
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_graphs_own_n_id_is_not_taken_for_positions(name):
    data = graph()
    data.n_id = torch.arange(300).flip(0) // 2
    batch = batch_of(data, [-1, -1], gather=False)
    assert_batch_gives_the_whole_graphs_results(
        *twins(name, 6, 8, 2, 5, **MODELS[name]), data, batch
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GraphSAGE", {"jk": "cat", "act": "gelu"}),
        ("GraphSAGE", {"jk": "last", "aggr": "sum", "root_weight": False}),
        ("GraphSAGE", {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}, "act_first": True}),
        ("GraphSAGE", {"normalize": True, "project": True, "act": None}),
        ("GraphSAGE", {"aggr": "max"}),
        ("GCN", {"add_self_loops": False}),
        ("GCN", {"normalize": False}),
        ("GAT", {"heads": 2, "residual": True, "add_self_loops": False}),
        ("GAT", {"heads": 2, "concat": False}),
    ],
)
def test_options_on_a_batch_with_a_hop_to_spare(name, options):
    data = graph()
    batch = batch_of(data, [-1, -1, -1])
    assert_batch_gives_the_whole_graphs_results(*twins(name, 6, 8, 2, 5, **options), data, batch)


@pytest.mark.parametrize(
    ("name", "options"),
    [("GraphSAGE", {}), ("GAT", {}), ("GAT", {"edge_dim": 3}), ("GAT", {"v2": True})],
)
@pytest.mark.parametrize("transform", [None, ToUndirected()])
@pytest.mark.parametrize("fanout", [[2], [3, 2, 2]])
def test_a_sample_gives_pygs_results_on_that_sample(name, options, transform, fanout):
    data = graph()
    data.edge_attr = torch.randn(data.num_edges, 3) if "edge_dim" in options else None
    data.edge_index[0, data.edge_index[0] == 5] = 6  # PyG cannot see a repeated seed's loops.
    batch = batch_of(data, fanout, transform=transform)
    assert_same_results(
        *twins(name, 6, 8, 3, 5, **options),
        call=lambda model: model(batch),
        their_call=lambda model: model(batch.x, batch.edge_index, edge_attr=batch.edge_attr)[:6],
    )


@pytest.mark.parametrize("name", ["GraphSAGE", "GCN"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_features_are_read_in_place(name, dtype, monkeypatch):
    data = graph()
    data.x = data.x.to(dtype)
    model, _ = twins(name, 6, 32, 2, 5)
    expected = model(batch_of(data, [3, 3]))
    batch = batch_of(data, [3, 3], gather=False)
    monkeypatch.delattr(type(batch.x_table), "gather_trusted")
    assert_close(model(batch), expected)


def test_features_that_need_gradients_get_them():
    data = graph()
    ours, theirs = twins("GraphSAGE", 6, 8, 2, 5)
    assert_same_results(
        *(ours, theirs, data.x),
        call=lambda model, x: model(batch_of(Data(x, data.edge_index), [-1, -1])),
        their_call=lambda model, x: model(x, data.edge_index)[SEEDS],
    )


def test_a_sampled_gcn_layer_averages_to_the_whole_graphs():
    data = Data(x=torch.rand(40, 3) + 1, edge_index=awkward_edges(40, 40, 400))
    ours, theirs = twins("GCN", 3, 4, 1)
    loader = stoker.NeighborLoader(data, [4], torch.arange(40).repeat(500), batch_size=20_000)
    mean = ours(next(iter(loader))).view(500, 40, 4).mean(0)
    assert_close(mean, theirs(data.x, data.edge_index), tolerance=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_dropout_follows_torchs_seed_and_stops_in_evaluation(name):
    batch = batch_of(graph(), [3, 3])
    model, _ = twins(name, 6, 8, 2, 5, dropout=0.5)

    def output(seed):
        torch.manual_seed(seed)
        return model(batch)

    assert torch.equal(output(0), output(0))
    assert not torch.equal(output(0), output(1))
    model.eval()
    assert torch.equal(output(0), output(1))


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_under_autocast_and_compiled(name):
    batch = batch_of(graph(), [3, 3], gather=False)
    model, _ = twins(name, 6, 8, 2, 5, **MODELS[name])
    with torch.autocast("cpu", torch.bfloat16):
        rough = model(batch)
    assert rough.dtype == torch.bfloat16
    assert_close(rough, model(batch), tolerance=0.05)
    assert_close(torch.compile(model, backend="eager")(batch), model(batch))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("on_batch", [False, True])
def test_a_model_compiles_to_one_graph_that_calls_the_kernels(name, on_batch):
    data, graphs = graph(), []
    inputs = [batch_of(data, [3, 3])] if on_batch else [data.x, data.edge_index]
    model, _ = twins(name, 6, 8, 2, 5)
    expected = model(*inputs)
    torch.compiler.reset()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(compiled(*inputs), expected)
    assert len(graphs) == 1 and "stoker" in graphs[0].code


@pytest.mark.parametrize(
    ("name", "options"), [("GraphSAGE", {}), ("GAT", {"add_self_loops": False})]
)
def test_to_hetero(name, options):
    x = {"user": torch.randn(9, 6), "film": torch.randn(14, 4)}
    edges = {
        ("user", "saw", "film"): awkward_edges(9, 14, 30),
        ("film", "seen", "user"): awkward_edges(14, 9, 30),
    }
    ours, theirs = (
        to_hetero(getattr(library, name)((-1, -1), 8, 2, **options), (list(x), list(edges)))
        for library in (stoker.nn, torch_geometric.nn)
    )
    actual = ours(x, edges)
    theirs.load_state_dict(ours.state_dict())
    for node_type, expected in theirs(x, edges).items():
        assert_close(actual[node_type], expected)


def test_a_batch_without_features_is_explained():
    batch = batch_of(Data(edge_index=graph().edge_index, num_nodes=300), [2])
    with pytest.raises(InputError, match="no features"):
        stoker.nn.GraphSAGE(6, 8, 1)(batch)
