"""`distributed=True`, in real processes."""

from pathlib import Path

import pytest
import torch

import stoker
from oracles.batches import assert_same_batches, random_data
from oracles.host_gpu import HostGpu
from oracles.ranks import on_ranks
from stoker import InputError, NeighborLoader, Table
from stoker.runtime import stages
from stoker.runtime.ranks import job_ranks


def seeds_by_step(rank, size):
    torch.manual_seed(rank)
    data, passes = random_data(0, 4097, 30_000), []
    for count, seed, shares in ((4097, None, None), (3, rank, None), (4097, 5, [3, 1, 2, 2])):
        options = {"batch_size": 1024, "shuffle": True, "seed": seed, "distributed": True}
        loader = NeighborLoader(data, [-1], torch.arange(count), **options)
        if shares:
            loader.set_shares(shares)
        steps = [(b.input_id.tolist(), b.global_batch_size, b.num_edges) for b in loader]
        assert len(steps) == len(loader)
        passes.append(steps)
    return passes


def test_ranks_take_equal_steps_and_each_seed_once():
    uneven, tiny, weighted = zip(*on_ranks(4, seeds_by_step), strict=True)
    for ranks, count, sizes in (
        (uneven, 4097, [4096, 1]),
        (tiny, 3, [3]),
        (weighted, 4097, [4096, 1]),
    ):
        assert sorted(s for steps in ranks for seeds, _, _ in steps for s in seeds) == list(
            range(count)
        )
        assert all([size for _, size, _ in steps] == sizes for steps in ranks)
    assert [len(steps[0][0]) for steps in uneven] == [1024] * 4
    edges = [steps[0][2] for steps in uneven]
    assert max(edges) <= 1.02 * min(edges)
    assert [len(steps[0][0]) for steps in weighted] == [1536, 512, 1024, 1024]

    alone = NeighborLoader(random_data(0, 4097), [], batch_size=4096, shuffle=True, seed=5)
    assert {s for steps in weighted for s in steps[0][0]} == set(
        next(iter(alone)).input_id.tolist()
    )


def check_placements(rank, size, store):
    gpu = HostGpu()

    def loader_of(data, **options):
        return NeighborLoader(
            data,
            [3, 2],
            torch.arange(131),
            batch_size=13,
            shuffle=True,
            seed=1,
            distributed=True,
            **options,
        )

    data = stoker.open(store).to_pyg()
    expected = list(loader_of(data))
    assert expected[-1].batch_size + expected[-1].global_batch_size in (
        1,
        2,
    )  # One rank's is empty.
    for layout in ("continuous", "chunked", "distributed"):
        for options in ({}, {"prefetch": 1}, {"device": gpu}):
            loader = loader_of(stoker.open(store), **options)
            loader.data.x = Table(
                data.x, layout=layout, cache="100KiB", device=options.get("device")
            )
            assert_same_batches(loader, expected)

    for peer_access, gpu_memory, plan in (
        (True, "4MiB", "edges, x, y (2.11 MiB) on the GPU"),
        (True, "1.5MiB", "x (2 MiB) on the GPU, chunked"),
        (False, "1.5MiB", "x (2 MiB) on the GPU, distributed, 20% cached"),
        (False, 0, "edges, x, y (2.11 MiB) in pinned memory"),
    ):
        gpu = HostGpu()
        gpu.peer_access = peer_access
        loader = loader_of(stoker.open(store), device=gpu, gpu_memory=gpu_memory)
        assert loader.plan.endswith(plan), loader.plan
        assert_same_batches(loader, expected)

    job_ranks().machines, job_ranks().local = [[0], [1]], [rank]
    loader, heard = loader_of(stoker.open(store), memory="1.5MiB"), []
    assert "x (2 MiB) in memory, distributed" in loader.plan
    stages.observers.append(heard.append)
    assert_same_batches(loader, expected)
    assert heard[0].stages["exchange"].nbytes > 0


def test_batches_are_the_same_in_every_layout_and_plan(tmp_path):
    data = random_data(0, 2048, 20_000, 256)
    del data.edge_attr
    stoker.Graph.from_pyg(data).save(tmp_path / "graph")
    on_ranks(2, check_placements, tmp_path / "graph")


def check_stopping_early(rank, size):
    data = random_data(0)
    loader = NeighborLoader(data, [2], batch_size=10, distributed=True)
    address = loader._graph.source.topology["node", "to", "node"].neighbors.data_ptr()
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        assert "memfd:stoker" in line or not begin <= address < end

    for _ in zip(range(1 + 3 * rank), loader, strict=False):
        pass
    assert len(list(loader)) == 10

    loader.data.x = Table(data.x, layout="distributed")
    next(iter(loader))  # If all stop at the same step, nothing is amiss.
    assert len(list(loader)) == 10
    with pytest.raises(RuntimeError, match="take the same batches from each pass"):
        for _ in zip(range(1 + 3 * rank), loader, strict=False):
            pass
        iter(loader)

    with pytest.raises(InputError, match="must be given all the inputs"):
        iter(NeighborLoader(data, [2], torch.arange(5 + rank), distributed=True))


def test_a_rank_that_stops_early_never_causes_a_wrong_batch():
    on_ranks(2, check_stopping_early)


def test_without_a_process_group_it_is_a_job_of_one(monkeypatch):
    [batch] = NeighborLoader(random_data(0), [2], batch_size=500, distributed=True)
    assert batch.batch_size == batch.global_batch_size == 200
    with pytest.raises(InputError, match="leave the sampler out"):
        NeighborLoader(random_data(0), [2], sampler=[1], distributed=True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="init_process_group"):
        NeighborLoader(random_data(0), [2], distributed=True)


LINK_OPTIONS = [
    {"neg_sampling": "triplet"},
    {"neg_sampling": {"mode": "triplet", "amount": 2}, "disjoint": True},
    {"neg_sampling": {"mode": "binary", "amount": 1.5}, "strict_negatives": True},
    {"neg_sampling": "triplet", "shared_negatives": 7},
]


def pairs_by_step(rank, size):
    """For each kind of loader and step: its inputs, their negatives, and its sampled edges."""
    data, found = random_data(0, 50, 241), []
    for options in LINK_OPTIONS:
        options = options | {"batch_size": 60 // size, "shuffle": True, "seed": 0}
        for batch in stoker.LinkNeighborLoader(
            data, [-1, -1], exclude_label_edges=True, distributed=True, **options
        ):
            if "shared_negatives" in options:
                negatives = batch.dst_neg_index[:, None]
            elif "src_index" in batch:
                negatives = torch.column_stack([batch.src_index, batch.dst_neg_index])
            else:
                negatives = batch.edge_label_index.T[batch.edge_label == 0]
            found.append([x.tolist() for x in (batch.input_id, batch.n_id[negatives], batch.e_id)])
    return found


def test_ranks_share_a_steps_negatives_and_hide_each_others_edges():
    pairs = [frozenset(pair) for pair in random_data(0, 50, 241).edge_index.T.tolist()]
    steps = zip(pairs_by_step(0, 1), *on_ranks(3, pairs_by_step), strict=True)
    for number, (alone, *ranks) in enumerate(steps):
        inputs, negatives, edges = ([x for each in ranks for x in each[k]] for k in range(3))
        assert sorted(inputs) == sorted(alone[0])
        if number < 15:
            assert sorted(negatives) == sorted(alone[1])
        else:
            assert negatives == alone[1] * 3 and len(alone[1]) == min(7, len(inputs))
        assert set(edges) == set(alone[2])
        assert not {pairs[edge] for edge in edges} & {pairs[edge] for edge in inputs}


@pytest.mark.parametrize("options", [{"disjoint": True}, {"neg_sampling": "binary"}, {}])
def test_only_a_count_of_triplets_negatives_can_be_shared(options):
    options = {"neg_sampling": "triplet", "shared_negatives": 4 * bool(options)} | options
    with pytest.raises(InputError, match="shared_negatives is"):
        stoker.LinkNeighborLoader(random_data(0), [2], **options)
