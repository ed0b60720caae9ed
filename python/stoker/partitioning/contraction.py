"""New graphs from old ones, on disk: the one between clusters, and the one with every reverse."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import partition as native
from stoker.partitioning.job import Job
from stoker.partitioning.lists import EdgeSet, Lists

_EDGE_BYTES = 8
_EDGES_PER_MERGE = 1 << 22  # Bounds the wait for Ctrl-C.


def undirected(lists: Lists, job: Job) -> Lists:
    """The graph itself if each edge has its reverse, and otherwise with all reverses added."""
    windows = lists.windows(job.progress, "Checking edges")
    if sum(native.skew(window, job.threads) for window in windows) % 2**64 == 0:
        return lists
    turned = native.Contraction(None, 1, 0)
    offsets, neighbors = job.files.save(np.zeros(1, np.int64)), job.files.new(np.int32)
    for starts, edges in _sorted(lists, turned, lists.num_nodes, job, "Reversing edges"):
        offsets.append(starts[1:] - starts[0] + len(neighbors))
        neighbors.append(edges[:, 0])
    nodes = range(lists.num_nodes)
    return Lists(lists.node_sets, [*lists.edge_sets, EdgeSet(nodes, nodes, offsets, neighbors)])


def contract(
    lists: Lists, clusters: NDArray[np.int32] | None, count: int, divisor: int, job: Job
) -> Lists:
    """The graph between `count` clusters of an undirected one, with about 1/divisor of its weight.

    It has no loops and no repeated edges.
    """
    contraction = native.Contraction(clusters, divisor, job.seed())
    offsets = job.files.save(np.zeros(1, np.int64))
    neighbors, weights = job.files.new(np.int32), job.files.new(np.uint32)
    for starts, edges in _sorted(lists, contraction, count, job, "Contracting"):
        native.merge_edges(starts, edges, job.threads)
        merged = edges[: starts[-1] - starts[0]]
        offsets.append(starts[1:] - starts[0] + len(neighbors))
        neighbors.append(merged[:, 0])
        weights.append(merged[:, 1])
    nodes = range(count)
    return Lists({"cluster": nodes}, [EdgeSet(nodes, nodes, offsets, neighbors, weights)])


def _sorted(
    lists: Lists, contraction: native.Contraction, count: int, job: Job, phase: str
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.uint32]]]:
    """Yield the new lists in order, some at a time: offsets, and rows of neighbour and weight."""
    offsets = np.zeros(count + 1, np.int64)
    for window in lists.windows(job.progress, phase):
        native.count_edges(window, contraction, offsets[1:], job.threads)
    np.cumsum(offsets, out=offsets)
    runs = list(_runs(offsets, job.buffer // _EDGE_BYTES))
    buffer = np.empty((max(run[-1] - run[0] for _, run in runs), 2), np.uint32)
    for first, run in runs:
        cursors = run[:-1] - run[0]
        for window in lists.windows(job.progress, phase):
            native.deal_edges(window, contraction, first, cursors, buffer, job.threads)
        del cursors
        for _, piece in _runs(run, _EDGES_PER_MERGE):
            yield piece.copy(), buffer[piece[0] - run[0] : piece[-1] - run[0]]


def _runs(offsets: NDArray[np.int64], room: int) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Cut lists into runs of one, or of at most `room` lists and edges: its first, its offsets."""
    first = 0
    while first < len(offsets) - 1:
        end = int(np.searchsorted(offsets, offsets[first] + room, "right")) - 1
        end = max(first + 1, min(end, first + room))
        yield first, offsets[first : end + 1]
        first = end
