"""Ever smaller graphs, each of which has a node for each cluster of the one before."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.partitioning.clustering import cluster
from stoker.partitioning.contraction import contract
from stoker.partitioning.files import DiskArray
from stoker.partitioning.job import Job
from stoker.partitioning.lists import Lists

_CAPACITY = 1 << 24  # Of a cluster, in the integers that sizes are rounded to.
_GROWTH = 64  # A cluster holds at most this many average nodes.
# A level keeps a sample of its edges' weight: about this much a node, but at least that much.
_WEIGHT_PER_NODE, _LEAST_WEIGHT = 64, 1 << 20


@dataclass(frozen=True)
class Level:
    """An undirected graph."""

    lists: Lists
    loads: Callable[[int, int], NDArray[np.float32]]
    """Of the nodes from one to another: [nodes, kinds]."""
    weight: float
    """About the sum of the edges' weights."""
    finer: "tuple[Level, DiskArray] | None" = None
    """The level that it was made from, and the node here of each node there."""


def coarsen(level: Level, most_nodes: int, job: Job) -> Level:
    """Contract until at most `most_nodes` are left, with no loop or repeated edge among them."""
    if level.lists.num_nodes <= most_nodes:
        nodes = np.arange(level.lists.num_nodes, dtype=np.int32)
        return merge(level, nodes, len(nodes), level.weight, job)
    while (before := level.lists.num_nodes) > most_nodes:
        # With room for four average nodes or more, most nodes can join another.
        share = min(_GROWTH / before, 4 / most_nodes)
        clusters = cluster(level.lists, _sizes(level, share), _CAPACITY, job)
        level = merge(level, clusters.of_node, clusters.count, clusters.crossing, job)
        del clusters
        if level.lists.num_nodes == before:
            break
    return level


def merge(level: Level, of_node: NDArray[np.int32], count: int, crossing: float, job: Job) -> Level:
    """The level of `count` groups of nodes, between which there is about this much weight."""
    loads = np.zeros((count, level.loads(0, 1).shape[1]), np.float32)
    for span in level.lists.spans:
        for total, column in zip(loads.T, level.loads(span.start, span.stop).T, strict=True):
            np.add.at(total, of_node[span], column)
    saved = job.files.save(loads)
    del loads, total
    divisor = max(1, round(crossing / max(_LEAST_WEIGHT, _WEIGHT_PER_NODE * count)))
    lists = contract(level.lists, of_node, count, divisor, job)
    return Level(lists, saved.read, crossing / divisor, (level, job.files.save(of_node)))


def _sizes(level: Level, share: float) -> NDArray[np.uint32]:
    """Each node's loads as one number, such that a cluster holds this share of them all."""
    sizes = np.empty(level.lists.num_nodes, np.float32)
    for span in level.lists.spans:
        sizes[span] = np.einsum("ij->i", level.loads(span.start, span.stop))
    sizes *= _CAPACITY / (share * sizes.sum(dtype=np.float64))
    return np.clip(sizes, 1, 2 * _CAPACITY, out=sizes).astype(np.uint32)
