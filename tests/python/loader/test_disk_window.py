"""Rows on disk are read for a window of batches, which nothing but the speed may show."""

import pickle
import time
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from torch_geometric.data import Data

import stoker
from stoker._native.engine.table import read_totals
from stoker.runtime.errors import InputError
from stoker.sampling.backends import cpu
from stoker.store.ordered import write_order

NODES, WIDTH = 40_000, 64
X = torch.arange(NODES * WIDTH, dtype=torch.float32).view(NODES, WIDTH)
EDGES = torch.randint(NODES, (2, 4 * NODES), generator=torch.Generator().manual_seed(0))
EDGE_ATTR = torch.arange(8.0 * NODES).view(-1, 2)


@pytest.fixture(autouse=True)
def no_other_pass():
    """One that an earlier test has left to the garbage collector would take its share."""
    cpu._windowed.clear()


def loader_of(x=None, batches=100, **options):
    x = stoker.Table(X, "disk") if x is None else x
    data = Data(x=x, edge_index=EDGES, num_nodes=NODES)
    seeds = torch.arange(50 * batches)
    options = {"batch_size": 50, "threads": 2, "seed": 0, "device": "cpu"} | options
    return stoker.NeighborLoader(data, [4, 4], seeds, **options)


@pytest.mark.parametrize("stored", [{}, {"dtype": "int8", "cache": "200KiB"}])
@pytest.mark.parametrize("options", [{}, {"prefetch": 9, "disjoint": True}, {"memory": "2MiB"}])
def test_batches_are_those_from_memory(stored, options):
    decoded = stoker.Table(X, dtype=stored.get("dtype"), device="cpu").gather(torch.arange(NODES))
    loader = loader_of(stoker.Table(X, "disk", **stored), 40, **options)
    loader.data.edge_attr = stoker.Table(EDGE_ATTR, "disk")
    for batch, expected in zip(loader, loader_of(decoded, 40, **options), strict=True):
        assert torch.equal(batch.n_id, expected.n_id) and torch.equal(batch.x, expected.x)
        assert torch.equal(batch.edge_attr, EDGE_ATTR[expected.e_id])


def bytes_read(loader):
    before = read_totals()[1]
    for _ in loader:
        pass
    return read_totals()[1] - before


def test_a_window_shares_its_reads_as_far_as_memory_allows():
    alone, tight, free = (
        bytes_read(loader_of(**options)) for options in ({"prefetch": 1}, {"memory": "2MiB"}, {})
    )
    assert 4 * free < alone and free < tight < alone


def foreseen(batches):
    return batches._samples._foreseen


def widened(loader):
    """A pass, and how many batches its window has come to hold."""
    batches = iter(loader)
    assert all(torch.equal(batch.x, X[batch.n_id]) for batch in islice(batches, 10))
    return batches, foreseen(batches)


def test_passes_that_run_at_once_share_the_memory():
    training, alone = widened(loader_of(memory="6MiB"))
    validation, beside = widened(loader_of(memory="6MiB", batches=40))
    assert training._samples._pipeline is None and 4 < beside <= alone // 2 + 2
    expected = islice(loader_of(X), 10, None)
    for batch, other in zip(training, expected, strict=True):
        assert torch.equal(batch.x, other.x) and foreseen(training) <= alone // 2 + 2
    assert len(list(islice(validation, 30))) == 30
    assert widened(loader_of(memory="6MiB"))[1] >= alone - 1  # Though `validation` lives on.


def test_a_window_leaves_room_for_a_users_cache():
    table = stoker.Table(X, "disk", cache="3MiB")
    assert widened(loader_of(table, memory="3MiB"))[1] == 1
    assert widened(loader_of(table, memory="6MiB"))[1] > 4


def test_torchs_samplers_get_a_window():
    sampler = torch.utils.data.DistributedSampler(range(5000), num_replicas=2, rank=0)
    assert widened(loader_of(sampler=sampler))[1] > 20


@pytest.fixture
def ordered(tmp_path):
    """A store that has every hundredth row first."""
    path = tmp_path / "g"
    stoker.Graph.from_pyg(Data(x=X, edge_index=EDGES)).save(path)
    order = np.argsort(np.arange(NODES) % 100, kind="stable")
    write_order(path, lambda store: {"node": order})
    return path


def test_a_stores_ordered_copy_is_what_is_read(ordered):
    table = stoker.Table(stoker.open(ordered).nodes.attributes["x"], "disk", cache="100KiB")
    before = read_totals()[0]
    assert torch.equal(table.gather(torch.arange(0, NODES, 100)), X[::100])
    assert read_totals()[0] - before == 1
    assert all(torch.equal(batch.x, X[batch.n_id]) for batch in loader_of(table, 20))
    assert torch.equal(pickle.loads(pickle.dumps(table)).gather([7, 100]), X[[7, 100]])
    table.scatter([7], X[:1])
    assert torch.equal(table.gather([7, 8, 100]), X[[0, 8, 100]])


def test_a_damaged_order_is_refused(ordered):
    np.load(next(ordered.glob("*positions.npy")), mmap_mode="r+")[3] = NODES
    table = stoker.Table(stoker.open(ordered).nodes.attributes["x"], "disk")
    with pytest.raises(InputError, match="order of a table's rows is damaged: it puts row 3 at"):
        next(iter(loader_of(table)))


def test_the_first_batch_reads_for_no_other():
    loader = loader_of(batch_size=1)
    before = read_totals()[0]
    batches = iter(loader)
    time.sleep(0.05)
    assert read_totals()[0] - before <= 2 * 21  # Two are under way, of at most 21 rows.
    assert len(next(batches).n_id) > 1


@pytest.mark.parametrize("prefetch", [None, 1, 12])
def test_a_users_sampler_runs_no_further_ahead_than_prefetch(prefetch):
    drawn = []

    def order():
        for first in range(40):
            drawn.append(first)
            yield [first]

    loader = loader_of(batch_size=1, batch_sampler=order(), prefetch=prefetch)
    ahead = [len(drawn) - taken for taken, _ in enumerate(loader, 1)]
    assert max(ahead) == (prefetch or 4)


def test_a_scatter_reaches_the_batches_that_were_only_foreseen():
    table = stoker.Table(X, "disk")
    batches = iter(loader_of(table))
    assert all(torch.equal(batch.x, X[batch.n_id]) for batch in islice(batches, 20))
    table.scatter(torch.arange(NODES), -X)
    assert [torch.equal(batch.x, -X[batch.n_id]) for batch in batches] == [True] * 80


def test_a_pass_goes_on_after_a_pickle_and_leaves_no_thread_when_dropped():
    def threads():
        return psutil.Process().num_threads()

    loader = loader_of()
    loader.data.y = torch.arange(NODES)
    expected = [batch.n_id for batch in islice(loader, 30)]
    loader.set_epoch(0)
    batches = iter(loader)
    for number, (ids, batch) in enumerate(zip(expected, batches, strict=False)):
        assert torch.equal(batch.x, X[ids])
        if number == 12:
            pickle.dumps(stoker.Table.over(loader.data.y))
    during = threads()
    del batches
    assert threads() <= during - 3  # The workers and the reader.
