"""Batches and `inference` against the whole graph, with edge weights and norms."""

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.transforms import NormalizeFeatures, ToSparseTensor
from torch_geometric.utils import coalesce

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, twins
from stoker.runtime.errors import InputError

SEEDS = torch.tensor([5, 99, 17, 0, 5, 42])  # One is isolated and one is repeated.


def graph(weighted=True):
    random = torch.Generator().manual_seed(0)
    edge_index = torch.cat([awkward_edges(100, 100, 200), torch.tensor([[5, 5], [5, 5]])], dim=1)
    weights = 3 * torch.rand(edge_index.size(1), generator=random) if weighted else None
    return Data(torch.randn(100, 6, generator=random), edge_index, edge_weight=weights)


def batch_of(data, fanout=(-1, -1), seeds=SEEDS, **options):
    return stoker.NeighborLoader(data, list(fanout), seed=0, **options)(seeds)


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"improved": True}, {"add_self_loops": False}, {"normalize": False}]
)
def test_gcn_on_a_batch_gives_the_weighted_graphs_results(options, hooked, monkeypatch):
    monkeypatch.setattr("stoker.graph.lists.PIECE_EDGES", 37)
    data, (ours, theirs) = graph(), twins("GCN", 6, 8, 2, 5, **options)
    if hooked:
        ours.convs[0].register_message_forward_hook(lambda *_: None)
    expected = theirs(data.x, data.edge_index, data.edge_weight)[SEEDS]
    assert_close(ours(batch_of(data)), expected)
    # PyG gives a gradient even to the repeated self loops that it discards.
    data.edge_index, data.edge_weight = coalesce(data.edge_index, data.edge_weight)
    assert_same_results(
        *(ours, theirs, data.edge_weight),
        call=lambda model, w: model(batch_of(Data(data.x, data.edge_index, edge_weight=w))),
        their_call=lambda model, w: model(data.x, data.edge_index, w)[SEEDS],
    )


def test_weights_come_from_a_store_and_follow_the_loaders_data(tmp_path):
    data, (ours, theirs) = graph(), twins("GCN", 6, 8, 2, 5)
    data.edge_weight = data.edge_weight.double()
    stoker.Graph.from_pyg(data).save(tmp_path / "graph")
    loader = stoker.NeighborLoader(stoker.open(tmp_path / "graph"), [-1, -1], gather=False)
    for change in (torch.Tensor.detach, torch.Tensor.square, torch.Tensor.sqrt_):
        for holder in (loader.data, data):
            holder.edge_weight = change(holder.edge_weight)
        expected = theirs(data.x, data.edge_index, data.edge_weight.float())
        assert_close(ours(loader(SEEDS)), expected[SEEDS])


def test_edges_that_are_never_drawn_are_not_stood_for():
    data, (ours, theirs) = graph(), twins("GCN", 6, 8, 2, 5)
    data.edge_weight[1::3] *= data.edge_index[0, 1::3] == data.edge_index[1, 1::3]
    expected = theirs(data.x, data.edge_index, data.edge_weight)[SEEDS]
    assert_close(ours(batch_of(data, weight_attr="edge_weight")), expected)


def test_a_sampled_weighted_layer_averages_to_the_whole_graphs():
    data, (ours, theirs) = graph(), twins("GCN", 6, 4, 1)
    data = data.edge_subgraph(data.edge_index[0] != data.edge_index[1])
    mean = ours(batch_of(data, [2], torch.arange(100).repeat(400))).view(400, 100, 4).mean(0)
    assert_close(mean, theirs(data.x, data.edge_index, data.edge_weight), tolerance=0.05)


def test_weights_that_only_the_batch_has_are_refused():
    batch = batch_of(graph(weighted=False))
    batch.edge_weight = torch.rand(batch.num_edges)
    with pytest.raises(InputError, match="its graph has none"):
        stoker.nn.GCN(6, 8, 2)(batch)


ACROSS_ROWS = [
    *({"norm": n} for n in ("graph_norm", "batch_norm", "layer_norm", "instance_norm")),
    {"norm": torch.nn.BatchNorm1d(8, track_running_stats=False), "act_first": True},
    {"norm": "graph_norm", "jk": "cat"},
    {"act": lambda x: x - x.mean(0)},
    {"act": torch.nn.Softmax(dim=0)},
]


@pytest.mark.parametrize("name", ["GraphSAGE", "GAT"])
@pytest.mark.parametrize("options", ACROSS_ROWS)
def test_steps_that_look_across_rows_see_the_whole_batch(name, options):
    batch = batch_of(graph(), [3, 3, 3], SEEDS[:4])
    assert_same_results(
        *twins(name, 6, 8, 3, 5, **options),
        call=lambda model: model(batch),
        their_call=lambda model: model(batch.x, batch.edge_index)[:4],
        tolerance=1e-3,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "batch_norm", "act": F.gelu},
        {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}, "act": "prelu"},
    ],
)
def test_steps_that_go_row_by_row_are_spared_the_rows_that_nothing_reads(options, monkeypatch):
    batch, model, rows = batch_of(graph()), stoker.nn.GraphSAGE(6, 8, 2, **options).eval(), []
    activate = model.activate
    monkeypatch.setattr(model, "activate", lambda i, x: rows.append(len(x)) or activate(i, x))
    model(batch)
    assert rows == [sum(batch.num_sampled_nodes[:2]), len(SEEDS)]


@pytest.mark.parametrize("loading", [{}, {"shuffle": True, "gather": False}])
@pytest.mark.parametrize(
    ("name", "options", "weighted"),
    [
        ("GCN", {}, False),
        ("GCN", {"cached": True}, True),
        ("GCN", {"aggr": "max", "jk": "last"}, True),
        ("GCN", {"norm": "graph_norm", "jk": "cat"}, True),
        ("GraphSAGE", {"norm": "batch_norm"}, False),
        ("GAT", {"edge_dim": 1}, False),
    ],
)
def test_inference_gives_the_whole_graphs_results(name, options, weighted, loading):
    data = graph(weighted)
    data.edge_attr = torch.randn(data.num_edges, 1)
    ours, theirs = (model.eval() for model in twins(name, 6, 8, 3, 5, **options))
    expected = theirs(data.x, data.edge_index, data.edge_weight, data.edge_attr)
    loader = stoker.NeighborLoader(data, [-1], batch_size=40, **loading)
    assert_close(ours.inference(loader, cache=bool(loading)), expected)


def test_inference_takes_batches_that_know_no_degrees_as_pygs_do_not():
    def forget(batch):
        return Data(**batch.to_dict())

    data, (ours, theirs) = graph(), (model.eval() for model in twins("GCN", 6, 8, 2, 5))
    loader = stoker.NeighborLoader(data, [-1], batch_size=40, transform=forget)
    assert_close(ours.inference(loader), theirs(data.x, data.edge_index, data.edge_weight))


def test_inference_sees_the_loaders_transform():
    data, (ours, theirs) = graph(), (model.eval() for model in twins("GraphSAGE", 6, 8, 2, 5))
    data.x = data.x.relu()
    loader = stoker.NeighborLoader(data, [-1], batch_size=40, transform=NormalizeFeatures())
    assert_close(ours.inference(loader), theirs(NormalizeFeatures()(data).x, data.edge_index))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_inference_on_a_sparse_matrix_is_right_or_refused():
    data = graph()
    data.edge_index, data.edge_weight = coalesce(data.edge_index, data.edge_weight)
    data = ToSparseTensor(layout=torch.sparse_csr)(data)
    loader = stoker.NeighborLoader(data, [-1], batch_size=40)
    ours, theirs = (model.eval() for model in twins("GCN", 6, 8, 2, 5, normalize=False))
    assert_close(ours.inference(loader), theirs(data.x, data.adj_t))
    with pytest.raises(NotImplementedError, match="only along an edge_index"):
        stoker.nn.GCN(6, 8, 2).eval().inference(loader)


@pytest.mark.parametrize(
    ("fanout", "options", "message"),
    [
        ([-1, -1], {}, "samples 2 hops"),
        ([-1], {"drop_last": True}, "leaves out 20 of the graph's 100"),
    ],
)
def test_inference_names_a_loader_that_cannot_serve(fanout, options, message):
    loader = stoker.NeighborLoader(graph(), fanout, batch_size=40, **options)
    with pytest.raises(InputError, match=message):
        stoker.nn.GCN(6, 8, 2).eval().inference(loader)
