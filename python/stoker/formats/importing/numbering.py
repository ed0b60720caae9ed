"""Replaces the user's ids with node numbers: by the node table's order, or else by sorted id."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.formats.importing.edges import Chunk, check_node_count, report_ends
from stoker.formats.importing.sorting import SortedEdges
from stoker.formats.job import Faults, Job, quoted
from stoker.formats.manifest import Edges, Ids
from stoker.formats.tables import integer_of
from stoker.formats.writer import StoreWriter

_GROUPING_BYTES_PER_EDGE = 50
# DuckDB spills to disk reliably only when a statement has one join, grouping or sort.
_JOIN = (
    "CREATE TABLE half AS SELECT e.rowid AS edge, n.rowid AS source, target, weight "
    "FROM edges e LEFT JOIN nodes n ON e.source = n.id::{kind}",
    "CREATE TABLE whole AS SELECT edge, source, n.rowid AS target, weight "
    "FROM half e LEFT JOIN nodes n ON e.target = n.id::{kind}; DROP TABLE half",
    "CREATE TABLE numbered AS FROM whole ORDER BY edge; DROP TABLE whole",
)


class Numbered(NamedTuple):
    edges: Edges
    num_nodes: int
    ids: Ids | None = None  # None if they are the node numbers


class _FarApart(Exception):
    """An id does not fit a table that has an entry for every integer from 0."""


class Numbering:
    """Numbers and stores one file's edges. `node_file` is the table now in `nodes(id)`, if any."""

    def __init__(
        self,
        job: Job,
        store: StoreWriter,
        name: str,
        node_file: str | None,
        sort: Callable[[Iterable[Chunk]], SortedEdges],
    ) -> None:
        self._job, self._store, self._name, self._sort = job, store, name, sort
        self._has_nodes = node_file is not None
        self._table_size = min(job.memory // 8 // 5, 2**31)  # a flag and a number per entry
        self._faults = Faults(name)
        self._missing = f"edges to a node that is missing from {node_file}"

    def of_integers(self, read: Callable[[], Iterator[Chunk]], width: int) -> Numbered:
        """Number integer ids: by table lookup if they are small, and otherwise by a join."""
        job, kind = self._job, "BIGINT"
        if not self._has_nodes:
            try:
                return self._close_gaps(read())
            except _FarApart:
                pass
        elif not _are_integers(job):
            kind = "VARCHAR"
        elif not job.count(f"nodes WHERE id::BIGINT NOT BETWEEN 0 AND {self._table_size - 1}"):
            return self._look_up(read())

        job.query(f"CREATE TABLE edges (source {kind}, target {kind}, weight FLOAT)")
        for (sources, targets), values in read():
            weights = values[:, 0] if width else np.zeros(len(values), np.float32)
            job.append("edges", {"source": sources, "target": targets, "weight": weights})
        return self._join(width, kind)

    def of_text(self, width: int) -> Numbered:
        """Number the edges in the database table `edges(source, target, weight)`."""
        return self._join(width, "VARCHAR")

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
        ids = np.concatenate([column for (column,) in self._job.stream("nodes", "id::BIGINT")])
        numbers = np.full(ids.max() + 2, -1, np.int32)  # the last stands for every id outside
        numbers[ids] = np.arange(len(ids), dtype=np.int32)

        def translated() -> Iterator[Chunk]:
            for ends, values in chunks:
                places = np.minimum(ends.view(np.uint64), len(numbers) - 1).view(np.int64)
                found = numbers.take(places)
                if found.min(initial=0) < 0:
                    report_ends(self._faults, self._missing, found < 0, ends)
                else:
                    yield Chunk(found.astype(np.int64), values)
            self._faults.check()

        written = self._sort(translated()).write(self._store, len(ids))
        return Numbered(written, len(ids), Ids(self._store.write("ids", ids)))

    def _join(self, width: int, kind: str) -> Numbered:
        job = self._job
        steps = [*([] if self._has_nodes else self._finding_nodes()), *_JOIN]
        with job.progress("Matching ids", len(steps)) as advance:
            for statement in steps:
                job.query(statement.format(kind=kind))
                advance(1)
        num_nodes = check_node_count(self._name, job.count("nodes"))
        broken = "numbered WHERE source IS NULL OR target IS NULL"
        self._faults.add(self._missing, job.count(broken), lambda: self._first_missing(broken))
        self._faults.check()
        job.query("DROP TABLE edges")

        def chunks() -> Iterator[Chunk]:
            with job.progress("Sorting edges", job.count("numbered")) as advance:
                for *ends, weights in job.stream("numbered", "source, target, weight"):
                    values = np.ma.filled(weights)[:, None][:, :width]
                    yield Chunk(np.stack(ends), values)
                    advance(len(values))

        written = self._sort(chunks()).write(self._store, num_nodes)
        return Numbered(written, num_nodes, write_ids(job, self._store))

    def _finding_nodes(self) -> Iterator[str]:
        """Statements that create `nodes`. DISTINCT can spill only so much, so it takes slices."""
        slices = 1 + self._job.count("edges") * _GROUPING_BYTES_PER_EDGE // self._job.memory
        yield "CREATE TABLE found (id {kind})"
        for index in range(slices):
            yield (
                "INSERT INTO found SELECT DISTINCT id FROM (SELECT unnest([source, target]) AS id "
                f"FROM edges) WHERE hash(id) % {slices} = {index}"
            )
        yield "CREATE TABLE nodes AS FROM found ORDER BY id; DROP TABLE found"

    def _first_missing(self, broken: str) -> str:
        first = f"SELECT edge, source IS NULL FROM {broken} ORDER BY edge LIMIT 1"
        edge, no_source = (column[0] for column in self._job.query(first))
        row = self._job.query(f"SELECT source, target FROM edges WHERE rowid = {edge}")
        source, target = (quoted(column[0]) for column in row)
        return f"{source if no_source else target}, in the edge {source} to {target}"


def write_ids(job: Job, store: StoreWriter) -> Ids:
    """Store the ids of the database table `nodes`."""
    if _are_integers(job):
        chunks = (ids for (ids,) in job.stream("nodes", "id::BIGINT"))
        return Ids(store.write_chunks("ids", "int64", chunks))
    text, offsets = store.begin("ids", "uint8"), store.begin("id_offsets", "int64")
    ends: NDArray[Any] = np.zeros(1, np.int64)
    offsets.append(ends)
    for ids, lengths in job.stream("nodes", "id, strlen(id)"):
        text.append(np.frombuffer("".join(ids).encode(), np.uint8))
        ends = ends[-1] + np.cumsum(lengths)
        offsets.append(ends)
    return Ids(text.finish(), offsets.finish())


def _are_integers(job: Job) -> bool:
    return not job.count(f"nodes WHERE {integer_of('id::VARCHAR')} IS NULL")
