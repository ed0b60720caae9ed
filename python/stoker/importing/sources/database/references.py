"""Turns a foreign key into two edge sets, one for each direction."""

from stoker.importing.edges.joining import joined_chunks
from stoker.importing.edges.sorting import SortedEdges
from stoker.importing.edges.streams import Chunk
from stoker.importing.edges.values import EdgeValues
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.sources.database.plan import Link
from stoker.importing.sources.database.rows import refuse_repeats
from stoker.runtime.errors import InputError
from stoker.store.manifest import Edges, reverse_of
from stoker.store.writer import StoreWriter

_ENOUGH_TO_TELL = 20  # Fewer keys may all dangle by chance.


def write_link(job: Job, store: StoreWriter, link: Link) -> list[Edges]:
    child, parent = link.child, link.parent
    if set(link.to) != set(parent.key):
        refuse_repeats(parent, link.to, f"what {child.name}.{link.name} refers to")
    values = link.values(job)
    match = " AND ".join(f"c.v{place} = p.c{to}" for place, to in enumerate(link.to))
    named = ", ".join(f"{value} AS v{place}" for place, value in enumerate(values))
    whole = " AND ".join(f"v{place} IS NOT NULL" for place in range(len(values)))
    # DuckDB spills reliably only when a statement has one join, grouping or sort.
    for statement in (
        f"CREATE OR REPLACE TABLE matched AS SELECT c.*, p.rowid AS target FROM (FROM (SELECT "
        f"rowid AS source, {named} FROM {child.nodes}) WHERE {whole}) c "
        f"LEFT JOIN {parent.nodes} p ON {match}",
        "CREATE OR REPLACE TABLE numbered AS SELECT source, target FROM matched "
        "WHERE target IS NOT NULL ORDER BY source",
    ):
        job.query(statement)
    _account(job, link, match)
    kind, bare, span = (
        (child.name, link.name, parent.name),
        EdgeValues(),
        range(job.count("numbered")),
    )
    forward = SortedEdges(job, joined_chunks(job, bare, span), bare, distinct=False)
    edges = forward.write(store, job.count(parent.nodes), kind)
    flipped = (Chunk(ends[::-1], rows) for ends, rows in joined_chunks(job, bare, span))
    backward = SortedEdges(job, flipped, bare, distinct=False)
    return [edges, backward.write(store, job.count(child.nodes), reverse_of(kind))]


def _account(job: Job, link: Link, match: str) -> None:
    """Say how many rows get no edge, and why."""
    filled, joined = job.count("matched"), job.count("numbered")
    (dangling,), (example,) = job.query(
        f"SELECT count(*), min(v0) FROM (FROM matched WHERE target IS NULL) c "
        f"ANTI JOIN {link.parent.rows} p ON {match}"
    )
    title = f"{link.child.name}.{link.name} to {link.parent.name}"
    if dangling == filled >= _ENOUGH_TO_TELL:
        raise InputError(
            f"{title}: none of its {filled:,} values, such as {quoted(example)}, is in that "
            "table; correct the reference in --schema, or move its columns to ignore"
        )
    counts = {
        "null keys": job.count(link.child.nodes) - filled,
        "keys of rows that were dropped": filled - joined - dangling,
        "dangling keys": dangling,
    }
    if parts := [f"{noun}: {count:,}" for noun, count in counts.items() if count]:
        such = f", such as {quoted(example)}" if dangling else ""
        job.note(f"{title}: edges: {joined:,}; {'; '.join(parts)}{such}.")
