"""Edges that outgrow `memory` are read from their files, and give the batches that memory does."""

import os
import pickle

import pytest
import torch
from torch_geometric.data import Data

import stoker
from oracles.batches import assert_same_batches, random_hetero_data
from stoker._native.engine.lists import is_resident
from stoker._native.engine.table import read_totals
from stoker.graph.lists import out_degrees
from stoker.runtime.tensors import as_byte_rows

NODES = 3000
# Node 7's list is longer than the engine holds at once, and 8's than it reads in one search.
HUBS = {7: 270_000, 8: 5000}
SEEDS = torch.tensor([7, 8, 0, 7, *range(100, 160), NODES - 1])
SEED_TIMES = torch.arange(len(SEEDS)) * 37 % 1100
SMALL = "200KiB"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    random = torch.Generator().manual_seed(0)
    hubs = [torch.full([degree], node) for node, degree in HUBS.items()]
    targets = torch.cat([torch.randint(1, NODES - 1, [40_000], generator=random), *hubs])
    count = len(targets)
    weights = torch.randint(1, 9, [count], generator=random).float()
    data = Data(
        x=torch.randn(NODES, 2, generator=random),
        edge_index=torch.stack([torch.randint(NODES, [count], generator=random), targets]),
        edge_time=torch.randint(1000, [count], generator=random),
        born=torch.randint(500, [NODES], generator=random),
        edge_weight=weights,
        gaps=weights * ((targets < 2000) | (weights > 3)),  # The first zero is in a late piece.
    )
    path = tmp_path_factory.mktemp("edges") / "graph.stoker"
    stoker.Graph.from_pyg(data).save(path)
    return path


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("stoker.graph.lists.PIECE_EDGES", 9001)


def cold(store):
    for path in store.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return stoker.open(store)


def loader_of(graph, memory, fanouts=(5, 3), **options):
    if "time_attr" in options:
        options["input_time"] = SEED_TIMES
    return stoker.NeighborLoader(
        graph, list(fanouts), SEEDS, batch_size=40, seed=1, memory=memory, threads=2, **options
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fanouts": [2000, 0]},
        {"fanouts": [-1]},
        {"replace": True, "disjoint": True},
        {"subgraph_type": "induced"},
        {"labor": True},
        {"weight_attr": "edge_weight"},
        {"weight_attr": "gaps", "replace": True},
        {"time_attr": "edge_time"},
        {"time_attr": "edge_time", "time_window": 600, "strict_time": True, "labor": True},
        {"time_attr": "edge_time", "weight_attr": "gaps"},
        {"time_attr": "born", "temporal_strategy": "last"},
    ],
    ids=str,
)
def test_batches_are_those_from_memory(store, options):
    graph = stoker.open(store)
    expected = list(loader_of(graph, None, **options))
    # With next to no lists cached, and with most of the short ones.
    for memory in ("25KiB", "1MiB"):
        loader = loader_of(stoker.open(store), memory, **options)
        assert_same_batches(loader, expected)
        assert "on disk" in loader.plan.split("; ")[1]


def test_typed_graphs_and_links_give_the_same_batches(tmp_path):
    stoker.Graph.from_pyg(random_hetero_data(0)).save(tmp_path / "typed")
    graph = stoker.open(tmp_path / "typed")
    name = next(iter(graph.edge_sets))
    pairs = graph.topology(name).edge_index()[:, ::3]
    offsets = sum(edges.offsets.nbytes for edges in graph.edge_sets.values())
    on_disk, in_memory = (
        stoker.LinkNeighborLoader(
            graph,
            [3, 2],
            (name, pairs),
            batch_size=16,
            neg_sampling="binary",
            strict_negatives=True,
            exclude_label_edges=True,
            seed=0,
            memory=memory,
        )
        for memory in (offsets + 500, None)
    )
    assert_same_batches(on_disk, in_memory)
    assert "on disk" in on_disk.plan


def test_nothing_brings_the_edges_into_the_page_cache(store):
    graph = cold(store)
    pages = as_byte_rows(graph.edges.neighbors).view(-1).split(4096)
    if any(map(is_resident, pages[32:])):
        pytest.skip("this file system keeps its files in memory")
    for batch in loader_of(graph, SMALL, labor=True):
        stoker.nn.GCN(2, 4, 2)(batch)  # Which counts the whole graph's degrees.
    list(loader_of(graph, SMALL, [3, -1], last_hop=stoker.LastHop(graph, "gcn", memory=SMALL)))
    out_degrees([graph.edges.neighbors], NODES)
    pairs = torch.stack([SEEDS, SEEDS.flip(0)])
    options = {"neg_sampling": "binary", "strict_negatives": True, "batch_size": 64}
    list(stoker.LinkNeighborLoader(graph, [2], pairs, memory=SMALL, **options))
    assert not any(map(is_resident, pages[32:]))  # Checking the header reads a little ahead.


@pytest.mark.parametrize(
    "options", [{}, {"time_attr": "edge_time"}, {"weight_attr": "edge_weight"}]
)
def test_a_draw_reads_little_of_a_hub(store, options):
    graph = stoker.open(store)
    times = {"input_time": torch.tensor([900])} if "time_attr" in options else {}
    loader = stoker.NeighborLoader(graph, [2], torch.tensor([7]), memory=SMALL, **options, **times)
    list(loader)
    before = read_totals()[1]
    list(loader)
    assert 0 < read_totals()[1] - before < HUBS[7]


def test_loaders_share_one_cache_and_it_spares_reads(store):
    graph = stoker.open(store)
    graph.edges.attributes.clear()
    seeds = torch.arange(100, 160)
    first, second = (
        stoker.NeighborLoader(graph, [3], seeds, batch_size=60, memory="60KiB", labor=True)
        for _ in range(2)
    )
    list(first)
    before = read_totals()[1]
    list(second)
    assert read_totals()[1] == before
    assert second.plan == first.plan


def test_choosing_a_cache_of_rows_reads_less_than_an_epoch(store):
    graph = stoker.open(store)
    graph.edges.attributes.clear()
    rows = stoker.Table(graph.nodes.attributes["x"], location="disk", cache="4KiB")
    graph.nodes.attributes["x"] = rows
    seeds = torch.arange(100, 1100)
    loader = stoker.NeighborLoader(graph, [3], seeds, batch_size=1, memory="60KiB", seed=0)
    before = read_totals()[0]
    batches = iter(loader)
    at_the_start = read_totals()[0] - before
    assert rows.cache is not None
    assert len(list(batches)) == len(seeds)
    assert at_the_start < (read_totals()[0] - before) / 4


def test_a_pickle_holds_no_edges(store):
    loader = loader_of(stoker.open(store), SMALL, weight_attr="gaps")
    pickled = pickle.dumps(loader)
    assert len(pickled) < 100_000
    assert_same_batches(pickle.loads(pickled), loader)


def test_a_bad_weight_is_named_by_its_place(store):
    graph = stoker.open(store)
    graph.edges.attributes["edge_weight"][-1] = -1
    with pytest.raises(stoker.InputError, match=r"edge_weight\[\d+:\]\[\d+\] is -1"):
        loader_of(graph, SMALL, weight_attr="edge_weight")


@pytest.mark.parametrize(("damage", "message"), [("cut", "neighbors"), ("fill", "damaged")])
def test_a_file_that_fails_is_an_exception(store, tmp_path, damage, message):
    stoker.open(store).save(tmp_path / "copy", time_attr=[])
    loader = loader_of(stoker.open(tmp_path / "copy"), "25KiB")
    list(loader)
    (path,) = (tmp_path / "copy").glob("*neighbors*")
    path.chmod(0o644)
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.truncate(4096)
        file.seek(4096)
        file.write(b"\x7f" * (size - 4096) * (damage == "fill"))
    with pytest.raises(stoker.InputError, match=message):
        list(loader)
