"""Numbers ids of any kind by joins in DuckDB, which spills to disk what does not fit.

The edges are in the table `edges(source, target, weight)`. A node set is a table with the column
`id`, whose row order numbers its nodes; one that the user gave is called `nodes`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.formats.faults import Faults, quoted
from stoker.formats.importing.edges import Chunk, check_node_count
from stoker.formats.job import Job
from stoker.formats.manifest import Ids
from stoker.formats.tables import integer_of
from stoker.formats.writer import StoreWriter

GIVEN = "nodes"

_GROUPING_BYTES_PER_EDGE = 50
# DuckDB spills reliably only when a statement has one join, grouping or sort.
_JOIN = (
    "CREATE TABLE half AS SELECT e.rowid AS edge, n.rowid AS source, target, weight "
    "FROM edges e LEFT JOIN {0} n ON e.source = n.id::{kind}",
    "CREATE TABLE whole AS SELECT edge, source, n.rowid AS target, weight "
    "FROM half e LEFT JOIN {1} n ON e.target = n.id::{kind}; DROP TABLE half",
    "CREATE TABLE numbered AS FROM whole ORDER BY edge; DROP TABLE whole",
)
_UNMATCHED = "numbered WHERE source IS NULL OR target IS NULL"


def load_integers(job: Job, chunks: Iterable[Chunk], node_file: str | None) -> None:
    """Create `edges`, with ids of the type that suits the node table's."""
    kind = "BIGINT" if node_file is None or are_integers(job, GIVEN) else "VARCHAR"
    job.query(f"CREATE TABLE edges (source {kind}, target {kind}, weight FLOAT)")
    for (sources, targets), values in chunks:
        weights = values[:, 0] if values.size else np.zeros(len(values), np.float32)
        job.append("edges", {"source": sources, "target": targets, "weight": weights})


def join(job: Job, name: str, tables: tuple[str, str], node_file: str | None) -> None:
    """Number sources and targets by `tables`, creating those that the user did not give."""
    kind = job.query("DESCRIBE edges")[1][0]
    steps: list[str] = []
    for table in sorted(set(tables) - ({GIVEN} if node_file else set())):
        ends = [end for end, own in zip(("source", "target"), tables, strict=True) if own == table]
        steps += _finding(job, table, ends, kind)
    steps += [statement.format(*tables, kind=kind) for statement in _JOIN]
    with job.progress("Matching ids", len(steps)) as advance:
        for statement in steps:
            job.query(statement)
            advance(1)
    for table in tables:
        check_node_count(name, job.count(table))
    faults = Faults(name)
    faults.add(missing_from(node_file), job.count(_UNMATCHED), lambda: _first_unmatched(job))
    faults.check()
    job.query("DROP TABLE edges")


def joined_chunks(job: Job, width: int) -> Iterator[Chunk]:
    """Yield the edges that `join` has numbered."""
    with job.progress("Sorting edges", job.count("numbered")) as advance:
        for *ends, weights in job.stream("numbered", "source, target, weight"):
            yield Chunk(np.stack(ends), np.ma.filled(weights)[:, None][:, :width])
            advance(len(weights))


def write_ids(job: Job, store: StoreWriter, table: str = GIVEN) -> Ids:
    if are_integers(job, table):
        chunks = (ids for (ids,) in job.stream(table, "id::BIGINT"))
        return Ids(store.write_chunks("ids", "int64", chunks))
    text, offsets = store.begin("ids", "uint8"), store.begin("id_offsets", "int64")
    ends: NDArray[Any] = np.zeros(1, np.int64)
    offsets.append(ends)
    for ids, lengths in job.stream(table, "id, strlen(id)"):
        text.append(np.frombuffer("".join(ids).encode(), np.uint8))
        ends = ends[-1] + np.cumsum(lengths)
        offsets.append(ends)
    return Ids(text.finish(), offsets.finish())


def are_integers(job: Job, table: str) -> bool:
    return not job.count(f"{table} WHERE {integer_of('id::VARCHAR')} IS NULL")


def missing_from(node_file: str | None) -> str:
    return f"edges to a node that is missing from {node_file}"


def _finding(job: Job, table: str, ends: list[str], kind: str) -> Iterator[str]:
    """Statements that create `table`. DISTINCT can spill only so much, so it goes in slices."""
    slices = 1 + job.count("edges") * _GROUPING_BYTES_PER_EDGE // job.memory
    yield f"CREATE TABLE found (id {kind})"
    for index in range(slices):
        yield (
            f"INSERT INTO found SELECT DISTINCT id FROM (SELECT unnest([{', '.join(ends)}]) AS id "
            f"FROM edges) WHERE hash(id) % {slices} = {index}"
        )
    yield f"CREATE TABLE {table} AS FROM found ORDER BY id; DROP TABLE found"


def _first_unmatched(job: Job) -> str:
    first = f"SELECT edge, source IS NULL FROM {_UNMATCHED} ORDER BY edge LIMIT 1"
    edge, no_source = (column[0] for column in job.query(first))
    row = job.query(f"SELECT source, target FROM edges WHERE rowid = {edge}")
    source, target = (quoted(column[0]) for column in row)
    return f"{source if no_source else target}, in the edge {source} to {target}"
