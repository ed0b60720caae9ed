"""Order, data sets that change, and the life of a pass."""

import copy
import multiprocessing
import pickle
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data
from torch_geometric.data import Data, Dataset
from torch_geometric.loader import DataLoader as PygLoader
from torch_geometric.loader import DynamicBatchSampler, ImbalancedSampler

from oracles.small_graphs import InMemory, assert_loads_as_pyg, assert_same, molecules
from stoker import DataLoader, InputError
from stoker.runtime.stages import observers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _always_ahead(monkeypatch):
    """Batches as small as these are otherwise collated when they are asked for."""
    monkeypatch.setattr("stoker.collating.passes._CHECK_BYTES", 0)


def threads():
    names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    return sum(name.strip() == "stoker-tasks" for name in names)


def soon(holds):
    """A thread names itself some time after it starts, and is listed for a while after it ends."""
    return any(holds() or time.sleep(0.01) for _ in range(1000))


def jitter(graph):
    graph.x = graph.x + torch.rand(())
    return graph


@pytest.mark.parametrize("batch_size", [128, 129, 300])
def test_a_batch_may_have_hundreds_of_graphs(batch_size):
    assert_loads_as_pyg(molecules(300), batch_size, shuffle=True)


class Lazy(data.Sampler):
    def __iter__(self):
        return (int(torch.randint(22, ())) for _ in range(22))


ORDERS = {
    "shuffled": lambda g: {"shuffle": True},
    "generator": lambda g: {"shuffle": True, "generator": g},
    "drop_last": lambda g: {"shuffle": True, "generator": g, "drop_last": True},
    "replacement": lambda g: {"sampler": data.RandomSampler(range(22), True, 70, g)},
    "repeated": lambda g: {"sampler": data.RandomSampler(range(22), False, 50, g)},
    "subset": lambda g: {"sampler": data.SubsetRandomSampler(torch.arange(3, 20), g)},
    "weighted": lambda g: {"sampler": ImbalancedSampler(torch.arange(22) // 15)},
    "ranks": lambda g: {"sampler": data.DistributedSampler(range(22), 2, 1)},
    "lazy": lambda g: {"sampler": Lazy()},
    "batches": lambda g: {"batch_size": 1, "batch_sampler": [[3, -1], np.arange(4), [5], [5, 5]]},
    "workers": lambda g: {"shuffle": True, "generator": g, "num_workers": 1},
    "persistent": lambda g: {"sampler": Lazy(), "num_workers": 1, "persistent_workers": True},
}


@pytest.mark.parametrize("name", ORDERS)
def test_a_training_loop_sees_pygs_order_and_random_numbers(name):
    seen = []
    for kind in (DataLoader, PygLoader):
        torch.manual_seed(1)
        options = {"batch_size": 4} | ORDERS[name](torch.Generator().manual_seed(2))
        loader, steps = kind(InMemory(molecules(22)), **options), []
        for most in (None, 1, 4, None):
            batches = iter(loader)
            steps.append(torch.rand(()))
            steps += [(batch, torch.rand(())) for batch in islice(batches, most)]
        seen.append(steps)
    assert_same(*seen)


def test_views_of_a_data_set_are_read_in_place():
    def whole():
        return InMemory(molecules(20))

    for dataset in (
        whole()[5:17],
        whole().shuffle()[:0.5],
        whole()[torch.arange(20) % 3 > 0],
        data.random_split(whole()[2:], [0.6, 0.4])[0],
        data.Subset(data.Subset(whole(), torch.arange(4, 20)), np.array([9, 0, -1, 3, 3])),
        data.Subset(molecules(20), [4, 2, 9]),
        tuple(molecules(5)),
        InMemory(molecules(1)),
    ):
        assert assert_loads_as_pyg(dataset, shuffle=True).why_not_packed == ""
    dataset = whole()
    list(DataLoader(dataset, 4))
    assert dataset._data_list is None


def test_graphs_that_the_data_set_has_kept_are_the_ones_read():
    dataset = InMemory(molecules(20))
    assert dataset[3].y == 3 and dataset[9].y == 9 and dataset[17].y == 17
    dataset._data_list[9].y = torch.tensor([-9])
    dataset._data_list[17].x = dataset._data_list[17].x.double()
    assert next(islice(DataLoader(dataset, 4), 2, None)).y.tolist() == [8, -9, 10, 11]
    assert_loads_as_pyg(dataset)
    assert_loads_as_pyg(dataset)  # Now it has kept them all.


class OwnGet(InMemory):
    def get(self, idx):
        return jitter(super().get(idx))


class OwnItems(list):
    def __getitem__(self, at):
        return jitter(copy.copy(super().__getitem__(at)))


class OnDemand(Dataset):
    def len(self):
        return 9

    def get(self, idx):
        return Data(x=torch.rand(idx + 1, 2))


class Stream(data.IterableDataset):
    def __iter__(self):
        return map(jitter, molecules(9))


FETCHED = {
    "the data set has a transform": lambda: data.Subset(InMemory(molecules(9), jitter), range(7)),
    "OwnGet has its own get": lambda: OwnGet(molecules(9)),
    "OwnItems has its own __getitem__": lambda: OwnItems(molecules(9)),
    "OnDemand gives its graphs on demand": OnDemand,
    "the data set is a stream": Stream,
}


@pytest.mark.parametrize("why", FETCHED)
def test_graphs_that_are_made_on_demand_are_made_in_every_pass(why):
    loader = assert_loads_as_pyg(FETCHED[why]())
    state = torch.get_rng_state()
    assert loader.why_not_packed == why
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(next(iter(loader)).x, next(iter(loader)).x)


def test_workers_run_only_where_there_is_python_to_run(host_gpu):
    assert_loads_as_pyg(OnDemand(), num_workers=1, shuffle=True, ours={"device": "cuda"})
    batches = iter(DataLoader(molecules(9), num_workers=2))
    assert next(batches) and not multiprocessing.active_children()


def test_other_arguments_of_torchs():
    graphs = molecules(12)[1:]
    assert_loads_as_pyg(
        graphs, 1, batch_sampler=DynamicBatchSampler(graphs, 12, shuffle=True, num_steps=3)
    )
    assert_loads_as_pyg([graphs[:3], graphs[3:]], None)
    loader = DataLoader(graphs, batch_sampler=[iter([1, 2])])
    assert next(iter(loader)).y.tolist() == [2, 3]
    loader = DataLoader(graphs, 4)
    assert len(loader) == len(iter(loader)) == 3
    loader.collate_fn = len
    assert list(loader) == [4, 4, 3]
    assert list(DataLoader([], 4, num_workers=1)) == []
    for wrong in ({"threads": 0}, {"device": "gpu"}):
        with pytest.raises(InputError, match=next(iter(wrong))):
            DataLoader(graphs, **wrong)


def set_all(graphs, key, make):
    for graph in graphs:
        graph[key] = make(graph)


LIST_CHANGES = {
    "written": lambda graphs: [graph.x.add_(1) for graph in graphs],
    "replaced": lambda graphs: set_all(graphs, "y", lambda graph: graph.y * 2),
    "added": lambda graphs: set_all(graphs, "extra", lambda graph: 1),
    "removed": lambda graphs: [graph.pop("edge_attr") for graph in graphs],
    "new memory": lambda graphs: [setattr(graph.y, "data", graph.y + 1) for graph in graphs],
    "reshaped": lambda graphs: [graph.y.unsqueeze_(0) for graph in graphs],
    "reordered": list.reverse,
}
PACKED_CHANGES = {
    "written": lambda dataset: dataset._data.x.add_(1),
    "written through a graph": lambda dataset: dataset[13].y.add_(100),
    "replaced": lambda dataset: setattr(dataset._data, "y", dataset._data.y * 2),
    "removed": lambda dataset: dataset._data.pop("edge_attr"),
    "transformed": lambda dataset: setattr(dataset, "transform", jitter),
    "reordered": lambda dataset: setattr(dataset, "_indices", range(23, -1, -1)),
    "packed again": lambda dataset: dataset.__init__(molecules(24, seed=5)),
}


@pytest.mark.parametrize(
    ("holder", "change"),
    [pytest.param(list, change, id=f"list {name}") for name, change in LIST_CHANGES.items()]
    + [pytest.param(InMemory, change, id=name) for name, change in PACKED_CHANGES.items()],
)
def test_a_change_shows_in_the_very_next_batch(holder, change):
    seen = []
    for kind in (DataLoader, PygLoader):
        torch.manual_seed(0)
        batches = iter(kind(dataset := holder(molecules(24)), 4))
        seen.append([next(batches), next(batches)])
        assert kind is PygLoader or threads() > 0
        if holder is InMemory:
            dataset._data_list = None  # PyG would go on giving the graphs that it has kept.
        change(dataset)
        seen[-1] += batches
    assert_same(*seen)


@pytest.mark.parametrize("holder", [list, InMemory])
def test_a_write_that_torch_does_not_count_shows_in_the_next_pass(holder):
    loader = DataLoader(dataset := holder(molecules(24)), 4)
    list(loader)
    dataset[13].y.numpy()[0] = -1
    assert torch.cat([batch.y for batch in loader])[12:15].tolist() == [12, -1, 14]


def test_a_list_may_grow():
    loader = DataLoader(graphs := molecules(3), 4, shuffle=True)
    list(loader)
    graphs += molecules(4)
    assert sum(map(len, loader)) == 7


def test_an_error_comes_at_its_own_batch_and_the_pass_goes_on():
    order = [[0], [1], [2], [99], [4], [5]]
    batches = iter(DataLoader(InMemory(molecules(9)), batch_sampler=order))
    assert [batch.y.item() for batch in islice(batches, 3)] == [0, 1, 2]
    with pytest.raises(IndexError):
        next(batches)
    assert [batch.y.item() for batch in batches] == [4, 5]


def test_offsets_past_the_packed_tensor_are_not_followed():
    dataset = InMemory(molecules(9))
    dataset._data.x = dataset._data.x[:5].clone()
    with pytest.raises(RuntimeError, match=r"exceeds dimension size|out of range"):
        list(DataLoader(dataset, 4))


def test_threads_stop_with_their_pass():
    loader = DataLoader(InMemory(molecules(40)), 2, threads=2)
    abandoned, finished = iter(loader), iter(loader)
    next(abandoned)
    assert soon(lambda: 1 <= threads() <= 2)
    del abandoned
    assert len(list(finished)) == 20
    assert soon(lambda: threads() == 0)


def test_a_forked_child_can_finish_its_parents_pass():
    loader = DataLoader(InMemory(molecules(40)), 4)
    batches = iter(loader)
    next(batches)

    def finish():
        assert torch.cat([batch.y for batch in batches]).tolist() == list(range(4, 40))
        assert len(list(loader)) == 10

    child = multiprocessing.get_context("fork").Process(target=finish)
    child.start()
    child.join()
    assert child.exitcode == 0
    finish()


def test_a_loader_can_be_copied_during_a_pass():
    loader = DataLoader(InMemory(molecules(12)), 4, follow_batch=["x"])
    next(batches := iter(loader))
    for twin in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        assert_same(list(twin), list(loader))
    assert len(list(batches)) == 2


def test_a_batch_made_ahead_under_inference_mode_is_not_given_to_training():
    batches = iter(DataLoader(InMemory(molecules(24)), 4))
    with torch.inference_mode():
        next(batches)
    assert not next(batches).x.is_inference()


def test_observers_learn_what_a_batch_cost(host_gpu):
    costs = []
    observers.append(costs.append)
    try:
        list(DataLoader(InMemory(molecules(16)), 4))
        list(DataLoader(InMemory(molecules(4), jitter), 4, device="cuda"))
    finally:
        observers.remove(costs.append)
    stages = [list(cost.stages) for cost in costs]
    assert stages == [["collate"]] * 4 + [["dataset", "collate", "copy"]]
    assert all(cost.stages["collate"].nbytes > 0 and cost.waited > 0 for cost in costs)
