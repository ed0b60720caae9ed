"""Estimates of visits against a loader's own batches, and the choice of replicas against a sort."""

import numpy as np
import pytest
import torch

import stoker
from oracles import partitions as graphs
from stoker.partitioning import visits as estimating
from stoker.partitioning.replicas import most_visited
from stoker.partitioning.visits import expected_visits


@pytest.mark.parametrize(
    ("shape", "fanout", "draws"),
    [("power-law", [5, 3], None), ("directed", [-1, 4, 2], None), ("power-law", [5, 3], 30_000)],
)
def test_the_estimates_are_how_often_batches_read_each_node(
    shape, fanout, draws, tmp_path, monkeypatch
):
    monkeypatch.setattr(estimating, "_LEAST_DRAWS", estimating._LEAST_DRAWS if not draws else 1)
    graph = graphs.SHAPES[shape](np.random.default_rng(0))
    with graphs.opened(graph, tmp_path) as (store, lists, job):
        visits = expected_visits(lists, graph.training, job, fanout, 20, draws)
    loader = stoker.NeighborLoader(
        stoker.open(store.path),
        fanout,
        input_nodes=torch.tensor(graph.training),
        batch_size=20,
        shuffle=True,
        drop_last=True,
        seed=0,
        device="cpu",
    )
    rows, expanded = np.zeros((2, graph.count))
    batches = [batch for _ in range(10) for batch in loader]
    for batch in batches:
        rows[batch.n_id] += 1 / len(batches)
        expanded[batch.n_id[: sum(batch.num_sampled_nodes[:-1])]] += 1 / len(batches)
    for estimate, counted in ((visits.rows, rows), (visits.lists, expanded)):
        assert estimate.sum() == pytest.approx(counted.sum(), rel=0.1)
        assert np.corrcoef(estimate, counted)[0, 1] > 0.9


@pytest.mark.parametrize("room", [0, 50, 3000, 10**6])
@pytest.mark.parametrize("ties", [False, True])
def test_the_most_visits_for_their_size_fill_the_room(room, ties):
    random = np.random.default_rng(0)
    visits = (random.random(2000) < 0.9) * (1 if ties else random.random(2000) ** 4)
    sizes = np.full(2000, 10) if ties else random.integers(30, size=2000)
    wanted, spans = random.random(2000) < 0.7, [slice(0, 100), slice(100, 2000)]
    chosen = most_visited(visits.astype(np.float32), sizes.__getitem__, wanted, room, spans)

    useful = np.flatnonzero(wanted & (sizes > 0) & (visits > 0))
    order = useful[np.argsort(-visits[useful] / sizes[useful])]
    best = order[np.cumsum(sizes[order]) <= room]
    assert set(np.flatnonzero(chosen)) <= set(useful)
    assert sizes[chosen].sum() <= room
    assert visits[chosen].sum() >= 0.99 * visits[best].sum()
