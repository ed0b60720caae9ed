"""Sampling by time, against an oracle that reads the graph edge by edge."""

import pickle
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling

import stoker
from oracles.batches import assert_same_batches, chi_square_p, random_data, random_hetero_data
from oracles.times import assert_keeps_time, with_times
from stoker import Graph, InputError, LinkNeighborLoader, NeighborLoader

KINDS = [("time",), ("edge_time",), ("time", "edge_time")]
RULES = st.fixed_dictionaries(
    {
        "time_attr": st.sampled_from(KINDS),
        "temporal_strategy": st.sampled_from(["uniform", "last"]),
        "time_window": st.sampled_from([None, 0, 9]),
        "strict_time": st.booleans(),
        "replace": st.booleans(),
    }
)
FANOUTS = st.lists(st.sampled_from([-1, 0, 1, 2, 3, 12]), min_size=1, max_size=3)


def timed_graph(seed, typed):
    return with_times(random_hetero_data(seed) if typed else random_data(seed, 40, 200), seed)


def star(times, weights=None):
    """Node i + 1 leads to node 0 at `times[i]`."""
    edges = torch.stack([torch.arange(len(times)) + 1, torch.zeros(len(times), dtype=torch.long)])
    return Data(
        edge_index=edges, num_nodes=len(times) + 1, edge_time=torch.tensor(times), w=weights
    )


def draws(data, fanout, time, count=1, **options):
    """The edges that each of `count` copies of node 0 takes at this time."""
    seeds, times = torch.zeros(count, dtype=torch.long), torch.full([count], time)
    options = {"time_attr": "edge_time", "batch_size": count, "seed": 0, **options}
    batch = next(iter(NeighborLoader(data, [fanout], seeds, times, **options)))
    counts = batch.edge_index[1].bincount(minlength=count).tolist()
    return [tuple(sorted(ids.tolist())) for ids in batch.e_id.split(counts)]


@settings(max_examples=60)
@given(seed=st.integers(0, 99), typed=st.booleans(), fanouts=FANOUTS, rules=RULES)
def test_node_batches_keep_time_on_both_back_ends(host_gpu, seed, typed, fanouts, rules):
    data, seeds = timed_graph(seed, typed), torch.tensor([3, 0, 3, 7, 1])
    times = torch.tensor([5, -4, -9, 30, 0])
    cpu, gpu = (
        list(
            NeighborLoader(
                data,
                fanouts,
                ("item", seeds) if typed else seeds,
                times,
                batch_size=5,
                seed=seed,
                device=device,
                **rules,
            )
        )
        for device in (None, "cuda")
    )
    assert_same_batches(cpu, gpu)
    assert_keeps_time(cpu[0], data, times, fanouts, **rules)
    assert torch.equal((cpu[0]["item"] if typed else cpu[0]).seed_time, times)


@settings(max_examples=24)
@given(
    seed=st.integers(0, 99),
    edge_type=st.sampled_from(
        [None, ("user", "buys", "item"), ("item", "rev_buys", "user"), ("user", "follows", "user")]
    ),
    negatives=st.sampled_from(
        [None, ("binary", 1), ("binary", 1.5), ("triplet", 1), ("triplet", 2)]
    ),
    rules=RULES,
)
def test_link_batches_keep_time_on_both_back_ends(host_gpu, seed, edge_type, negatives, rules):
    data = timed_graph(seed, edge_type is not None)
    pairs, times = (
        (data[edge_type] if edge_type else data).edge_index[:, :3],
        torch.tensor([4, -6, 0]),
    )
    cpu, gpu = (
        list(
            LinkNeighborLoader(
                data,
                [2, 2],
                (edge_type, pairs) if edge_type else pairs,
                edge_label_time=times,
                neg_sampling=negatives and NegativeSampling(*negatives),
                batch_size=3,
                seed=seed,
                device=device,
                **rules,
            )
        )
        for device in (None, "cuda")
    )
    assert_same_batches(cpu, gpu)
    batch = cpu[0]
    assert_keeps_time(batch, data, times, [2, 2], **rules)
    links, sources, targets = (
        (batch[name] for name in (edge_type, *edge_type[::2])) if edge_type else [batch] * 3
    )
    if negatives and negatives[0] == "triplet":
        assert torch.equal(sources.seed_time, times) and torch.equal(targets.seed_time, times)
        drawn = [(targets, targets.dst_neg_index.view(3, -1).t().reshape(-1))]
    else:
        ends = links.edge_label_index
        assert torch.equal(links.edge_label_time, times[sources.batch[ends[0]]])
        assert torch.equal(sources.batch[ends[0]], targets.batch[ends[1]])
        drawn = [(sources, ends[0, 3:]), (targets, ends[1, 3:])]
    for nodes, local in drawn:
        assert nodes.batch[local].tolist() == [i % 3 for i in range(len(local))]
        if "time" in rules["time_attr"] and "time" in nodes:
            assert (nodes.time[local] <= times[nodes.batch[local]]).all()


def test_seeds_default_to_their_own_time():
    data = timed_graph(0, typed=False)
    batch = next(iter(NeighborLoader(data, [3, 3], time_attr="time", batch_size=40)))
    assert_keeps_time(batch, data, data.time, [3, 3], time_attr=["time"])
    assert "seed_time" not in batch


@pytest.mark.parametrize("labor", [False, True])
def test_uniform_is_uniform_over_what_time_leaves(labor):
    data = star([9, 3, -2, 7, 5, 5, 20, 1, 8])
    outcomes = (
        draws(data, 2, 8, 6000, time_window=7, strict_time=True, labor=labor, seed=1)
        if not labor
        else [
            draws(data, 2, 8, time_window=7, strict_time=True, labor=True, seed=seed)[0]
            for seed in range(200)
        ]
    )
    pairs = list(combinations([1, 3, 4, 5, 7], 2))
    assert chi_square_p(outcomes, dict.fromkeys(pairs, 1 / len(pairs))) > 1e-3


def test_weights_count_among_what_time_leaves_however_heavy_the_future():
    data = star([4, 1, 9, 2, 3, -7], torch.tensor([3.0, 1, 1e15, 0, 2, 50]))
    outcomes = draws(data, 1, 5, 6000, weight_attr="w", time_window=10)
    assert chi_square_p(outcomes, {(0,): 3 / 6, (1,): 1 / 6, (4,): 2 / 6}) > 1e-3
    data.w[2] = 1e30
    with pytest.raises(InputError, match="w spans too wide a range"):
        draws(data, 1, 5, weight_attr="w")


@pytest.mark.parametrize("weights", [None, torch.tensor([1.0, 0, 2, 9, 9])])
def test_negatives_are_drawn_from_the_nodes_that_are_there(weights):
    data = Data(
        edge_index=torch.tensor([[0], [2]]), time=torch.tensor([3, 1, 2, 4, 8]), num_nodes=5
    )
    wanted = NegativeSampling("triplet", 3000, dst_weight=weights)

    def negatives(time):
        options = {"edge_label_time": torch.tensor([time]), "time_attr": "time", "seed": 0}
        batch = next(iter(LinkNeighborLoader(data, [0], neg_sampling=wanted, **options)))
        return batch.n_id[batch.dst_neg_index].view(-1).tolist()

    shares = dict.fromkeys(range(3), 1 / 3) if weights is None else {0: 1 / 3, 2: 2 / 3}
    assert chi_square_p(negatives(3), shares) > 1e-3
    assert Counter(negatives(-5)) == {1 if weights is None else 2: 3000}  # The oldest, as in PyG.


def test_the_ends_of_time_do_not_wrap_around():
    least, most = -(2**63) + 1, 2**63 - 1
    data = star([most, least, 0])
    assert draws(data, -1, most) == [(0, 1, 2)]
    assert draws(data, -1, most, time_window=most) == [(0, 2)]
    assert draws(data, -1, least, time_window=most) == [(1,)]
    assert draws(data, -1, least, strict_time=True) == [()]


def test_an_induced_subgraph_has_no_later_edge():
    data, times = timed_graph(1, typed=False), torch.tensor([0, 6])
    options = {"time_attr": "edge_time", "subgraph_type": "induced", "temporal_strategy": "last"}
    batch = next(iter(NeighborLoader(data, [2, 2], [0, 1], times, batch_size=2, **options)))
    for group, time in enumerate(times):
        among = torch.isin(data.edge_index, batch.n_id[batch.batch == group]).all(0)
        found = batch.e_id[batch.batch[batch.edge_index[1]] == group]
        assert (
            sorted(found.tolist()) == (among & (data.edge_time <= time)).nonzero().view(-1).tolist()
        )


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("name", ["time", "edge_time"])
def test_times_are_fixed_with_the_topology(tmp_path, stored, name):
    data = star([1, 2, 3])
    data.time = torch.tensor([2, 1, 2, 3])
    if stored:
        Graph.from_pyg(data).save(tmp_path / "g", name)
        data = stoker.open(tmp_path / "g")
    times = torch.tensor([2]) if name == "edge_time" else None
    loader = NeighborLoader(data, [-1], [0], times, time_attr=name)
    loader.data[name].neg_()
    assert next(iter(loader)).e_id.tolist() == [0, 1]


def test_a_timed_batch_is_not_told_the_whole_graphs_degrees():
    class Own(stoker.NeighborSampler):
        pass

    data = timed_graph(0, typed=False)
    for options in {"time_attr": "time"}, {"neighbor_sampler": Own(data, [2], time_attr="time")}:
        batch = next(iter(NeighborLoader(data, [2], **options)))
        with pytest.raises(InputError, match="without time_attr"):
            stoker.loader.whole_graph_degrees(batch)


@pytest.mark.parametrize("options", [{}, {"device": "cuda"}, {"weight_attr": "w"}])
def test_a_damaged_order_is_reported(host_gpu, tmp_path, options):
    Graph.from_pyg(star([3, 1, 2], torch.ones(3))).save(tmp_path / "g")
    np.load(next(tmp_path.glob("g/*timeline_edge_ids.npy")), mmap_mode="r+")[:] = 2**31 - 1
    with pytest.raises(InputError, match="the graph is damaged"):
        draws(stoker.open(tmp_path / "g"), -1, 9, **options)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("names", KINDS)
def test_a_store_keeps_the_order_by_time(tmp_path, monkeypatch, typed, names):
    monkeypatch.setattr("stoker.store.timeline.CHUNK_BYTES", 64)
    graph = Graph.from_pyg(timed_graph(2, typed))
    graph.save(tmp_path / "g", time_attr=names)
    seeds = torch.arange(20)

    def loader(data):
        return NeighborLoader(
            data,
            [3, 2],
            ("item", seeds) if typed else seeds,
            seeds - 8,
            time_attr=names,
            batch_size=10,
            seed=0,
        )

    expected = list(loader(graph))

    def sort(csc, *_):
        assert not csc.num_edges, "a loader sorted a store's edges"
        return csc

    monkeypatch.setattr("stoker.sampling.edges.in_time_order", sort)
    stored = stoker.open(tmp_path / "g")
    assert_same_batches(loader(stored), expected)
    assert_same_batches(loader(pickle.loads(pickle.dumps(stored))), expected)


@pytest.mark.parametrize("change", ["replace", "write", "write unseen", "edges"])
def test_a_stored_order_is_not_used_for_other_times_or_edges(tmp_path, change):
    Graph.from_pyg(star([3, 1, 2])).save(tmp_path / "g")
    graph = stoker.open(tmp_path / "g")
    times = graph.edges.attributes["edge_time"]
    if change == "edges":
        graph.edges.neighbors = graph.edges.neighbors.flip(0)
    elif change == "replace":
        graph.edges.attributes["edge_time"] = times.flip(0)
    else:
        (times if change == "write" else times.numpy())[1] = 7
    batch = next(iter(NeighborLoader(graph, [-1], [0], torch.tensor([2]), time_attr="edge_time")))
    assert_keeps_time(batch, graph.to_pyg(), torch.tensor([2]), [-1], time_attr=["edge_time"])


def test_a_graph_knows_its_edges_times_where_nodes_are_as_many(tmp_path):
    graph = Graph.from_pyg(Data(edge_index=torch.tensor([[1, 2, 1], [0, 0, 2]]), num_nodes=3))
    graph.edges.attributes["time"] = torch.tensor([9, 1, 1])
    batch = next(iter(NeighborLoader(graph, [-1], [0], torch.tensor([5]), time_attr="time")))
    assert batch.n_id.tolist() == [0, 2] and batch.time.tolist() == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_time": torch.tensor([1])}, "input_time needs time_attr"),
        ({"time_window": 3}, "time_window needs time_attr"),
        ({"strict_time": True}, "strict_time needs time_attr"),
        ({"temporal_strategy": "last"}, "temporal_strategy needs time_attr"),
        ({"temporal_strategy": "first"}, "'uniform' or 'last'"),
        ({"time_attr": "when"}, "names 'when', but no nodes or edges"),
        ({"time_attr": "edge_time"}, "give them as input_time"),
        ({"time_attr": "time", "time_window": -1}, "time_window is -1"),
        ({"time_attr": "time", "time_window": 1.5}, "time_window is 1.5"),
        ({"time_attr": "time", "input_time": torch.tensor([1, 2])}, "each of the 1 input nodes"),
        ({"time_attr": "time", "input_time": torch.tensor([0.5])}, "times must be integers"),
        ({"time_attr": "x"}, "x has shape"),
        ({"time_attr": "short"}, "one time for each node or for each edge"),
        ({"time_attr": "gap"}, r"gap\[0\] is a missing time"),
        ({"time_attr": ["time", "y"]}, "both times of the same nodes"),
    ],
)
def test_bad_times_are_named(options, message):
    data = timed_graph(0, typed=False)
    data.short, data.gap = torch.arange(3), torch.full([40], -(2**63))
    with pytest.raises(InputError, match=message):
        NeighborLoader(data, [2], [0], **options)


def test_a_link_loader_needs_both_times_or_neither():
    data = timed_graph(0, typed=False)
    with pytest.raises(InputError, match="time_attr needs edge_label_time"):
        LinkNeighborLoader(data, [2], time_attr="time")
    with pytest.raises(InputError, match="edge_label_time needs time_attr"):
        LinkNeighborLoader(data, [2], edge_label_time=data.edge_time)
