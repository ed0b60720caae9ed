"""Chooses each node's part: contract, split the smallest level, and refine on the way back."""

from collections.abc import Iterator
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
_TRIES = 2


def choose_owners(lists: Lists, loads: Loads, parts: int, job: Job) -> NDArray[np.uint8]:
    if parts == 1:
        return np.zeros(lists.num_nodes, np.uint8)
    with job.files.more() as scratch:
        return _multilevel(lists, loads, Goal(parts, loads.slack), replace(job, files=scratch))


def _multilevel(lists: Lists, loads: Loads, goal: Goal, job: Job) -> NDArray[np.uint8]:
    both_ways = undirected(lists, job)
    level = coarsen(Level(both_ways, loads, both_ways.num_edges), _METIS_NODES, job)
    tries = [(refine(level, owners, goal, job), owners) for owners in _starts(level, goal, job)]
    _, owners = min(tries, key=lambda each: each[0])
    while level.finer:
        level, coarser = level.finer
        finer = np.empty(level.lists.num_nodes, np.uint8)
        for block in blocks(len(finer)):
            finer[block] = owners[coarser.read(block.start, block.stop)]
        owners = finer
        refine(level, owners, goal, job)
    return owners


def _starts(level: Level, goal: Goal, job: Job) -> Iterator[NDArray[np.uint8]]:
    """Partitions of the smallest level, which are even only in the sum of the loads."""
    loads = level.loads(0, level.lists.num_nodes)
    sizes = np.minimum(loads, HUB).sum(axis=1)
    for _ in range(_TRIES):
        if level.lists.num_edges and len(sizes) >= _LEAST_NODES_PER_PART * goal.parts:
            pieces = metis.split(level.lists, sizes, goal.parts, job.seed())
        else:
            pieces = job.random.permutation(len(sizes)) % goal.parts
        owners = pieces.astype(np.uint8)
        _spread_hubs(loads[:, 0], owners, goal)
        yield owners


def _spread_hubs(edges: NDArray[np.float32], owners: NDArray[np.uint8], goal: Goal) -> None:
    """Largest first, a hub that its part has no room for goes to the part with the most."""
    hubs, filled = np.flatnonzero(edges > HUB), np.zeros(goal.parts)
    for hub in hubs[np.argsort(-edges[hubs], kind="stable")]:
        if filled[owners[hub]] + edges[hub] > 1 + goal.slack[0]:
            owners[hub] = filled.argmin()
        filled[owners[hub]] += edges[hub]
