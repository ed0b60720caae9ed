"""Turns a stream of edges into a stored CSC, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker._native.importing import EdgeSorter
from stoker.formats.importing.edges import Chunk
from stoker.formats.job import Job
from stoker.formats.manifest import EDGE_TYPE, Edges, reverse_of
from stoker.formats.writer import StoreWriter

_EDGES_PER_PIECE = 1 << 19

# The next offsets, neighbours and edge values.
_Piece = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[Any]]


class SortedEdges:
    """Reads all of `chunks`, whose edges have `width` values each, to be written once."""

    def __init__(self, job: Job, chunks: Iterable[Chunk], width: int, *, distinct: bool) -> None:
        self._job, self._width, self._count = job, width, 0
        self._sorter = EdgeSorter(width, distinct, job.memory // 8, job.scratch_file())
        for ends, values in chunks:
            self._sorter.add(ends[0], ends[1], values)
            self._count += len(values)

    @classmethod
    def of_one_type(
        cls, job: Job, chunks: Iterable[Chunk], width: int, undirected: bool
    ) -> "SortedEdges":
        both_ways = (chunk.mirrored() for chunk in chunks)
        return cls(job, both_ways if undirected else chunks, width, distinct=undirected)

    def write(
        self,
        store: StoreWriter,
        num_targets: int,
        kind: tuple[str, str, str] = EDGE_TYPE,
        attribute: str = "edge_weight",
    ) -> Edges:
        return self._write(store, self._pieces(num_targets), kind, attribute)

    def write_compacted(self, store: StoreWriter, used: NDArray[np.bool_]) -> Edges:
        """Write the edges with the nodes renumbered, in order, to leave out those not `used`."""
        numbers = np.cumsum(used, dtype=np.int32)
        numbers -= 1
        first = int(used.argmax())
        has_gaps = not used[first:].all()  # ids that merely start at 1 need no random reads
        kept = np.append(used, True)  # the last offset belongs to no node

        def pieces() -> Iterator[_Piece]:
            start = 0
            for offsets, neighbors, values in self._pieces(len(used)):
                renumbered = numbers.take(neighbors) if has_gaps else neighbors - np.int32(first)
                yield offsets[kept[start : start + len(offsets)]], renumbered, values
                start += len(offsets)

        return self._write(store, pieces(), EDGE_TYPE, "edge_weight")

    def _pieces(self, num_targets: int) -> Iterator[_Piece]:
        length = max(1, _EDGES_PER_PIECE // max(1, self._width))

        def read() -> _Piece:
            offsets, neighbors = np.empty(length, np.int64), np.empty(length, np.int32)
            values = np.empty((length, self._width), np.float32)
            nodes, edges = self._sorter.read(num_targets, offsets, neighbors, values)
            return offsets[:nodes], neighbors[:edges], values[:edges]

        piece = read()
        while len(piece[0]) or len(piece[1]):
            following = self._job.pool.submit(read)  # merged while this one is written
            yield piece
            piece = following.result()

    def _write(
        self, store: StoreWriter, pieces: Iterable[_Piece], kind: tuple[str, str, str], name: str
    ) -> Edges:
        offsets, neighbors = store.begin("offsets", "int64"), store.begin("neighbors", "int32")
        row_shape = [] if name == "edge_weight" else [self._width]
        values = store.begin(name, "float32", row_shape) if self._width else None
        with self._job.progress("Writing edges", self._count) as advance:
            for piece in pieces:
                offsets.append(piece[0])
                neighbors.append(piece[1])
                if values:
                    values.append(piece[2].reshape(-1, *row_shape))
                advance(len(piece[1]))
        attributes = {name: values.finish()} if values else {}
        edges = Edges(*kind, offsets.finish(), neighbors.finish(), attributes)
        if merged := self._count - edges.num_edges:
            kept = ", keeping the first weight listed" if values else ""
            self._job.note(f"--undirected merged {merged:,} repeated edges{kept}.")
        return edges


class Relation(NamedTuple):
    """An edge set that is still to be written."""

    kind: tuple[str, str, str]
    sizes: tuple[int, int]  # how many sources and targets there are
    width: int
    attribute: str = "edge_weight"


def write_relation(
    job: Job,
    store: StoreWriter,
    read: Callable[[], Iterable[Chunk]],
    relation: Relation,
    undirected: bool,
) -> list[Edges]:
    """Between two node types, reverses are an edge set of their own, named as PyG names it."""
    kind, sizes, width, attribute = relation
    source, _, target = kind
    if source == target or not undirected:
        edges = SortedEdges.of_one_type(job, read(), width, undirected)
        return [edges.write(store, sizes[1], kind, attribute)]
    forward = SortedEdges(job, read(), width, distinct=True).write(store, sizes[1], kind, attribute)
    flipped = (Chunk(ends[::-1], values) for ends, values in read())
    backward = SortedEdges(job, flipped, width, distinct=True)
    return [forward, backward.write(store, sizes[0], reverse_of(kind), attribute)]
