"""Loaders and their batches in pickles, copies and other processes."""

import copy
import io
import pickle
import shutil
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch_geometric.data import Batch
from torch_geometric.sampler import NegativeSampling
from torch_geometric.transforms import NormalizeFeatures

import stoker
from oracles.batches import assert_same_batches, random_data, random_hetero_data
from stoker import Graph, LinkNeighborLoader, NeighborLoader, Table


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


WAYS = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "torch.save": saved_and_loaded,
}


def weighted(nodes=200, edges=1500):
    data = random_data(0, nodes, edges)
    data.edge_weight = (torch.arange(edges) % 5).float()
    data.train_mask = torch.arange(nodes) % 2 == 0
    return data


def loaders(data, **options):
    options |= {"batch_size": 64, "shuffle": True, "seed": 3}
    negatives = NegativeSampling("triplet", 2, dst_weight=torch.arange(200.0))
    tabled = copy.copy(weighted()).update({"x": Table(weighted().x, dtype="int8", device="cpu")})
    return [
        NeighborLoader(data, [3, 2], **options),
        NeighborLoader(data, [3], weighted().train_mask, weight_attr="edge_weight", **options),
        NeighborLoader(tabled, [3], transform=NormalizeFeatures(), **options),
        NeighborLoader(Batch.from_data_list([random_data(1)] * 2), [2], **options),
        NeighborLoader(random_hetero_data(0), [2, 2], "item", disjoint=True, **options),
        LinkNeighborLoader(
            data,
            [2],
            weighted().edge_index[:, :150],
            neg_sampling=negatives,
            strict_negatives=True,
            **options,
        ),
        LinkNeighborLoader(random_hetero_data(0), [2], ("buys",), neg_sampling="binary", **options),
    ]


def stored(data, path):
    Graph.from_pyg(data).save(path)
    return stoker.open(path)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("source", "device"), [("data", None), ("store", None), ("data", "cuda")])
def test_a_copy_goes_on_as_the_loader_does(way, source, device, tmp_path, host_gpu):
    data = weighted() if source == "data" else stored(weighted(), tmp_path / "g")
    for loader in loaders(data, device=device):
        expected = list(loader)
        loader([1])
        loader.set_epoch(0)
        under_way = iter(loader)
        first = next(under_way)
        twin = WAYS[way](loader)
        assert_same_batches([first, *under_way], expected)
        assert (type(twin), len(twin), twin.backend) == (type(loader), len(loader), loader.backend)
        assert_same_batches([*twin, twin([5, 2])], [*loader, loader([5, 2])])


def test_a_deep_copy_has_its_own_graph_and_a_pickle_keeps_what_was_shared():
    data = weighted()
    loader = NeighborLoader(data, [2], seed=0)
    copy.deepcopy(loader).data.x.zero_()
    assert torch.equal(data.x, weighted().x)
    again, twin = WAYS["pickle"]((data, loader))
    assert twin.data is again


def test_loaders_over_a_store_travel_as_its_path(tmp_path):
    data = weighted(20_000, 50_000)
    data.pairs_index, data.narrow = data.edge_index[:, :9000], Table(data.x, dtype="float16")
    graph = stored(data, tmp_path / "g")
    mask, pairs = graph.nodes.attributes["train_mask"], graph.metadata["pairs_index"]
    options = {"batch_size": 32, "shuffle": True, "seed": 0}
    for loader in (
        NeighborLoader(graph, [3], **options),
        NeighborLoader(graph, [3], mask, weight_attr="edge_weight", **options),
        LinkNeighborLoader(graph, [3], neg_sampling="binary", strict_negatives=True, **options),
        LinkNeighborLoader(graph, [3], pairs, **options),
    ):
        next(iter(loader))
        twin = WAYS["pickle"](loader)
        assert len(pickle.dumps(twin)) < 8000
        assert_same_batches([next(iter(twin))], [next(iter(loader))])
    data = graph.to_pyg()
    del data.narrow
    extra = len(pickle.dumps(NeighborLoader(data, [3]))) - data.edge_index.nbytes
    assert extra < data.edge_index.nbytes / 2  # The grouped edges, and no attribute.


def test_changes_to_a_stores_loader_travel_with_it(tmp_path):
    graph = stored(weighted(), tmp_path / "g")
    mask, weights = graph.nodes.attributes["train_mask"], graph.edges.attributes["edge_weight"]
    loader = NeighborLoader(graph, [2], mask, weight_attr="edge_weight", batch_size=50, seed=0)
    mask.numpy()[:] = False
    weights.fill_(1)
    loader.data.y = torch.arange(200)
    twin = WAYS["pickle"](loader)
    shutil.rmtree(tmp_path / "g")
    assert_same_batches(WAYS["pickle"](loader), twin)
    assert_same_batches([*loader, *loader][2:], twin)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_batch_that_leaves_its_features_in_place_travels(way, device, tmp_path, host_gpu):
    for source in (weighted(), stored(weighted(), tmp_path / "g")):
        batch = NeighborLoader(source, [2], gather=False, device=device)([5, 6])
        twin, _ = WAYS[way]((batch, source))
        assert torch.equal(twin.x_table.gather(twin.n_id), weighted().x[batch.n_id])


def test_sending_one_loader_leaves_anothers_pass_whole():
    graph = Graph.from_pyg(weighted())
    options = {"neg_sampling": "binary", "strict_negatives": True, "batch_size": 100, "seed": 0}
    expected = list(LinkNeighborLoader(graph, [2], **options))
    under_way = iter(LinkNeighborLoader(graph, [2], **options))
    ForkingPickler.loads(ForkingPickler.dumps(NeighborLoader(graph, [2])))
    assert graph.edges.neighbors.is_shared()
    assert_same_batches(under_way, expected)


def _load_in_child(rank, sent, dealt, folder):
    torch.save([list(loader) for loader in sent], folder / f"batches-{rank}")
    len(dealt)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    torch.save((len(dealt), [batch.input_id for batch in dealt]), folder / f"dealt-{rank}")
    dist.destroy_process_group()


def test_spawned_children_load_and_deal_among_themselves(tmp_path):
    graph, random = stored(weighted(), tmp_path / "g"), torch.Generator().manual_seed(1)
    drawing = NeighborLoader(weighted(), [2], batch_size=99, shuffle=True, generator=random)
    sent = [*loaders(weighted()), *loaders(graph)[:2], drawing]
    dealt = NeighborLoader(graph, [2], batch_size=50, shuffle=True, distributed=True)
    expected = list(copy.copy(sent[0]))
    under_way = iter(copy.copy(sent[0]))
    mp.spawn(_load_in_child, args=(sent, dealt, tmp_path), nprocs=2)
    assert_same_batches(under_way, expected)
    assert not graph.nodes.attributes["x"].is_shared()
    children = torch.load(tmp_path / "batches-1", weights_only=False)
    for loader, batches in zip(sent, children, strict=True):
        assert_same_batches(loader, batches)
    (length, first), (_, second) = (torch.load(tmp_path / f"dealt-{rank}") for rank in range(2))
    assert length == len(first) == 2
    assert torch.cat(first + second).sort().values.tolist() == list(range(200))


def test_a_pass_outlasts_its_edges_being_given_other_memory():
    """As happens when a distributed loader of the same graph is made."""
    graph, options = Graph.from_pyg(weighted()), {"batch_size": 10, "seed": 0}
    expected = list(NeighborLoader(graph, [2], **options))
    under_way = iter(NeighborLoader(graph, [2], **options))
    graph.edges.neighbors.data = graph.edges.neighbors.clone()
    assert_same_batches(under_way, expected)
