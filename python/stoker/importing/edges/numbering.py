"""Replaces the user's ids with node numbers: by the node table's order, or else by sorted id."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stoker.importing.edges import joining
from stoker.importing.edges.sorting import SortedEdges
from stoker.importing.edges.streams import Chunk, report_ends
from stoker.importing.edges.values import EdgeValues
from stoker.importing.faults import Faults
from stoker.importing.job import Job
from stoker.store.manifest import Edges, Ids
from stoker.store.writer import StoreWriter


class Numbered(NamedTuple):
    edges: Edges
    num_nodes: int
    ids: Ids | None = None  # None if they are the node numbers


class _FarApart(Exception):
    """An id does not fit a table that has an entry for every integer from 0."""


class Numbering:
    """Numbers and stores one file's edges. `node_file`, if any, is already in the database."""

    def __init__(
        self,
        job: Job,
        store: StoreWriter,
        name: str,
        node_file: str | None,
        sort: Callable[[Iterable[Chunk]], SortedEdges],
    ) -> None:
        self._job, self._store, self._name, self._sort = job, store, name, sort
        self._node_file = node_file
        self._table_size = min(job.memory // 8 // 5, 2**31)  # a flag and a number per entry

    def of_integers(self, read: Callable[[], Iterator[Chunk]], values: EdgeValues) -> Numbered:
        """Number integer ids: by table lookup if they are small, and otherwise by a join."""
        job = self._job
        if self._node_file is None:
            with suppress(_FarApart):
                return self._close_gaps(read())
        elif joining.are_integers(job, joining.GIVEN):
            outside = f"{joining.GIVEN} WHERE id::BIGINT NOT BETWEEN 0 AND {self._table_size - 1}"
            if not job.count(outside):
                return self._look_up(read())
        joining.load_integers(job, read(), values, self._node_file)
        return self.of_loaded(values)

    def of_loaded(self, values: EdgeValues) -> Numbered:
        """Number the edges in the database."""
        job = self._job
        joining.join(job, self._name, (joining.GIVEN, joining.GIVEN), self._node_file)
        count = job.count(joining.GIVEN)
        chunks = joining.joined_chunks(job, values, range(job.count("numbered")))
        edges = self._sort(chunks).write(self._store, count)
        return Numbered(edges, count, joining.write_ids(job, self._store))

    def _close_gaps(self, chunks: Iterator[Chunk]) -> Numbered:
        """Numbering keeps the ids' order, so edges can be sorted before all ids are known."""
        seen = np.zeros(self._table_size, bool)

        def marked() -> Iterator[Chunk]:
            for chunk in chunks:
                if chunk.ends.view(np.uint64).max(initial=0) >= len(seen):
                    raise _FarApart
                seen[chunk.ends] = True
                yield chunk

        edges = self._sort(marked())
        ids = np.flatnonzero(seen)
        if ids[-1] == len(ids) - 1:
            return Numbered(edges.write(self._store, len(ids)), len(ids))
        written = edges.write_compacted(self._store, seen[: ids[-1] + 1])
        return Numbered(written, len(ids), Ids(self._store.write("ids", ids)))

    def _look_up(self, chunks: Iterator[Chunk]) -> Numbered:
        ids = np.concatenate(
            [column for (column,) in self._job.stream(joining.GIVEN, "id::BIGINT")]
        )
        numbers = np.full(ids.max() + 2, -1, np.int32)  # the last stands for every id outside
        numbers[ids] = np.arange(len(ids), dtype=np.int32)

        def translated() -> Iterator[Chunk]:
            faults = Faults(self._name)
            for ends, values in chunks:
                places = np.minimum(ends.view(np.uint64), len(numbers) - 1).view(np.int64)
                found = numbers.take(places)
                if found.min(initial=0) < 0:
                    problem = joining.missing_from(self._node_file)
                    report_ends(faults, problem, found < 0, ends, f"; {joining.ADD_NODE}")
                else:
                    yield Chunk(found.astype(np.int64), values)
            faults.check()

        written = self._sort(translated()).write(self._store, len(ids))
        return Numbered(written, len(ids), Ids(self._store.write("ids", ids)))
