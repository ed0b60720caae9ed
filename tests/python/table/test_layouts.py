"""Tables that span real processes."""

import itertools
import time
from pathlib import Path

import pytest
import torch

from oracles.host_gpu import HostGpu
from oracles.ranks import on_ranks, start_ranks
from stoker import InputError, Table
from stoker.runtime.ranks import job_ranks
from stoker.table.deal import Deal

LAYOUTS = ("continuous", "chunked", "distributed")


def check_layouts(rank, size, machines):
    if machines:
        job_ranks().machines = machines
        job_ranks().local = next(ranks for ranks in machines if rank in ranks)
    torch.manual_seed(0)
    contents = [torch.randn(301, 7), torch.randint(99, (2, 1)), torch.randn(40)]
    places = [("host", "cpu"), ("host", HostGpu()), ("device", HostGpu())]
    for rows, layout, (location, device) in itertools.product(contents, LAYOUTS, places):
        count = len(rows)
        weights = torch.arange(count).flip(0)
        table = Table(
            rows, location, layout, cache=200, device=device, block_rows=4, weights=weights
        )
        table.fill_cache(weights)
        ids = torch.randint(count, (size, 50))[rank][: 50 * (rank != 1)]  # Rank 1 asks for nothing.
        assert torch.equal(table.gather(ids), rows[ids])

        written = torch.randint(count, (size, 9))
        new = torch.randint(99, (size, 9, *rows.shape[1:])).to(rows.dtype)
        table.scatter(written[rank], new[rank])
        expected = rows.clone()
        for row, values in zip(written.flatten(), new.flatten(0, 1), strict=True):
            expected[row] = values
        assert torch.equal(table.gather(torch.arange(count)), expected)

    for layout in LAYOUTS:
        narrow = Table(contents[0], layout=layout, dtype="float16")
        assert torch.equal(narrow.gather(torch.arange(301)), contents[0].half().float())

    for layout in (*LAYOUTS, "replicated"):
        table, ids = (
            Table(torch.zeros(50, 2), layout=layout, block_rows=2),
            torch.randint(50, (size, 30)),
        )
        share = table.share
        positions, values = share.collect(ids[rank], torch.full((30, 2), rank + 1.0))
        share.rows.index_add_(0, positions, values)
        share.publish()
        expected = sum((r + 1) * ids[r].bincount(minlength=50) for r in range(size)).float()
        assert torch.equal(table.gather(torch.arange(50))[:, 1], expected)
        assert torch.equal(share.rows[:, 0], expected[share.ids])


@pytest.mark.parametrize(("size", "machines"), [(2, None), (3, [[0, 2], [1]])])
def test_every_layout_gathers_scatters_and_updates(size, machines):
    on_ranks(size, check_layouts, machines)


def check_refusals(rank, size):
    with pytest.raises(InputError, match="every rank must make the same table"):
        Table(torch.ones(5 + rank))
    gpu = HostGpu()
    gpu.peer_access = rank == 0
    with pytest.raises(InputError, match=r"rank 1: no peer access.*\"distributed\""):
        Table(torch.ones(5), "device", "chunked", device=gpu)
    table = Table(torch.ones(5), layout="distributed")
    with pytest.raises(RuntimeError, match=f"rank {1 - rank} is doing something else"):
        table.gather([0]) if rank else table.scatter([0], torch.ones(1))


def test_mistakes_raise_on_every_rank():
    on_ranks(2, check_refusals)


def shared_bytes():
    line = next(x for x in Path("/proc/meminfo").read_text().splitlines() if x.startswith("Shmem:"))
    return int(line.split()[1]) * 1024


def hold_tables(rank, size, folder):
    tables = [
        Table(torch.ones(1, 1024).expand(2**15, 1024), layout=layout) for layout in LAYOUTS[:2]
    ]
    Path(folder, str(rank)).touch()
    time.sleep(120)
    return len(tables)


def test_killed_ranks_leave_no_shared_memory(tmp_path):
    names = set(Path("/dev/shm").iterdir())
    started = start_ranks(2, hold_tables, tmp_path / "rendezvous", tmp_path)
    while not all((tmp_path / str(rank)).exists() for rank in range(2)):
        assert all(process.is_alive() for process, _ in started)
        time.sleep(0.02)
    held = shared_bytes()
    for process, _ in started:
        process.kill()
        process.join()
    # Two tables of 128 MiB, and one copy of each for both ranks.
    assert held - shared_bytes() == pytest.approx(256 << 20, rel=0.3)
    assert not any("stoker" in path.name for path in set(Path("/dev/shm").iterdir()) - names)


@pytest.mark.parametrize("players", [2, 3, 8])
def test_rows_ordered_by_degree_are_dealt_evenly(players):
    degrees = torch.randn(100_001, generator=torch.Generator().manual_seed(0)).exp().mul(20).long()
    degrees = degrees.sort(descending=True).values
    deal = Deal.in_blocks(len(degrees), players, 16, degrees)
    hands = [deal.ids_of(player) for player in range(players)]
    assert torch.equal(torch.cat(hands).sort().values, torch.arange(len(degrees)))
    for player, ids in enumerate(hands):
        owners, positions = deal.find(ids)
        assert (owners == player).all() and torch.equal(positions, torch.arange(len(ids)))
        assert degrees[ids].sum().item() == pytest.approx(degrees.sum().item() / players, rel=0.04)
        assert abs(len(ids) - len(degrees) / players) <= 16
