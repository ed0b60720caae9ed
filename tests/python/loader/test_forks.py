"""A forked child inherits no OpenMP threads, and must not wait for its parent's."""

import multiprocessing
import subprocess
import sys

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from stoker import Graph, LinkNeighborLoader, NeighborLoader
from stoker.runtime import forking

NODES = 40_000  # Torch goes parallel past 32,768 elements.


def first_batches(inherited):
    ring = torch.stack([torch.arange(NODES), torch.arange(NODES).roll(1)])
    data = Data(x=torch.ones(NODES, 2), edge_index=ring, edge_weight=torch.ones(NODES))
    typed = HeteroData(a={"x": data.x}, a__to__a={"edge_index": ring})
    options = {"batch_size": NODES - 1, "shuffle": True, "seed": 0, "threads": 1}
    loaders = [
        inherited,
        NeighborLoader(data, [1], torch.arange(NODES) > 0, weight_attr="edge_weight", **options),
        NeighborLoader(Graph.from_pyg(data), [1], subgraph_type="bidirectional", **options),
        LinkNeighborLoader(data, [1], neg_sampling="binary", disjoint=True, **options),
        LinkNeighborLoader(typed, [1], ("a", "a"), neg_sampling="triplet", **options),
    ]
    inherited.set_epoch(0)
    return [int(next(iter(each)).node_stores[0].n_id.cumsum(0).sum()) for each in loaders]


@pytest.mark.parametrize(("can_pause", "threads"), [(True, 2), (False, 1)])
def test_a_forked_child_loads_many_inputs(can_pause, threads, monkeypatch, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(2)
    if not can_pause:
        monkeypatch.setattr(forking, "_pause", lambda: None)
    elif not forking._pause():
        pytest.skip("this torch's OpenMP cannot pause")
    inherited = NeighborLoader(Data(num_nodes=NODES), [1], batch_size=9, shuffle=True, seed=0)
    expected = first_batches(inherited)
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    child = fork.Process(
        target=lambda: results.put((first_batches(inherited), torch.get_num_threads()))
    )
    child.start()
    request.addfinalizer(child.kill)
    assert results.get(timeout=60) == (expected, threads)
    assert torch.get_num_threads() == 2


LATE_IMPORT = """
import os, signal, torch

def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(work())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def count():
    return int(torch.ones(100_000).sum() != 100_000)

def worker():
    import stoker
    return in_a_child(count)

torch.set_num_threads(2)
print(count(), in_a_child(worker))
"""


def test_a_child_that_is_first_to_import_stoker_can_fork_again():
    ran = subprocess.run([sys.executable, "-c", LATE_IMPORT], capture_output=True, check=True)
    assert ran.stdout.split() == [b"0", b"0"]
