"""Batches are the same wherever the graph is kept and whichever sampler runs."""

import re
import threading
import time
import weakref
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

import stoker
from oracles.batches import assert_same_batches, random_data, random_hetero_data
from stoker import InputError, NeighborLoader, Table

OPTIONS = {"batch_size": 64, "shuffle": True, "seed": 2}


@settings(max_examples=40)
@given(
    st.integers(0, 99),
    st.lists(st.sampled_from([-1, 0, 1, 4, 20]), max_size=3),
    st.fixed_dictionaries(
        {
            "replace": st.booleans(),
            "disjoint": st.booleans(),
            "subgraph_type": st.sampled_from(["directional", "induced"]),
            "weight_attr": st.sampled_from([None, "edge_weight"]),
        }
    ),
    st.booleans(),
)
def test_the_gpu_sampler_gives_the_cpus_batches(host_gpu, seed, fanouts, options, heterogeneous):
    data = random_hetero_data(seed) if heterogeneous else random_data(seed, 60, 500)
    for store in data.edge_stores:
        store.edge_weight = store.edge_attr[:, 0].relu()
    seeds = torch.tensor([0, 5, 0, 29, 1, 2, 17])
    arguments = data, fanouts, ("user", seeds) if heterogeneous else seeds
    on_gpu = NeighborLoader(*arguments, batch_size=3, seed=seed, device="cuda", **options)
    assert on_gpu.backend == "cuda"
    assert_same_batches(on_gpu, NeighborLoader(*arguments, batch_size=3, seed=seed, **options))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Its edges take 95 KiB, and its x 2 MiB."""
    data = random_data(0, 2048, 20_000, 256)
    del data.edge_attr
    path = tmp_path_factory.mktemp("placement") / "graph"
    stoker.Graph.from_pyg(data).save(path)
    return path


def loader_of(data, **options):
    return NeighborLoader(data, [3, 2], torch.arange(256), **OPTIONS, **options)


@pytest.mark.parametrize(
    ("options", "backend", "plan"),
    [
        ({}, "cpu", "edges, x, y (2.11 MiB) in memory"),
        ({"memory": "1MiB"}, "cpu", "x (2 MiB) on disk, 21% cached"),
        ({"memory": 96_392}, "cpu", "x (2 MiB) on disk"),
        ({"device": "cuda"}, "cuda", "edges, x, y (2.11 MiB) on the GPU"),
        (
            {"device": "cuda", "gpu_memory": "1MiB"},
            "cuda",
            "x (2 MiB) in pinned memory, 45% cached",
        ),
        ({"device": "cuda", "gpu_memory": 0}, "cuda", "edges, x, y (2.11 MiB) in pinned memory"),
        ({"device": "cuda", "gpu_memory": 0, "memory": "1MiB"}, "cpu", "on disk, 21% cached"),
    ],
)
def test_budgets_decide_the_plan_but_not_the_batches(store, host_gpu, options, backend, plan):
    loader = loader_of(stoker.open(store), **options)
    assert loader.backend == backend and loader.plan.endswith(plan)
    assert_same_batches(loader, loader_of(stoker.open(store).to_pyg()))


@pytest.mark.parametrize(("memory", "singly"), [("8MiB", True), ("1GiB", False)])
def test_edges_are_not_read_ahead_where_memory_is_short(tmp_path, memory, singly):
    edges = torch.randint(20_000, (2, 1_200_000), generator=torch.Generator().manual_seed(0))
    stoker.Graph.from_pyg(Data(x=torch.ones(20_000, 100), edge_index=edges)).save(tmp_path / "g")
    graph = stoker.open(tmp_path / "g")
    stoker.NeighborLoader(graph, [2], memory=memory)([0])
    for thread in threading.enumerate():
        if thread.name == "stoker-paging":
            thread.join()
    mapping = rf"{re.escape(str(tmp_path))}\S*-neighbors.npy\n.*?VmFlags:(.*?)\n"
    flags = re.findall(mapping, Path("/proc/self/smaps").read_text(), re.DOTALL)
    assert ("rr" in flags[-1].split()) == singly  # An earlier mapping is of the header.


def test_the_default_budget_leaves_room_for_the_model(store, host_gpu):
    host_gpu.free = int(2.5 * 2**20)
    assert "in pinned memory" in loader_of(stoker.open(store), device="cuda").plan


def test_when_nothing_fits_the_message_gives_the_sizes_and_the_flag(store):
    with pytest.raises(InputError, match=r"offsets.* need 16 KiB.* budget is 10 KiB.*--memory"):
        iter(loader_of(stoker.open(store), memory="10KiB"))


def test_rows_changed_in_memory_are_not_read_from_the_store(store):
    graph = stoker.open(store)
    graph.nodes.attributes["x"][:] = 7
    assert (loader_of(graph, memory="1MiB")([0]).x == 7).all()


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize("cache", [None, 100, "4KiB", "1GiB"])
@pytest.mark.parametrize("location", ["device", "host", "disk"])
def test_any_attribute_may_be_a_table(host_gpu, location, cache, device):
    data, tabled = random_data(0, 256), random_data(0, 256)
    for key in ("x", "y", "edge_attr"):
        tabled[key] = Table(data[key], location, cache=cache, device="cuda")
    loader = loader_of(tabled, device=device)
    assert_same_batches(loader, loader_of(data))
    assert (tabled.x.cache is not None) == (cache is not None and location != "device")
    assert loader.backend == ("cuda" if device and location != "disk" else "cpu")


def test_the_cache_holds_the_rows_that_are_visited_most():
    data = random_data(0, 2048, 20_000)
    data.x = Table(data.x, "disk", cache=204 * 20)
    loader = loader_of(data)
    visits = torch.cat([batch.n_id for _ in range(10) for batch in loader]).bincount(minlength=2048)
    assert visits[data.x.cache.ids].sum() >= 0.9 * visits.topk(204).values.sum()


def test_loaders_share_the_gpus_copy_of_a_tensor(host_gpu):
    data = random_data(0, 256)
    first, second = (loader_of(data, device="cuda", gather=False) for _ in range(2))
    assert first([0]).x_table is second([0]).x_table


def test_without_pinning_the_cpu_samples(host_gpu):
    host_gpu.can_pin = False
    loader = loader_of(random_data(0, 256), device="cuda", gpu_memory=0)
    assert loader.backend == "cpu"
    assert_same_batches(loader, loader_of(random_data(0, 256)))


def test_without_kernels_it_warns_and_still_delivers(host_gpu):
    host_gpu.why_no_kernels = "the driver is too old"
    loader = loader_of(random_data(0, 256), device="cuda")
    with pytest.warns(UserWarning, match="samples on the CPU: the driver is too old"):
        assert loader.backend == "cpu"
    assert_same_batches(loader, loader_of(random_data(0, 256)))


def test_a_gpu_that_gives_a_wrong_trial_batch_is_not_used(host_gpu):
    host_gpu.upload = lambda tensor: tensor.flip(0) if len(tensor) == 48 else tensor
    loader = loader_of(random_data(0, 256), device="cuda")
    with pytest.warns(UserWarning, match="a trial batch differed"):
        assert loader.backend == "cpu"
    assert_same_batches(loader, loader_of(random_data(0, 256)))


def test_a_write_that_torch_does_not_count_still_reaches_the_copies(store, host_gpu):
    data = random_data(0, 256)
    loader = loader_of(data, device="cuda")
    loader([0])
    data.x.data /= 2
    assert torch.equal(loader([5]).x[0], data.x[5])

    graph = stoker.open(store)
    graph.nodes.attributes["x"].numpy()[9] = 7
    for location in ("host", "disk"):
        assert (Table(graph.nodes.attributes["x"], location).gather([9]) == 7).all()


def test_a_dropped_loader_frees_its_copies_at_once(host_gpu):
    loader = loader_of(random_data(0, 256), device="cuda", gather=False)
    copy = weakref.ref(loader([0]).x_table)
    del loader
    assert copy() is None


def test_a_loader_without_gpu_memory_does_not_inherit_a_cache(store, host_gpu):
    graph = stoker.open(store)
    first, second = (loader_of(graph, device="cuda", gpu_memory=size) for size in ("1MiB", 0))
    assert "cached" in first.plan and "cached" not in second.plan


def test_a_pass_may_leave_inference_mode(host_gpu):
    with torch.inference_mode():
        batches = iter(loader_of(random_data(0, 256), device="cuda"))
    assert len(list(batches)) == 4


@pytest.mark.parametrize("part", [lambda g: g.nodes.attributes["x"], lambda g: g.edges.neighbors])
def test_a_part_of_the_graph_that_moves_during_a_pass_is_an_error(part):
    graph = stoker.Graph.from_pyg(random_data(0, 256))
    batches = iter(NeighborLoader(graph, [2], batch_size=256))
    while not batches._samples._pipeline.ready():
        time.sleep(0.001)
    part(graph).share_memory_()
    with pytest.raises(InputError, match="moved during a pass"):
        next(batches)
