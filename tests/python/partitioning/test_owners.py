"""The owners that `stoker partition` chooses, judged from the edges by NumPy."""

import numpy as np
import pytest

from oracles import partitions as graphs
from stoker.partitioning import lists as streaming
from stoker.partitioning import owners as choosing
from stoker.partitioning.contraction import contract, undirected
from stoker.partitioning.levels import Level, coarsen
from stoker.partitioning.loads import Loads, training_nodes
from stoker.partitioning.owners import choose_owners


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Small graphs then have several windows and several levels."""
    monkeypatch.setattr(streaming, "WINDOW_NODES", 1500)
    monkeypatch.setattr(streaming, "WINDOW_EDGES", 30_000)
    monkeypatch.setattr(choosing, "_METIS_NODES", 400)


def owners_of(graph, folder, parts, **job):
    with graphs.opened(graph, folder, **job) as (store, lists, job):
        loads = Loads(store, lists, training_nodes(store, lists), parts)
        return choose_owners(lists, loads, parts, job)


@pytest.mark.parametrize("parts", [2, 3, 8])
@pytest.mark.parametrize("shape", graphs.SHAPES)
def test_every_load_is_within_a_few_percent_of_even(shape, parts, tmp_path):
    graph = graphs.SHAPES[shape](np.random.default_rng(parts))
    owners = owners_of(graph, tmp_path, parts)
    assert graph.shares(owners, parts).max() < 1.06
    assert graph.shares(owners, parts).min() > 0.94


@pytest.mark.parametrize("directed", [False, True])
def test_planted_classes_are_found(directed, tmp_path):
    graph, classes = graphs.planted(np.random.default_rng(0), directed=directed)
    assert graph.cut(owners_of(graph, tmp_path, 4)) < 1.05 * graph.cut(classes % 4)


def test_nodes_that_only_send_edges_join_their_targets(tmp_path):
    random = np.random.default_rng(0)
    users, items = random.integers(4000, size=20_000), random.integers(100, size=20_000)
    graph = graphs.Edges(4800, users, 4000 + 8 * items + users % 8)
    assert graph.cut(owners_of(graph, tmp_path, 4)) < 0.01


def test_a_grid_is_cut_nearly_as_by_straight_lines(tmp_path):
    graph = graphs.grid(np.random.default_rng(0))
    rows, columns = np.divmod(np.arange(graph.count), 80)
    assert graph.cut(owners_of(graph, tmp_path, 4)) < 1.6 * graph.cut(
        rows // 40 * 2 + columns // 40
    )


@pytest.mark.parametrize("hubs", [[0.7, 0.7, 0.7], [1.1], [0.6] * 4, [1.0, 0.5, 0.5]])
def test_hubs_are_kept_apart_and_no_load_passes_the_limit(hubs, tmp_path):
    graph = graphs.with_hubs(np.random.default_rng(0), np.array(hubs) / 4)
    assert graph.shares(owners_of(graph, tmp_path, 4), 4).max() <= 1.3


def test_a_hub_that_overfills_its_part_leaves_the_others_even(tmp_path):
    graph = graphs.with_hubs(np.random.default_rng(0), np.array([0.6]))
    edges, *others = graph.shares(owners_of(graph, tmp_path, 4), 4)
    assert edges.max() < 1.05 * 0.6 * 4
    assert np.ptp(np.sort(edges)[:3]) < 0.05
    assert np.max(others) <= 1.3


@pytest.mark.parametrize(("trained", "parts"), [(4, 4), (5, 4), (21, 7)])
def test_a_few_training_nodes_are_dealt_evenly(trained, parts, tmp_path):
    graph = graphs.grid(np.random.default_rng(0))
    graph.training[:] = np.arange(graph.count) < trained
    counts = np.bincount(owners_of(graph, tmp_path, parts)[:trained], minlength=parts)
    assert np.ptp(counts) <= (trained % parts > 0)


def test_only_the_seed_decides_the_owners(tmp_path):
    graph = graphs.SHAPES["directed"](np.random.default_rng(0))
    first = owners_of(graph, tmp_path, 4, threads=1)
    assert np.array_equal(first, owners_of(graph, tmp_path, 4, threads=5, buffer=40_000))
    assert not np.array_equal(first, owners_of(graph, tmp_path, 4, seed=1))


@pytest.mark.parametrize("shape", ["directed", "typed", "planted"])
def test_contraction_sums_the_edges_between_clusters(shape, tmp_path):
    random = np.random.default_rng(0)
    graph = graphs.SHAPES[shape](random)
    clusters = random.integers(50, size=graph.count, dtype=np.int32)
    expected = np.zeros((50, 50))
    np.add.at(expected, (clusters[graph.targets], clusters[graph.sources]), 1)
    np.fill_diagonal(expected, 0)
    with graphs.opened(graph, tmp_path, buffer=100_000) as (_, lists, job):
        both_ways = undirected(lists, job)
        assert (both_ways is lists) == (shape == "planted")
        expected += 0 if both_ways is lists else expected.T.copy()
        exact = contract(both_ways, clusters, 50, 1, job)
        assert np.array_equal(graphs.dense(exact), expected)
        for finer, groups in ((both_ways, clusters), (exact, None)):
            sample = graphs.dense(contract(finer, groups, 50, 5, job))
            assert np.array_equal(sample, sample.T)
            assert 5 * sample.sum() == pytest.approx(expected.sum(), rel=0.05)


@pytest.mark.parametrize("shape", ["star", "edgeless", "power-law"])
def test_any_graph_shrinks_and_keeps_its_loads(shape, tmp_path):
    random, leaves = np.random.default_rng(0), np.arange(1, 70_000)
    star = graphs.Edges(70_000, leaves, 0 * leaves)
    graph = star if shape == "star" else graphs.SHAPES[shape](random)
    with graphs.opened(graph, tmp_path) as (store, lists, job):
        loads = Loads(store, lists, training_nodes(store, lists), 2)
        level = coarsen(Level(undirected(lists, job), loads, lists.num_edges), 100, job)
        assert 12 < level.lists.num_nodes <= 100  # A cluster holds 4%, and the hub half.
        coarse = level.loads(0, level.lists.num_nodes)
        assert coarse.sum(axis=0) == pytest.approx(loads(0, graph.count).sum(axis=0), rel=1e-3)
        assert coarse[:, 1].max() < 0.3
