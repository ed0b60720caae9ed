"""Turns one table's rows into a node set, in the order of their keys."""

from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.fields import FieldReader
from stoker.importing.columns.kinds import categories, category_hint, plain_kinds
from stoker.importing.columns.times import EXAMPLES, TimeColumn
from stoker.importing.edges.joining import write_ids
from stoker.importing.edges.streams import check_node_count
from stoker.importing.faults import quoted
from stoker.importing.nodes.ids import identifies_rows
from stoker.importing.readers import Block, Table
from stoker.importing.request import Request
from stoker.importing.sources.database.plan import Link, Plan
from stoker.importing.sources.database.staged import StagedFeatures, digests
from stoker.runtime.errors import InputError
from stoker.store.columns import Column, Kind, Origin, Role
from stoker.store.manifest import TIME, Nodes
from stoker.store.writer import StoreWriter

_DROP = "add --missing '', or --missing and that text, to drop such rows"


class TableRows:
    def __init__(self, table: Table, plan: Plan, request: Request, until: int | None) -> None:
        self._table, self._job, self._plan, self._request = table, table.job, plan, request
        self._late = "false" if until is None else f"coalesce(time > {until}, false)"
        taken = {*plan.joined, plan.time, *plan.categorical, *plan.ignored}
        self._free = [column for column in table.filled_columns() if column not in taken]

    def write(self, store: StoreWriter) -> Nodes | None:
        """None if no row is kept."""
        job, table, plan, spelling = self._job, self._table, self._plan, self._request.spelling
        others = [column for column in self._free if not identifies_rows(table, column)]
        kinds = plain_kinds(table, others, spelling, by_content=True) | categories(plan.categorical)
        with TemporaryFile(dir=job.scratch) as file:
            reader = FieldReader(table, dict(sorted(kinds.items())), spelling) if kinds else None
            staged = StagedFeatures(table, reader, file) if reader else None
            self._load(staged)
            if plan.timing:
                self._take_times(plan.timing)
            if not (count := self._order()):
                job.note(f"{table.path}: left out, as none of its rows is kept.")
                return None
            x = staged and staged.write(store, lambda: self._column("place"), self._request.dtype)
        self._announce(count, x.columns if x else [])
        attributes, schema = {}, {}
        if x and reader:
            reader.announce(x.columns)
            attributes["x"], schema["x"] = x.array, Column.of_features(x.fields)
        if plan.time_name is not None:
            attributes[TIME] = store.write_chunks(TIME, "int64", self._column("time"))
            schema[TIME] = Column(Role.TIME, Kind.MICROSECONDS)
        ids = write_ids(job, store, plan.nodes) if plan.key else None
        origin = Origin(plan.name, [table.names[column] for column in plan.key], plan.time_name)
        return Nodes(plan.name, count, attributes, ids, schema=schema, origin=origin)

    def _column(self, name: str) -> Iterator[NDArray[Any]]:
        return (values for (values,) in self._job.stream(self._plan.nodes, name))

    def _load(self, staged: StagedFeatures | None) -> None:
        """Create the table of all rows, with their places, keys and times."""
        table, job, plan, spelling = self._table, self._job, self._plan, self._request.spelling
        # The columns that a row cannot do without, each with SQL for whether it lacks it.
        needed = {column: spelling.listed(table.id(column)) for column in plan.key}
        time, unread = "NULL::BIGINT", "false"
        if plan.time is not None:
            column = TimeColumn(table, plan.time, spelling)
            time, unread = column.sql, f"{column.sql} IS NULL AND NOT {column.gap}"
            needed[plan.time] = column.gap
        joined = sorted(plan.joined)
        keys = [f"if({spelling.listed(table.id(c))}, NULL, {table.id(c)})" for c in joined]
        job.query(
            "CREATE TABLE digests (digest UBIGINT); CREATE TABLE loaded (lacking BOOLEAN, "
            f"time BIGINT{''.join(f', c{column} VARCHAR' for column in joined)})"
        )

        def fetch(block: Block) -> tuple[list[NDArray[Any]], Any]:
            return block.fetch([unread, *needed.values()]), staged and staged.reader.read(block)

        touched = sorted({*joined, *needed, *(staged.reader.sources if staged else ())}) or [0]
        for block, ((bad_times, *lacking), x) in table.scan(fetch, touched):
            if lacking and spelling.missing is None:
                bad = np.stack(lacking, axis=1)
                table.report("rows without their key or time", block, bad, [*needed], _DROP)
            if plan.time is not None:
                problem = f"values that are no times, {EXAMPLES}"
                remedy = f"give their --time-format, or {_DROP}"
                table.report(problem, block, bad_times[:, None], [plan.time], remedy)
            block.insert("loaded", [" OR ".join(needed.values()) or "false", time, *keys])
            if staged:
                staged.append(x := staged.reader.checked(block, x, None, "features"))
                if not plan.key:
                    job.append("digests", {"digest": digests(x)})
        job.query(
            f"CREATE TABLE {plan.rows} AS FROM (SELECT rowid AS place, * FROM loaded) "
            "POSITIONAL JOIN digests; DROP TABLE loaded; DROP TABLE digests"
        )

    def _take_times(self, link: Link) -> None:
        job, rows, values = self._job, self._plan.rows, link.values(self._job)
        to = ", ".join(f"c{column} AS k{place}" for place, column in enumerate(link.to))
        match = " AND ".join(f"{value} = k{place}" for place, value in enumerate(values))
        job.query(
            f"CREATE TABLE times AS SELECT {to}, max(time) AS found FROM {link.parent.rows} "
            "GROUP BY ALL"
        )
        job.query(
            f"CREATE OR REPLACE TABLE {rows} AS SELECT r.* REPLACE (found AS time, lacking OR "
            f"found IS NULL AS lacking) FROM {rows} r LEFT JOIN times ON {match}; "
            "DROP TABLE times"
        )
        if self._request.missing is None and (count := job.count(f"{rows} WHERE time IS NULL")):
            raise InputError(
                f"{self._table.path}: rows that get no time, as their {quoted(link.name)} is null "
                f"or not in {quoted(link.parent_name)}: {count:,}; add --missing '' to drop them"
            )

    def _order(self) -> int:
        """A database keeps no order, so rows without a key go by all that is read of them."""
        job, plan = self._job, self._plan
        order = [f"TRY_CAST(c{c} AS BIGINT), c{c}" for c in plan.key or sorted(plan.joined)]
        order = order if plan.key else ["time", *order, "digest"]
        job.query(
            f"CREATE TABLE {plan.nodes} AS SELECT *, {_id(plan.key)} AS id FROM {plan.rows} "
            f"WHERE NOT lacking AND NOT {self._late} ORDER BY {', '.join(order)}"
        )
        if plan.key:
            refuse_repeats(plan, plan.key, "its key")
        return check_node_count(str(self._table.path), job.count(plan.nodes))

    def _announce(self, count: int, used: Sequence[int]) -> None:
        table, job, plan = self._table, self._job, self._plan
        parts = [f"{count:,} rows"]
        reasons = {
            "by --until": f"{self._late} AND NOT lacking",
            "for a missing key or time": "lacking",
        }
        for reason, condition in reasons.items():
            if dropped := job.count(f"{plan.rows} WHERE {condition}"):
                parts.append(f"dropped {reason}: {dropped:,}")
        parts.append(f"key: {table.listing(plan.key)}" if plan.key else "no key")
        parts.append("no time" if plan.time_name is None else f"time: {quoted(plan.time_name)}")
        if used:
            parts.append(f"features ({len(used):,}): {table.listing(used)}")
        if unused := [column for column in self._free if column not in used]:
            hint = category_hint(table, unused, f"{plan.name}.")
            parts.append(f"not used: {table.listing(unused)}{hint}")
        job.note(f"{table.path}: {'; '.join(parts)}.")


def refuse_repeats(plan: Plan, columns: Sequence[int], purpose: str) -> None:
    head, whole = plan.head, " AND ".join(f"c{column} IS NOT NULL" for column in columns)
    values, times, total = head.job.query(
        f"SELECT {_id(columns)} AS id, times, count(*) OVER () AS total FROM (SELECT "
        f"{', '.join(f'c{c}' for c in columns)}, count(*) AS times FROM {plan.nodes} WHERE {whole} "
        "GROUP BY ALL HAVING times > 1) ORDER BY id LIMIT 1"
    )
    if len(values):
        raise InputError(
            f"{head.path}: {head.listing(columns)} is {purpose}, but has repeated values: "
            f"{total[0]:,}. The first is {quoted(values[0])}, in {times[0]:,} rows; give each one "
            "row, or choose other columns in --schema"
        )


def _id(columns: Sequence[int]) -> str:
    """SQL for a key as one text. Several columns are joined as in a line of CSV."""
    if len(columns) < 2:
        return f"c{columns[0]}" if columns else "NULL::VARCHAR"
    part = """if(regexp_matches({0}, '[,"]'), '"' || replace({0}, '"', '""') || '"', {0})"""
    return " || ',' || ".join(part.format(f"c{column}") for column in columns)
