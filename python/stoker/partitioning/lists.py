"""A graph of any types as one list for each node, streamed from disk in windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine.partition import Window
from stoker.partitioning.files import DiskArray, Files
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress
from stoker.store.manifest import MAX_NODES
from stoker.store.reader import StoreReader

# A window has at most so many nodes, and this many edges besides one list.
WINDOW_NODES, WINDOW_EDGES = 1 << 18, 1 << 22


def blocks(count: int) -> Iterator[slice]:
    """Cut an array with an entry per node into pieces whose temporaries are small."""
    return (slice(at, min(count, at + WINDOW_NODES)) for at in range(0, count, WINDOW_NODES))


@dataclass(frozen=True)
class EdgeSet:
    """Edges grouped by target, between two ranges of the common numbering."""

    sources: range
    targets: range
    offsets: DiskArray
    neighbors: DiskArray
    weights: DiskArray | None = None

    def offsets_of(self, begin: int, end: int) -> NDArray[np.int64]:
        offsets = self.offsets.read(begin - self.targets.start, end - self.targets.start + 1)
        if (
            offsets[0] < 0
            or offsets[-1] > len(self.neighbors)
            or (offsets[1:] < offsets[:-1]).any()
        ):
            raise InputError(
                "the graph is damaged: some offsets are out of range; check its store with "
                "`stoker info --verify`"
            )
        return offsets


class Lists:
    """The nodes of all sets are numbered in a row, and a node's list joins all its edge sets."""

    def __init__(self, node_sets: dict[str, range], edge_sets: Sequence[EdgeSet]) -> None:
        self.node_sets, self.edge_sets = node_sets, edge_sets
        self.num_nodes = sum(map(len, node_sets.values()))
        self.num_edges = sum(len(edges.neighbors) for edges in edge_sets)
        self.spans = [span for nodes in node_sets.values() for span in self._cut(nodes)]
        """The nodes of each window. None has nodes of two sets."""

    @classmethod
    def of_store(cls, store: StoreReader, files: Files) -> "Lists":
        sets = store.manifest.node_sets
        starts = [0, *accumulate(nodes.num_nodes for nodes in sets)]
        if starts[-1] > MAX_NODES:
            raise InputError(f"the graph has {starts[-1]:,} nodes, but the limit is {MAX_NODES:,}")
        ranges = {s.name: range(*ends) for s, ends in zip(sets, pairwise(starts), strict=True)}
        edge_sets = [
            EdgeSet(
                ranges[edges.source],
                ranges[edges.target],
                files.open(store, edges.offsets),
                files.open(store, edges.neighbors),
            )
            for edges in store.manifest.edge_sets
        ]
        return cls(ranges, edge_sets)

    @cached_property
    def longest(self) -> int:
        """The length of the longest list."""
        return max((int(self.degrees(span).max()) for span in self.spans), default=0)

    def by_set(self, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Views of an array that has an entry for each node."""
        return {name: values[nodes.start : nodes.stop] for name, nodes in self.node_sets.items()}

    def of_set(self, span: slice, values: Sequence[int]) -> NDArray[np.int64]:
        """For each of some nodes of one set, that set's entry in `values`."""
        sets = zip(self.node_sets.values(), values, strict=True)
        value = next(value for nodes, value in sets if span.start in nodes)
        return np.broadcast_to(np.int64(value), span.stop - span.start)

    def degrees(self, span: slice, scales: Sequence[int] | None = None) -> NDArray[np.int64]:
        """The lengths of some lists of one node set. `scales` weigh each edge set's edges."""
        total = np.zeros(span.stop - span.start, np.int64)
        for index, edges in enumerate(self.edge_sets):
            if span.start in edges.targets:
                lengths = np.diff(edges.offsets_of(span.start, span.stop))
                total += lengths if scales is None else lengths * scales[index]
        return total

    def window(self, span: slice) -> Window:
        slices = []
        for edges in self.edge_sets:
            if span.start in edges.targets:
                offsets = edges.offsets_of(span.start, span.stop)
                ends = int(offsets[0]), int(offsets[-1])
                neighbors = edges.neighbors.read(*ends).astype(np.int32, copy=False)
                weights = None if edges.weights is None else edges.weights.read(*ends)
                slices.append(
                    (offsets, neighbors, weights, edges.sources.start, len(edges.sources))
                )
        return Window(self.num_nodes, span.start, span.stop - span.start, tuple(slices))

    def windows(self, progress: Progress, phase: str) -> Iterator[Window]:
        """One pass over the graph."""
        with progress(phase, len(self.spans)) as advance:
            for span in self.spans:
                yield self.window(span)
                advance(1)

    def _cut(self, nodes: range) -> Iterator[slice]:
        for block in blocks(len(nodes)):
            begin, end = nodes.start + block.start, nodes.start + block.stop
            filled = np.cumsum(self.degrees(slice(begin, end))) // WINDOW_EDGES
            cuts = begin + 1 + np.flatnonzero(np.diff(filled))
            yield from (slice(*ends) for ends in pairwise([begin, *cuts.tolist(), end]))
