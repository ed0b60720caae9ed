"""Numbers ids of any kind by joins in DuckDB, which spills to disk what does not fit.

The edges are in the table `edges(source, target, v0, ...)`, with a column per value and, if they
have types, `relation`. A node set is a table with the column `id`, whose row order numbers its
nodes; one that the user gave is called `nodes`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.edges.streams import Chunk, check_node_count
from stoker.importing.edges.values import EdgeValues
from stoker.importing.faults import Faults, quoted
from stoker.importing.job import Job
from stoker.importing.missing import is_marker, missing_flag, sql_list
from stoker.importing.readers import integer_of
from stoker.store.manifest import Ids
from stoker.store.npy import chunk_ranges
from stoker.store.writer import StoreWriter

GIVEN = "nodes"
ADD_NODE = "give it a row, or if the nodes' ids are in another column, name that with --id"

_GROUPING_BYTES_PER_EDGE = 50
# DuckDB spills reliably only when a statement has one join, grouping or sort.
_JOIN = (
    "CREATE TABLE half AS SELECT e.rowid AS edge, e.* REPLACE (n.rowid AS source) "
    "FROM edges e LEFT JOIN {0} n ON e.source = n.id::{kind}",
    "CREATE TABLE whole AS SELECT e.* REPLACE (n.rowid AS target) "
    "FROM half e LEFT JOIN {1} n ON e.target = n.id::{kind}; DROP TABLE half",
    "CREATE TABLE numbered AS FROM whole ORDER BY {order}; DROP TABLE whole",
)
_UNMATCHED = "numbered WHERE source IS NULL OR target IS NULL"


def create_edges(job: Job, kind: str, *, typed: bool = False) -> None:
    """Create `edges`, empty and without values, for ids of the SQL type `kind`."""
    columns = [f"source {kind}", f"target {kind}"] + ["relation VARCHAR"] * typed
    job.query(f"CREATE OR REPLACE TABLE edges ({', '.join(columns)})")


@contextmanager
def adding_values(job: Job, values: EdgeValues) -> Iterator[Callable[[NDArray[Any]], None]]:
    """Yield a function that takes the values of the rows of `edges`, some at a time, in order."""
    names = _value_columns(values)
    if not names:
        yield lambda rows: None
        return
    job.query(f"CREATE OR REPLACE TABLE loaded ({', '.join(f'{n} DOUBLE' for n in names)})")
    yield lambda rows: job.append("loaded", dict(zip(names, rows.T, strict=True)))
    job.query(
        "CREATE OR REPLACE TABLE edges AS FROM edges POSITIONAL JOIN loaded; DROP TABLE loaded"
    )


def load_integers(
    job: Job, chunks: Iterable[Chunk], values: EdgeValues, node_file: str | None
) -> None:
    """Create `edges`, with ids of the type that suits the node table's."""
    create_edges(job, "BIGINT" if _takes_integers(job, node_file) else "VARCHAR")
    with adding_values(job, values) as add:
        for ends, rows in chunks:
            job.append("edges", {"source": ends[0], "target": ends[1]})
            add(rows)


def narrow_ids(job: Job, node_file: str | None) -> None:
    """Turn the text ids of `edges` into integers if all are, so that they sort as such."""
    text = f"edges WHERE {integer_of('source')} IS NULL OR {integer_of('target')} IS NULL"
    if _takes_integers(job, node_file) and not job.count(text):
        for end in ("source", "target"):  # ALTER casts deleted rows too
            job.query(f"ALTER TABLE edges ALTER {end} TYPE BIGINT USING TRY_CAST({end} AS BIGINT)")


def give_ids(job: Job, ids: list[str], table: str = GIVEN) -> None:
    """Create a node set from a few ids."""
    job.query(f"CREATE TABLE {table} AS SELECT nfc_normalize(unnest({sql_list(ids)})) AS id")


def look_up(job: Job, name: str, ids: list[str], node_file: str) -> NDArray[np.int64]:
    """The numbers that the node table gives to a few ids."""
    give_ids(job, ids, "wanted")
    (numbers,) = job.query(
        f"SELECT n.rowid FROM wanted w LEFT JOIN {GIVEN} n USING (id) ORDER BY w.rowid"
    )
    faults, lacking = Faults(name), np.ma.getmaskarray(numbers)
    problem = f"nodes that are missing from {node_file}"
    faults.add(problem, int(lacking.sum()), lambda: quoted(ids[lacking.argmax()]))
    faults.check()
    return np.asarray(numbers, np.int64)


def join(
    job: Job, name: str, tables: tuple[str, str], node_file: str | None, *, typed: bool = False
) -> None:
    """Number sources and targets by `tables`, creating those that the user did not give."""
    kind = job.query("DESCRIBE edges")[1][0]
    steps: list[str] = []
    for table in sorted(set(tables) - ({GIVEN} if node_file else set())):
        ends = [end for end, own in zip(("source", "target"), tables, strict=True) if own == table]
        steps += _finding(job, table, ends, kind)
    order = "relation, edge" if typed else "edge"
    steps += [statement.format(*tables, kind=kind, order=order) for statement in _JOIN]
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


def joined_chunks(job: Job, values: EdgeValues, span: range) -> Iterator[Chunk]:
    """Yield these rows of the edges that `join` has numbered."""
    columns = ", ".join(["source", "target", *_value_columns(values)])
    with job.progress("Sorting edges", len(span)) as advance:
        for part in chunk_ranges(len(span), max(64, 8 * values.width)):
            rows = f"rowid BETWEEN {span[part[0]]} AND {span[part[-1]]}"
            sources, targets, *rest = job.query(f"SELECT {columns} FROM numbered WHERE {rows}")
            ends = np.stack([sources, targets])
            rest = [np.ma.filled(column, np.nan) for column in rest]  # DuckDB reads NaN as NULL
            yield Chunk(ends, np.stack(rest, axis=1)) if rest else Chunk.bare(ends)
            advance(len(part))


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


def _value_columns(values: EdgeValues) -> list[str]:
    return [f"v{index}" for index in range(values.width)]


def _takes_integers(job: Job, node_file: str | None) -> bool:
    return node_file is None or are_integers(job, GIVEN)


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
    source, target = (str(column[0]) for column in row)
    lacking = source if no_source else target
    remedy = f"add {missing_flag([lacking])} to drop such edges" if is_marker(lacking) else ADD_NODE
    return f"{quoted(lacking)}, in the edge {quoted(source)} to {quoted(target)}; {remedy}"
