"""Chooses each node's part: contract, split the smallest level, and refine on the way back."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stoker.partitioning import metis
from stoker.partitioning.contraction import undirected
from stoker.partitioning.job import Job
from stoker.partitioning.levels import Level, coarsen
from stoker.partitioning.lists import Lists, blocks
from stoker.partitioning.loads import Loads
from stoker.partitioning.refinement import HUB, Goal, refine

_METIS_NODES = 1 << 14  # It then takes about a second, during which it does not hear Ctrl-C.
_LEAST_NODES_PER_PART = 8  # For METIS, which fails on fewer.
# The smallest level is split several times, which costs little beside a pass over a large graph.
_LEAST_TRIES, _MOST_TRIES, _EDGES_PER_TRY = 2, 8, 1 << 21


def choose_owners(lists: Lists, loads: Loads, parts: int, job: Job) -> NDArray[np.uint8]:
    if parts == 1:
        return np.zeros(lists.num_nodes, np.uint8)
    with job.files.more() as scratch:
        return _multilevel(lists, loads, Goal(parts, loads.slack), replace(job, files=scratch))


def _multilevel(lists: Lists, loads: Loads, goal: Goal, job: Job) -> NDArray[np.uint8]:
    both_ways = undirected(lists, job)
    level = coarsen(Level(both_ways, loads, both_ways.num_edges), _METIS_NODES, job)
    count = min(_MOST_TRIES, _LEAST_TRIES + lists.num_edges // _EDGES_PER_TRY)
    tries = (refine(level, _split(level, goal, job), goal, job) for _ in range(count))
    best = min(tries, key=lambda each: (each.excess, each.cut))
    while level.finer:
        level, coarser = level.finer
        owners = np.empty(level.lists.num_nodes, np.uint8)
        for block in blocks(len(owners)):
            owners[block] = best.owners[coarser.read(block.start, block.stop)]
        best = refine(level, owners, goal, job, best.price)
    return best.owners


def _split(level: Level, goal: Goal, job: Job) -> NDArray[np.uint8]:
    """A partition of the smallest level, which is even only in the sum of its loads."""
    loads = level.loads(0, level.lists.num_nodes)
    if level.lists.num_edges and len(loads) >= _LEAST_NODES_PER_PART * goal.parts:
        sizes = np.minimum(loads, HUB).sum(axis=1)
        owners = metis.split(level.lists, sizes, goal.parts, job.seed())
    else:
        owners = (job.random.permutation(len(loads)) % goal.parts).astype(np.uint8)
    _spread_hubs(loads[:, 0], owners, goal)
    return owners


def _spread_hubs(edges: NDArray[np.float32], owners: NDArray[np.uint8], goal: Goal) -> None:
    """Largest first, a hub that its part has no room for goes to the part with the most."""
    hubs, filled = np.flatnonzero(edges > HUB), np.zeros(goal.parts)
    for hub in hubs[np.argsort(-edges[hubs], kind="stable")]:
        if filled[owners[hub]] + edges[hub] > 1 + goal.slack[0]:
            owners[hub] = filled.argmin()
        filled[owners[hub]] += edges[hub]
