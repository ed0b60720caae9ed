"""Imports a database: a node set for each table, and two edge sets for each foreign key."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from stoker.importing.columns.times import parse_time
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.readers import NoRows, Table
from stoker.importing.readers.lines import first_bytes
from stoker.importing.readers.parts import holds_parts
from stoker.importing.request import Request
from stoker.importing.sources.database.base import Database
from stoker.importing.sources.database.folder import Folder, table_files
from stoker.importing.sources.database.plan import make_plans
from stoker.importing.sources.database.proposal import likely_time, require_declared
from stoker.importing.sources.database.references import write_link
from stoker.importing.sources.database.rows import TableRows
from stoker.importing.sources.database.schema import TableSchema, read_schema
from stoker.importing.sources.ogb import is_ogb
from stoker.runtime.errors import InputError
from stoker.store.manifest import Manifest
from stoker.store.writer import StoreWriter

MAX_TABLES = 1000
_URL = re.compile(r"[\w+:.-]+://.*|.*\bpassword\s*=.*", re.DOTALL)
_SQLITE = b"SQLite format 3\0"


def names_database(argument: str) -> bool:
    """Whatever may hold a password counts, so that no message shows it as a file's name."""
    if _URL.fullmatch(argument):
        return True
    path = Path(argument)
    if path.is_dir():
        return not (is_ogb(path) or holds_parts(path)) and bool(table_files(path))
    return path.is_file() and first_bytes(path).startswith(_SQLITE)


def import_database(job: Job, store: StoreWriter, request: Request) -> Manifest:
    request.refuse("give labels to `stoker train --labels`", "label", "label_kind", "split")
    request.refuse(
        "a database's keys give its nodes and edges, in both directions; see --schema",
        *("source", "target", "weight", "adjacency", "undirected", "nodes", "id", "split_index"),
        *("features", "feature_width", "feature_dtype"),
    )
    until = None
    if request.until is not None:
        until = parse_time(request.until, "--until", request.time_format)
    database = _open(job, request)
    schemas, heads = _confirmed(job, database, request)
    plans = make_plans(job, schemas, heads)
    if until is not None and not any(plan.time_name for plan in plans):
        raise InputError(f"--until needs times, but no table of {database.name} has a time column")
    node_sets = {}
    for plan in plans:
        with database.whole(plan.name) as table:
            if nodes := TableRows(table, plan, request, until).write(store):
                node_sets[plan] = nodes
    if not node_sets:
        raise InputError(f"no row of {database.name} is kept; check --until and --missing")
    kept = sorted(node_sets, key=lambda plan: plan.number)
    links = [link for plan in kept for link in plan.links if link.parent in node_sets]
    edge_sets = [edges for link in links for edges in write_link(job, store, link)]
    return Manifest([node_sets[plan] for plan in kept], edge_sets, heterogeneous=True)


def _open(job: Job, request: Request) -> Database:
    if _URL.fullmatch(request.edges):
        from stoker.importing.sources.database.postgres import Postgres  # pyarrow is slow to load

        return Postgres(job, request.edges)
    if (path := Path(request.edges)).is_dir():
        return Folder(job, path, request.edges_text)
    from stoker.importing.sources.database.sqlite import Sqlite

    return Sqlite(job, path)


def _confirmed(
    job: Job, database: Database, request: Request
) -> tuple[dict[str, TableSchema], dict[str, Table]]:
    """The schemas and heads of the tables to import, in the order of their names."""
    schemas, skipped = database.declared, list[str]()
    if request.schema is not None:
        schemas, skipped = read_schema(Path(request.schema), schemas)
    wanted = sorted(schemas.keys() - {*skipped})
    if len(wanted) > MAX_TABLES:
        raise InputError(
            f"{database.name} has {len(wanted):,} tables, and the limit is {MAX_TABLES:,}; list "
            "some under skip in --schema"
        )
    heads = {}
    for name in wanted:
        try:
            heads[name] = database.head(name)
        except NoRows:
            job.note(f"{name}: left out, as it has no rows.")
    if not heads:
        raise InputError(f"{database.name} has no table with rows")
    schemas = {name: schemas[name] for name in heads}
    if request.time is not None:
        for name, columns in _columns(request.time, "--time", heads).items():
            if len(columns) > 1:
                raise InputError(
                    f"--time gives {quoted(name)} two columns; write one as TABLE.COLUMN"
                )
            schema = schemas[name]
            # A table of events that the flag forgot would show a model the future.
            if columns or not request.time or not likely_time(heads[name]):
                time = next(iter(columns), schema.time)
                schemas[name] = replace(schema, time=time, knows_time=True)
    for name, columns in _columns(request.categorical or "", "--categorical", heads).items():
        schemas[name] = replace(schemas[name], categorical=(*schemas[name].categorical, *columns))
    require_declared(database, schemas, heads, skipped, request.spelling)
    return schemas, heads


def _columns(argument: str, flag: str, heads: Mapping[str, Table]) -> dict[str, list[str]]:
    """Each table's columns in `TABLE.COLUMN,COLUMN`; a bare name is for all that have it."""
    found: dict[str, list[str]] = {name: [] for name in heads}
    for item in filter(None, map(str.strip, argument.split(","))):
        matches = [
            (name, column)
            for name, head in heads.items()
            for column in head.names
            if item.casefold() in (column.casefold(), f"{name}.{column}".casefold())
        ]
        if not matches:
            raise InputError(f"{flag} {quoted(item)} is no column of any table, nor TABLE.COLUMN")
        for name, column in matches:
            found[name] += [column] * (column not in found[name])
    return found
