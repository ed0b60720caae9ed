"""Turns a stream of edges into a stored CSC, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine.importing import EdgeSorter
from stoker.importing.edges.streams import Chunk
from stoker.importing.edges.values import EdgeAttributes, EdgeValues
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.store.manifest import EDGE_TYPE, Edges, reverse_of
from stoker.store.writer import StoreWriter

_EDGES_PER_PIECE = 1 << 19

# The next offsets, neighbours and edge values.
_Piece = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[Any]]


class SortedEdges:
    """Reads all of `chunks`, to be written once."""

    def __init__(
        self, job: Job, chunks: Iterable[Chunk], values: EdgeValues, *, distinct: bool
    ) -> None:
        self._job, self._values, self._count = job, values, 0
        self._attributes = EdgeAttributes(values)
        # The sorter only moves its float32 words, so a float64 travels as two.
        self._words = values.width * values.dtype.itemsize // 4
        self._scratch = job.files.enter_context(TemporaryFile(dir=job.scratch))  # noqa: SIM115
        distinct &= not values.time  # A pair that recurs at another time is another event.
        self._sorter = EdgeSorter(self._words, distinct, job.memory // 8, self._scratch.fileno())
        for ends, rows in chunks:
            self._attributes.observe(rows)
            words = np.ascontiguousarray(rows, values.dtype).view(np.float32)
            self._sorter.add(ends[0], ends[1], words)
            self._count += len(rows)

    @classmethod
    def of_one_type(
        cls, job: Job, chunks: Iterable[Chunk], values: EdgeValues, undirected: bool
    ) -> "SortedEdges":
        both_ways = (chunk.mirrored() for chunk in chunks)
        return cls(job, both_ways if undirected else chunks, values, distinct=undirected)

    def write(
        self, store: StoreWriter, num_targets: int, kind: tuple[str, str, str] = EDGE_TYPE
    ) -> Edges:
        return self._write(store, self._pieces(num_targets), kind)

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

        return self._write(store, pieces(), EDGE_TYPE)

    def _pieces(self, num_targets: int) -> Iterator[_Piece]:
        length = max(1, _EDGES_PER_PIECE // max(1, self._words))

        def read() -> _Piece:
            offsets, neighbors = np.empty(length, np.int64), np.empty(length, np.int32)
            values = np.empty((length, self._words), np.float32)
            nodes, edges = self._sorter.read(num_targets, offsets, neighbors, values)
            return offsets[:nodes], neighbors[:edges], values[:edges].view(self._values.dtype)

        piece = read()
        while len(piece[0]) or len(piece[1]):
            following = self._job.pool.submit(read)  # merged while this one is written
            yield piece
            piece = following.result()

    def _write(
        self, store: StoreWriter, pieces: Iterable[_Piece], kind: tuple[str, str, str]
    ) -> Edges:
        offsets, neighbors = store.begin("offsets", "int64"), store.begin("neighbors", "int32")
        self._attributes.begin(self._job, store)
        with self._job.progress("Writing edges", self._count) as advance:
            for piece in pieces:
                offsets.append(piece[0])
                neighbors.append(piece[1])
                self._attributes.append(piece[2])
                advance(len(piece[1]))
        self._scratch.close()  # or thousands of edge types would use up the descriptors
        arrays = offsets.finish(), neighbors.finish(), self._attributes.finish()
        edges = Edges(*kind, *arrays, schema=self._attributes.schema())
        if merged := self._count - edges.num_edges:
            which = "" if kind == EDGE_TYPE else f" of {quoted(kind[1])}"
            kept = ", keeping the values listed first" if edges.attributes else ""
            self._job.note(f"--undirected merged {merged:,} repeated edges{which}{kept}.")
        return edges


class Relation(NamedTuple):
    """An edge set that is still to be written."""

    kind: tuple[str, str, str]
    sizes: tuple[int, int]  # how many sources and targets there are
    values: EdgeValues


def write_relation(
    job: Job,
    store: StoreWriter,
    read: Callable[[], Iterable[Chunk]],
    relation: Relation,
    undirected: bool,
) -> list[Edges]:
    """Between two node types, reverses are an edge set of their own, named as PyG names it."""
    kind, sizes, values = relation
    source, _, target = kind
    if source == target or not undirected:
        edges = SortedEdges.of_one_type(job, read(), values, undirected)
        return [edges.write(store, sizes[1], kind)]
    forward = SortedEdges(job, read(), values, distinct=True).write(store, sizes[1], kind)
    flipped = (Chunk(ends[::-1], rows) for ends, rows in read())
    backward = SortedEdges(job, flipped, values, distinct=True)
    return [forward, backward.write(store, sizes[0], reverse_of(kind))]
