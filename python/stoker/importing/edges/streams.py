"""Streams of edges, and checks on them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows, in_lengths
from stoker.importing.arrays.values import finite_chunks, integer_chunks
from stoker.importing.faults import Faults
from stoker.importing.job import Job
from stoker.runtime.errors import InputError
from stoker.store.manifest import MAX_NODES

# Where nothing but one number says how many nodes there are, a slip must not fill the disk.
_FREE_NODES = 10_000_000
_NODES_PER_EDGE = 10


class Chunk(NamedTuple):
    """Some edges."""

    ends: NDArray[np.int64]  # [2, edges]: sources, then targets
    values: NDArray[Any]  # [edges, width], as an EdgeValues describes; the width may be 0

    @classmethod
    def bare(cls, ends: NDArray[np.int64]) -> "Chunk":
        return cls(ends, np.empty((ends.shape[1], 0), np.float32))

    def with_reverses(self) -> "Chunk":
        """Follow each edge with its reverse."""
        ends = np.stack([self.ends, self.ends[::-1]], axis=2).reshape(2, -1)
        return Chunk(ends, self.values.repeat(2, axis=0))

    def mirrored(self, sign: int = 1) -> "Chunk":
        """Follow each edge but a self loop with its reverse, whose values are times `sign`."""
        ends, values = self.with_reverses()
        values[1::2] *= sign
        keep = ends[0] != ends[1]
        keep[::2] = True
        return Chunk(ends, values) if keep.all() else Chunk(ends.compress(keep, 1), values[keep])


def chunks_of_arrays(job: Job, pairs: Rows, values: Sequence[Rows]) -> Iterator[Chunk]:
    takes = []
    for rows in values:
        wide = rows.width == 1  # weights, which are narrowed only if that merges none
        rows.require(pairs.count, "edges")
        chunks = finite_chunks(rows, "edge values", np.float64 if wide else np.float32)
        takes.append(in_lengths(chunks))
    with job.progress("Reading edges", pairs.count) as advance:
        for chunk in integer_chunks(pairs, "ids"):
            ends = np.ascontiguousarray(chunk.T)
            parts = [take(len(chunk)) for take in takes]
            yield Chunk(ends, np.hstack(parts)) if parts else Chunk.bare(ends)
            advance(len(chunk))
    for take in takes if pairs.count else ():
        take(1)  # runs the values to their end, where their faults are raised


def within(
    name: str, chunks: Iterable[Chunk], sizes: tuple[int, int], reason: str, base: int = 0
) -> Iterator[Chunk]:
    """Check that sources and targets, counted from `base`, are below `sizes`; count them from 0."""
    faults = Faults(name)
    for ends, values in chunks:
        bad = (ends < base) | (ends >= base + np.array(sizes)[:, None])
        if bad.any():
            report_ends(faults, f"edges to a node that does not exist ({reason})", bad, ends)
        else:
            yield Chunk(ends - base if base else ends, values)
    faults.check()


def report_ends(
    faults: Faults, problem: str, bad: NDArray[np.bool_], ends: NDArray[np.int64], remedy: str = ""
) -> None:
    """Record the edges that have a bad end."""
    edges = bad.any(axis=0)

    def example() -> str:
        edge = edges.argmax()
        lacking = ends[bad[:, edge].argmax(), edge]
        return f"{lacking}, in the edge {ends[0, edge]} to {ends[1, edge]}{remedy}"

    faults.add(problem, int(np.count_nonzero(edges)), example)


def check_node_count(name: str, num_nodes: int, num_edges: int | None = None) -> int:
    """Refuse too many nodes. Give `num_edges` if no data per node vouches for the count."""
    if num_nodes > MAX_NODES:
        raise InputError(f"{name} implies {num_nodes:,} nodes, and the limit is {MAX_NODES:,}")
    if num_edges is not None and num_nodes > _FREE_NODES + _NODES_PER_EDGE * num_edges:
        raise InputError(
            f"{name} implies {num_nodes:,} nodes for {num_edges:,} edges, and the limit without "
            f"features or labels is {_FREE_NODES:,} plus {_NODES_PER_EDGE} per edge"
        )
    return num_nodes
