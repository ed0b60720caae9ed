"""A placed graph's sampler, used without a loader, from many threads, and by `loader(index)`."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from oracles.batches import assert_same_batches, random_data, random_hetero_data
from stoker import Graph, InputError, NeighborLoader, Table
from stoker._native.engine import loader as native
from stoker.sampling.graph import sampler_of
from stoker.sampling.options import Options, Resources
from stoker.sampling.placed.placer import Placer

DEVICES = pytest.mark.parametrize("device", [None, "cuda"])


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or function(*args))
    return calls


@DEVICES
def test_a_batch_is_the_neighbourhood_of_its_nodes(host_gpu, device):
    data = random_data(0, 60, 200)
    batch = sampler_of(data, Options([-1]), Resources(device)).around([7, 3])
    wanted = torch.isin(data.edge_index[1], torch.tensor([7, 3])).nonzero().view(-1)
    assert batch.n_id[: batch.batch_size].tolist() == [7, 3]
    assert torch.equal(batch.e_id.sort().values, wanted)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.x, data.x[batch.n_id])


def test_seeds_are_checked_and_may_have_a_type():
    data = random_hetero_data(0)
    sampler = sampler_of(Graph.from_pyg(data), Options([2]))
    items = sampler.around([4, 1], "item")["item"]
    assert items.batch_size == 2 and torch.equal(items.x[:2], data["item"].x[[4, 1]])
    with pytest.raises(InputError, match=r"node type is None, but the types are .*'item'"):
        sampler.around([0])
    with pytest.raises(InputError, match=r"nodes\[1\] is 9999"):
        sampler.around([0, 9999], "item")


@DEVICES
def test_threads_get_the_batches_that_one_would(host_gpu, device):
    data = random_data(0, 500, 8000)
    shared, alone = (sampler_of(data, Options([4, 3]), Resources(d)) for d in (device, None))
    keys = range(48)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda key: shared.around(range(key % 8, 60), key=key), keys))
    assert_same_batches(found, [alone.around(range(key % 8, 60), key=key) for key in keys])
    assert not torch.equal(found[0].e_id, found[8].e_id)


def test_threads_that_call_one_loader_each_get_a_draw_of_their_own():
    shared, alone = (NeighborLoader(random_data(0, 500, 8000), [4, 3], seed=0) for _ in range(2))
    with ThreadPoolExecutor(4) as threads:
        found = sorted(batch.e_id.tolist() for batch in threads.map(shared, [[1, 2]] * 24))
    assert found == sorted(alone([1, 2]).e_id.tolist() for _ in range(24))


@DEVICES
def test_calls_place_once_and_start_no_pipeline(host_gpu, monkeypatch, device):
    loader = NeighborLoader(random_data(0), [3], device=device)
    loader([0])
    made = [calls_of(monkeypatch, native, n) for n in ("Pipeline", "Sampler", "DeviceSampler")]
    placed = calls_of(monkeypatch, Placer, "place")
    for index in range(3):
        assert loader([index]).n_id[0] == index
    assert not placed and not any(made)
    loader.data.x = loader.data.x + 1
    assert torch.equal(loader([2]).x[0], loader.data.x[2]) and len(placed) == 1


CHANGES = {
    "in place": lambda data: data.x.add_(1),
    "uncounted": lambda data: data.x.numpy().__iadd__(1),
    "other memory": lambda data: setattr(data.x, "data", data.x + 1),
    "shared": lambda data: data.x.share_memory_(),
    "replaced": lambda data: data.update({"x": Table(data.x + 1, "disk")}),
    "added": lambda data: data.update({"z": torch.arange(200), "name": "new"}),
    "removed": lambda data: data.pop("y"),
}


@DEVICES
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_call_sees_what_has_changed_since_the_last(host_gpu, device, by_column, change):
    data = random_data(0, 200)
    data.x = data.x.t().contiguous().t() if by_column else data.x
    loader = NeighborLoader(data, [-1], device=device)
    loader([5])
    CHANGES[change](data)
    assert_same_batches([loader([5])], [NeighborLoader(copy.copy(data), [-1])([5])])


@pytest.mark.parametrize("location", ["host", "disk"])
def test_edge_weights_may_be_in_a_table(location):
    data, weights = random_data(0, 60, 200), torch.rand(200)
    data.edge_weight = Table(weights, location)
    batch = NeighborLoader(data, [-1])([7, 3])
    assert batch.num_edges and torch.equal(batch.edge_weight, weights[batch.e_id])


@DEVICES
def test_unchanged_features_are_one_table_in_every_epoch(host_gpu, device):
    loader = NeighborLoader(random_data(0), [2], gather=False, device=device)
    assert next(iter(loader)).x_table is next(iter(loader)).x_table is loader([0]).x_table


def test_a_call_in_inference_mode_leaves_nothing_that_training_cannot_use():
    loader = NeighborLoader(random_data(0), [2], gather=False)
    with torch.inference_mode():
        loader([0])
    assert not loader([0]).x_table.resident(torch.device("cpu")).is_inference()


def test_a_sampler_follows_its_edges_into_shared_memory():
    graph = Graph.from_pyg(random_data(0, 2000, 200_000))
    sampler = sampler_of(graph, Options([5, 5]))
    before = sampler.around([1, 2])
    graph.edges.neighbors.share_memory_()
    graph.edges.neighbors.zero_()
    after = sampler.around([1, 2])
    assert before.num_nodes > 3 and after.n_id.tolist() == [1, 2, 0]


def test_a_sampler_fills_its_caches_with_no_loader_to_ask():
    data = random_data(0, 2048, 20_000)
    data.edge_index[0] %= 100  # So that the other rows are read only for seeds.
    x, data.x = data.x, Table(data.x, "disk", cache=100 * data.x[0].nbytes)
    batch = sampler_of(data, Options([5])).around([1, 2])
    assert data.x.cache.ids.sort().values.tolist() == list(range(100))
    assert torch.equal(batch.x, x[batch.n_id])


def test_a_graph_with_other_features_shares_the_rest():
    graph = Graph.from_pyg(random_hetero_data(0))
    items = graph.node_sets["item"]
    old, new = items.attributes["x"], torch.rand(items.num_nodes, 2)
    other = graph.with_features({"item": Table(new, "disk")})
    batch = NeighborLoader(other, [2], "item")([3])["item"]
    assert torch.equal(batch.x, new[batch.n_id]) and items.attributes["x"] is old
    assert other.edge_sets == graph.edge_sets and other.node_sets["user"] is graph.node_sets["user"]
    with pytest.raises(InputError, match=rf"\[1, 2\], but needs a row for each of {len(new)}"):
        graph.with_features({"item": new[:1]})
    with pytest.raises(InputError, match="the types are"):
        graph.with_features(new)
