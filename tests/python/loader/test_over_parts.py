"""Loaders over parts, whose oracle is the same loader on the whole store."""

import copy
import itertools
import os
import random
import re
import signal
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch_geometric.sampler import NegativeSampling

import stoker
from oracles.batches import assert_same_batches, random_data, random_hetero_data
from oracles.parts import scatter_parts
from oracles.ranks import on_ranks, start_ranks
from oracles.times import with_times
from stoker import InputError, LinkNeighborLoader, NeighborLoader
from stoker._native.engine import core, exchange
from stoker._native.engine.loader import batch_key
from stoker.runtime import stages
from stoker.runtime.lanes import PeerError
from stoker.sampling.graph import sampler_of
from stoker.sampling.layout import layout_of, whole_graph_degrees, whole_graph_weights
from stoker.sampling.options import Options, Resources
from stoker.sampling.sample import Request

BUYS = "user", "buys", "item"


def weighted(data, seed):
    generator = torch.Generator().manual_seed(seed)
    for store in data.edge_stores:
        weights = torch.rand(store.num_edges, generator=generator)
        store.edge_weight = weights * (weights > 0.1)
    return with_times(data, seed)


def write_graphs(folder, size):
    plain, typed = weighted(random_data(size), size), weighted(random_hetero_data(size), size)
    plain.codes = torch.randint(200, (200, 11), dtype=torch.uint8)
    plain.double = torch.randn(200, 2, 2, dtype=torch.float64)
    plain.narrow = stoker.Table(torch.randn(200, 9), dtype="int8")
    typed["item"].x = stoker.Table(torch.randn(50, 7), dtype="float16")
    typed["item"].num_nodes = 50
    scatter_parts(stoker.Graph.from_pyg(typed), folder / "typed", size, size)
    return scatter_parts(stoker.Graph.from_pyg(plain), folder / "plain", size, size)


def opened(folder, rank):
    return stoker.open(folder / "whole"), stoker.open(folder / str(rank))


def some_options(choose):
    options = {
        "num_neighbors": choose.choices([-1, 0, 1, 2, 3, 12], k=choose.randint(1, 3)),
        "subgraph_type": choose.choice(["directional"] * 2 + ["induced", "bidirectional"]),
        "disjoint": choose.random() < 0.3,
        "batch_size": choose.choice([1, 7, 7, 30]),
        "prefetch": choose.choice([None, 1]),
    }
    options |= choose.choice(
        [{}, {"labor": True}, {"replace": True}, {"weight_attr": "edge_weight"}]
    )
    if choose.random() < 0.35:
        options |= {
            "time_attr": choose.choice(["time", ["time", "edge_time"]]),
            "temporal_strategy": choose.choice(["uniform", "last"]),
            "time_window": choose.choice([None, 9]),
            "strict_time": choose.random() < 0.5,
        }
    return options


def some_inputs(choose, typed, timed):
    """A loader's class, and the arguments that give it 23 inputs."""
    generator = torch.Generator().manual_seed(choose.randrange(99))
    ends = torch.randint(30, (2, 23), generator=generator)
    if choose.random() < 0.5:
        return NeighborLoader, {"input_nodes": ("item", ends[0]) if typed else ends[0]}
    negatives = choose.choice(
        [None, NegativeSampling("binary", 1.5), NegativeSampling("triplet", 2)]
    )
    return LinkNeighborLoader, {
        "edge_label_index": (BUYS, ends) if typed else ends,
        "edge_label_time": ends[0] - 12 if timed else None,
        "neg_sampling": negatives,
        "strict_negatives": negatives is not None and choose.random() < 0.7,
        "exclude_label_edges": choose.random() < 0.5,
    }


def assert_same_layouts(ours, theirs):
    for one, other in zip(layout_of(ours), layout_of(theirs), strict=True):
        if isinstance(other, torch.Tensor):
            assert torch.equal(one, other)
        elif isinstance(other, tuple | None):
            assert one == other
    if layout_of(theirs).degrees:
        for measure in (whole_graph_degrees, whole_graph_weights):
            assert all(map(torch.equal, measure(ours), measure(theirs)))


def check_batches(rank, size, folder):
    graphs = [opened(folder / name, rank) for name in ("plain", "typed")]
    for case in range(28 // size):
        choose, typed = random.Random(100 * size + case), case % 2
        options = some_options(choose)
        kind, inputs = some_inputs(choose, typed, "time_attr" in options)
        options |= inputs | {"shuffle": True, "seed": case, "distributed": True, "by_owner": False}
        theirs, ours = (list(itertools.islice(kind(g, **options), 3)) for g in graphs[typed])
        assert_same_batches(ours, theirs)
        for pair in zip(ours, theirs, strict=True) if not typed else ():
            assert_same_layouts(*pair)


def check_dealing(rank, size, folder, owners):
    whole, part = opened(folder / "plain", rank)
    options = {"batch_size": 9, "shuffle": True, "seed": 4}
    loader = NeighborLoader(part, [3, 2], distributed=True, gather=False, **options)
    steps = NeighborLoader(whole, [3, 2], **options | {"batch_size": 9 * size})
    oracle, owners = sampler_of(whole, Options([3, 2])), torch.from_numpy(owners)
    for index, (batch, step) in enumerate(zip(loader, steps, strict=True)):
        seeds, all_seeds = batch.n_id[: batch.batch_size], step.n_id[: step.batch_size]
        expected = oracle.around(seeds, key=batch_key(4, 0, index * size + rank))
        for key in ("n_id", "e_id", "edge_index", "x", "edge_attr"):
            assert torch.equal(batch[key], expected[key])
        at_home = min(len(seeds), (owners[all_seeds] == rank).sum())
        assert (owners[seeds] == rank).sum() == at_home
        everyones = [None] * size
        dist.all_gather_object(everyones, seeds.tolist())
        assert sorted(itertools.chain(*everyones)) == sorted(all_seeds.tolist())
        assert max(map(len, everyones)) - min(map(len, everyones)) <= 1


def check_without_a_pass(rank, size, folder):
    whole, part = opened(folder / "plain", rank)
    seeds = torch.arange(5 * rank)  # None on rank 0.
    ours, theirs = (
        sampler_of(graph, Options([4, -1]), Resources(distributed=True)).around(seeds, key=rank)
        for graph in (part, whole)
    )
    assert_same_batches([ours], [theirs])
    options = {"num_neighbors": [3], "distributed": True, "seed": 0, "by_owner": False}
    loader, oracle = (NeighborLoader(graph, batch_size=40, **options) for graph in (part, whole))
    assert_same_batches([loader([rank, 7])], [oracle([rank, 7])])
    assert_same_batches(copy.deepcopy(loader), oracle)
    ids = torch.tensor([3, 199, 3, 0])[rank:]
    for key, table in loader.tables().items():
        assert torch.equal(table.gather(ids), oracle.tables()[key].gather(ids)), key
    options["transform_sampler_output"] = lambda output: output
    assert_same_batches(*(NeighborLoader(g, batch_size=40, **options) for g in (part, whole)))


def check_bytes(rank, size, folder, owners):
    """Over all ranks, each byte is counted by its sender and by its receiver."""
    _, part = opened(folder / "plain", rank)
    narrow = part.nodes.attributes["narrow"]
    part.nodes.attributes, part.edges.attributes = {"narrow": narrow}, {}
    costs = []
    stages.observers.append(costs.append)
    batch = next(iter(NeighborLoader(part, [2], batch_size=20, distributed=True, by_owner=False)))
    stages.observers.clear()
    lists, seeds = part.edges.neighbors, batch.n_id[: batch.batch_size]
    away = lists.offsets.diff()[seeds] != lists.whole_offsets.diff()[seeds]
    hops = 12 * away.sum() + 8 * away[batch.edge_index[1]].sum() + 24 * (size - 1)
    rows = (4 + 16) * (narrow.positions(batch.n_id) < 0).sum() + 8 * (size - 1)
    counted = [costs[0].stages[name].nbytes for name in ("hops", "exchange")]
    totals = torch.tensor([counted, [2 * hops, 2 * rows]])
    dist.all_reduce(totals)
    assert totals[0].tolist() == totals[1].tolist()


def check_everything(rank, size, folder, owners):
    check_batches(rank, size, folder)
    check_dealing(rank, size, folder, owners)
    check_without_a_pass(rank, size, folder)
    check_bytes(rank, size, folder, owners)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_batches_are_those_of_the_whole_graph(tmp_path, size):
    (owners,) = write_graphs(tmp_path, size).values()
    on_ranks(size, check_everything, tmp_path, owners)


def loaders_of(graphs, **options):
    options = {"batch_size": 4, "seed": 1, "distributed": True, "by_owner": False} | options
    return [NeighborLoader(graph, [3, 3], shuffle=True, **options) for graph in graphs]


def check_many_passes(graphs):
    """Passes that interleave, and that the ranks drop at different moments."""
    training, validation = loaders_of(graphs), loaders_of(graphs, seed=2, batch_size=45)
    kept = []
    for taken in (0, 1, 3):
        passes = [iter(loader) for loader in training]
        kept += passes * dist.get_rank()
        for _ in range(taken):
            assert_same_batches(*([next(each)] for each in passes))
            assert_same_batches(*validation)


def check_memory(graphs):
    """Batches go round the lanes, but those that are made one at a time share their memory."""
    (loader,) = loaders_of(graphs[1:], prefetch=1)
    with mock.patch.object(exchange, "parted_plan", wraps=exchange.parted_plan) as planned:
        assert len(list(loader)) > 3
    assert planned.call_count == 1


def check_errors(rank, graphs):
    (loader,), (oracle,) = loaders_of(graphs[1:]), loaders_of(graphs[:1])
    with pytest.raises((InputError, PeerError), match="rank 1 failed: " * (rank != 1) + ".*5000"):
        sampler_of(graphs[1], Options([2]), Resources(distributed=True)).sample(
            Request([torch.tensor([5000 if rank == 1 else 0])], 0)
        )
    make, calls = loader._seeds.request, itertools.count()
    if rank == 0:
        loader._seeds.request = lambda *given: 1 / 0 if next(calls) == 2 else make(*given)
    batches = iter(loader)
    assert_same_batches(itertools.islice(batches, 2), itertools.islice(oracle, 2))
    with pytest.raises(PeerError if rank else ZeroDivisionError, match="division by zero"):
        next(batches)
    assert_same_batches(loader, oracle)  # The ranks are still in step.

    # Negatives that one rank cannot draw fail in a job of their own, and then in their batch's.
    links = LinkNeighborLoader(
        graphs[1],
        [2],
        torch.arange(12).view(2, 6),
        neg_sampling="binary",
        strict_negatives=True,
        distributed=True,
    )
    if rank == 2:
        links._seeds._negatives._draw = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError if rank == 2 else PeerError, match="division by zero"):
        next(iter(links))

    with pytest.raises(InputError, match=r"same num_neighbors, but by rank .*\[\[1\]\]"):
        NeighborLoader(graphs[1], [rank], distributed=True)
    with pytest.raises(InputError, match="distributed=True"):
        NeighborLoader(graphs[1], [2])
    with pytest.raises(InputError, match="distributed=True"):
        loader.node_sampler.sample_from_nodes(loader.input_data[[0]])
    with pytest.raises(InputError, match="last_hop needs the whole graph"):
        NeighborLoader(graphs[1], [2, -1], distributed=True, last_hop=stoker.LastHop(graphs[0]))
    with pytest.raises(InputError, match="give edge_label_index"):
        LinkNeighborLoader(graphs[1], [2], distributed=True)


def check_damage(rank, folder):
    """Rank 2 says that rank 0 owns everything, and asks it for what it lacks."""
    _, part = opened(folder, rank)
    if rank == 2:
        part.edges.neighbors.owners.zero_()
    with pytest.raises(InputError, match="disagree on who owns the nodes"):
        iter(*loaders_of([part]))
    del part.edges.attributes["edge_weight"]
    with pytest.raises(PeerError if rank else InputError, match="part 0 lacks node"):
        list(*loaders_of([part]))


def check_upsets(rank, size, folder):
    core.usable_cores = lambda: 3  # Several lanes, on any machine.
    graphs = opened(folder / "plain", rank)
    check_many_passes(graphs)
    check_memory(graphs)
    check_errors(rank, graphs)
    check_damage(rank, folder / "plain")
    (loader,) = loaders_of(graphs[1:])
    with pytest.raises(PeerError) as raised:
        for _ in range(2):
            list(itertools.islice(loader, 2 if rank == 1 else 9))
    with pytest.raises(PeerError):
        iter(loader)
    return str(raised.value)


def test_no_upset_hangs_or_gives_another_batch(tmp_path):
    write_graphs(tmp_path, 3)
    messages = on_ranks(3, check_upsets, tmp_path)
    assert any("take the same number of batches" in message for message in messages)


def lose_a_rank(rank, size, folder):
    (loader,) = loaders_of([stoker.open(folder / "plain" / str(rank))])
    with pytest.raises(PeerError, match="lost another rank"):
        for index, _ in enumerate(loader):
            if (rank, index) == (2, 1):
                os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_rank_ends_the_others_passes(tmp_path):
    write_graphs(tmp_path, 3)
    started = start_ranks(3, lose_a_rank, tmp_path / "rendezvous", tmp_path)
    try:
        assert [pipe.poll(30) and pipe.recv() for _, pipe in started[:2]] == [(True, None)] * 2
    finally:
        for process, _ in started:
            process.kill()


def check_from_disk(rank, size, folder):
    whole, part = opened(folder, rank)
    (oracle,), (loader,) = loaders_of([whole]), loaders_of([part], memory="3MiB" if rank else None)
    assert_same_batches(itertools.islice(loader, 5), itertools.islice(oracle, 5))
    return loader.plan


def test_held_lists_and_rows_may_be_on_disk_and_cached_on_one_rank_only(tmp_path):
    graph = stoker.Graph.from_pyg(random_data(0, nodes=2000, edges=1_500_000, width=1000))
    scatter_parts(graph, tmp_path, 2)
    in_memory, on_disk = on_ranks(2, check_from_disk, tmp_path)
    assert "on disk" not in in_memory
    assert re.search(r"edges \([^;]* on disk", on_disk), on_disk
    assert re.search(r"x, [^;]* on disk, \d+% cached", on_disk), on_disk
