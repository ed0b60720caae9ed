"""Inputs on which other samplers have gone wrong, and bad input."""

import multiprocessing

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from oracles.batches import assert_follows_contract, assert_same_batches, random_data
from stoker import Graph, InputError, NeighborLoader
from stoker.graph import EdgeSet, NodeSet


def graph_of(edges, num_nodes, **attributes):
    edge_index = torch.tensor(edges, dtype=torch.long).view(-1, 2).T
    return Data(edge_index=edge_index, num_nodes=num_nodes, **attributes)


def csc_graph(offsets, neighbors, **attributes):
    nodes = NodeSet(len(offsets) - 1, attributes)
    return Graph({"node": nodes}, {("node", "to", "node"): EdgeSet(offsets, neighbors)})


def sparse_file(path, dtype, shape):
    return torch.from_numpy(np.memmap(path, dtype, "w+", shape=shape))


def test_offsets_past_32_bits_and_a_row_past_4_gib(tmp_path):
    nodes, far = 1_100_000, 2**32 + 5
    neighbors = sparse_file(tmp_path / "neighbors", np.int32, (far + 2,))
    x = sparse_file(tmp_path / "x", np.float32, (nodes, 1024))
    neighbors[far:] = torch.tensor([nodes - 1, 7])
    x[nodes - 1] = torch.arange(1024)
    offsets = torch.full((nodes + 1,), far + 2)
    offsets[:2] = torch.tensor([0, far])
    graph = csc_graph(offsets, neighbors, x=x)

    batch = NeighborLoader(graph, [-1])([1])
    assert batch.n_id.tolist() == [1, nodes - 1, 7] and batch.e_id.tolist() == [far, far + 1]
    assert batch.x[1].tolist() == list(range(1024))
    hub = NeighborLoader(graph, [200], seed=0)([0])
    assert len(set(hub.e_id.tolist())) == 200 and 2**31 < hub.e_id.max() < far
    with pytest.raises(InputError, match="lower the batch size or the fanouts"):
        NeighborLoader(graph, [-1])([0])


@pytest.mark.parametrize("data", [graph_of([], 3), Data(num_nodes=3)])
def test_no_edges_at_all(data):
    [batch] = NeighborLoader(data, [2, 2], replace=True, batch_size=3)
    assert batch.edge_index.shape == (2, 0) and batch.n_id.tolist() == [0, 1, 2]


def test_hops_past_the_end_of_the_graph():
    [batch] = NeighborLoader(graph_of([(0, 1)], 2), [5, 5, 5], [1])
    assert batch.num_sampled_nodes == [1, 1, 0, 0] and batch.num_sampled_edges == [1, 0, 0]


def test_repeated_seeds():
    [batch] = NeighborLoader(graph_of([(2, 0), (3, 1)], 4), [-1], [0, 0, 1], batch_size=3)
    assert batch.n_id.tolist() == [0, 0, 1, 2, 3]
    assert batch.edge_index.tolist() == [[3, 3, 4], [0, 1, 2]]


@pytest.mark.parametrize(
    ("fanout", "replace", "count"), [(2, False, 1), (-1, False, 1), (2, True, 2)]
)
def test_an_edge_of_weight_zero_is_never_taken(fanout, replace, count):
    data = graph_of([(1, 0), (0, 1), (2, 0), (3, 0)], 4, edge_weight=torch.tensor([0, 5, 0, 1.0]))
    [batch] = NeighborLoader(data, [fanout], [0], weight_attr="edge_weight", replace=replace)
    assert batch.e_id.tolist() == [3] * count and batch.edge_weight.tolist() == [1] * count


def test_the_lightest_positive_weight_can_be_taken():
    data = graph_of([(1, 0), (2, 0), (3, 0)], 4, edge_weight=torch.tensor([1e30, 1e-30, 1e-30]))
    [batch] = NeighborLoader(data, [2], [0] * 50, weight_attr="edge_weight", batch_size=50, seed=0)
    assert set(map(tuple, batch.e_id.view(-1, 2).tolist())) == {(0, 1), (0, 2)}


def test_is_sorted_is_not_trusted():
    data = random_data(0)
    batch = NeighborLoader(data, [3, 2], is_sorted=True)([4, 5])
    assert_follows_contract(batch, data, [4, 5], [3, 2])


def _load_in_child(loader, under_way, results):
    with pytest.raises(RuntimeError, match="before a fork"):
        next(under_way)
    loader.set_epoch(0)
    results.put([batch.n_id.tolist() for batch in loader])


def test_a_forked_child_can_load():
    loader = NeighborLoader(random_data(0), [3, 3], batch_size=16, seed=0, threads=2)
    expected = [batch.n_id.tolist() for batch in loader]
    under_way = iter(loader)
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    child = fork.Process(target=_load_in_child, args=(loader, under_way, results))
    child.start()
    assert results.get(timeout=60) == expected
    child.join()
    loader.set_epoch(1)
    assert_same_batches(under_way, loader)


def changed(**attributes):
    return graph_of([(0, 1), (1, 2)], 3).update(attributes)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (changed(), {"input_nodes": [0, 3]}, r"input_nodes\[1\] is 3, but the graph has 3 nodes"),
        (changed(), {"input_nodes": [-1]}, r"input_nodes\[0\] is -1"),
        (
            changed(),
            {"input_nodes": torch.tensor([True, False])},
            "a mask of 2, but the graph has 3",
        ),
        (changed(), {"input_nodes": [0.5]}, "must be integers"),
        (changed(), {"input_nodes": [[0], [1]]}, "must be a vector"),
        (changed(), {"input_nodes": "paper"}, "must be ids or a mask"),
        (changed(), {"num_neighbors": [2, -2]}, r"num_neighbors\[1\] is -2"),
        (changed(), {"num_neighbors": 5}, "a whole number per hop"),
        (changed(), {"num_neighbors": [2.5]}, "a whole number per hop"),
        (changed(), {"threads": 0}, "threads is 0"),
        (changed(), {"memory": "lots"}, "memory is 'lots'"),
        (changed(), {"device": "gpu"}, "must be cpu, cuda or cuda:N"),
        (changed(), {"weight_attr": "w"}, "no such attribute"),
        (changed(w=torch.tensor([1.0, -2])), {"weight_attr": "w"}, r"w\[1\] is -2"),
        (changed(w=torch.tensor([torch.nan, 1])), {"weight_attr": "w"}, r"w\[0\] is nan"),
        (graph_of([(0, 1), (3, 2)], 3), {}, "edge 1 has source 3, but the graph has 3 nodes"),
        (graph_of([(0, -1)], 3), {}, "edge 0 has destination -1"),
        (graph_of([(0, 1)], 10**15), {}, "the limit is"),
        (changed(x=torch.ones(2, 4)), {}, "x has 2 rows, but the graph has 3 nodes"),
        (changed(y=torch.ones(7)), {}, "y has 7 rows"),
        (changed(edge_attr=torch.ones(5)), {}, "edge_attr has 5 rows, but the graph has 2 edges"),
        (Data(x=torch.ones(2, 4), edge_index=torch.tensor([[0], [2]])), {}, "has destination 2"),
        (changed(edge_index=torch.zeros(3, 2).long()), {}, r"must be \[2, edges\]"),
        (changed(edge_index=torch.zeros(2, 2)), {}, "must be integers"),
        ("cora", {}, "not a Data, HeteroData or Graph"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        NeighborLoader(data, **{"num_neighbors": [2]} | options)


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize(
    ("offsets", "neighbors"),
    [
        ([0, 2, 1], [0, 1]),
        ([0, 1, 9], [0, 1]),
        ([-4, 1, 2], [0, 1]),
        ([0, 1, 2], [0, 2]),
        ([0, 1, 2], [-1, 0]),
    ],
)
def test_damaged_topology_raises_from_the_iterator(offsets, neighbors, device, host_gpu):
    graph = csc_graph(torch.tensor(offsets), torch.tensor(neighbors, dtype=torch.int32))
    batches = iter(NeighborLoader(graph, [-1], batch_size=2, device=device))
    with pytest.raises(InputError, match="damaged"):
        next(batches)
    assert list(batches) == []
