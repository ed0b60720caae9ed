"""Reads the ids, weights, splits and types of an edge table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.edge_tables.columns import EdgeColumns, asked_columns, choose_columns
from stoker.importing.edge_tables.gaps import is_absent, refuse_gaps, report_cells
from stoker.importing.edge_tables.split import NO_CODE, split_code
from stoker.importing.edges import joining
from stoker.importing.edges.streams import Chunk
from stoker.importing.edges.values import EdgeValues
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import EXPORTED
from stoker.importing.readers import Block, Table, open_table
from stoker.importing.request import Request
from stoker.runtime.errors import InputError


class TextId(Exception):
    """An id is not a plain integer."""

    def __init__(self, place: str, value: str) -> None:
        super().__init__(f"{quoted(value)} at {place}")
        self.value = value


class EdgeTable:
    """With `missing`, an edge is dropped if an end or its type is empty, or one of those texts."""

    def __init__(
        self, table: Table, columns: EdgeColumns, missing: tuple[str, ...] | None = None
    ) -> None:
        self.table, self._columns, self._missing = table, columns, missing
        self.ends = [columns.source, columns.target]
        self.values = EdgeValues(columns.weight is not None, bool(columns.split.columns))
        self._value_sql = [] if columns.weight is None else [table.number(columns.weight)]
        if self.values.split:
            self._value_sql.append(split_code(table, columns.split, missing or ()))
        # What an edge cannot do without, as SQL by column.
        self._keys = {column: table.id(column) for column in self.ends}
        if columns.relation is not None:
            self._keys[columns.relation] = table.text(columns.relation)
        self._absent_sql = [] if missing is None else [is_absent(self._keys.values(), missing)]

    @classmethod
    def requested(cls, job: Job, request: Request) -> "EdgeTable":
        asked = [*asked_columns(request).values(), *(request.edge_split or "").split(",")]
        table = open_table(job, Path(request.edges), request.edges_text, [*filter(None, asked)])
        return cls(table, choose_columns(table, request), request.missing)

    def integers(self) -> Iterator[Chunk]:
        """Yield the edges, or raise TextId on reaching an id that is not a plain integer."""

        def fetch(block: Block) -> list[NDArray[Any]]:
            return block.fetch(
                [*map(block.integer, self.ends), *self._value_sql, *self._absent_sql]
            )

        total = kept = 0
        for block, (sources, targets, *values) in self.table.scan(fetch, self._columns.used):
            absent = np.asarray(values.pop()) if self._absent_sql else None
            for column, ids in zip(self.ends, (sources, targets), strict=True):
                text = np.ma.getmask(ids) if absent is None else np.ma.getmask(ids) & ~absent
                if text.any():
                    raise TextId(*block.cell(int(text.argmax()), column))
            ends = np.asarray(np.stack([sources, targets]))
            chunk = (
                Chunk(ends, self._checked(block, values, absent)) if values else Chunk.bare(ends)
            )
            if absent is not None:
                chunk = Chunk(ends.compress(~absent, axis=1), chunk.values[~absent])
            total += len(sources)
            kept += len(chunk.values)
            yield chunk
        self._account(total, kept)

    def load_text(self, reason: TextId | None, listed: Sequence[bool]) -> None:
        """Create the database table `edges`, with ids as text.

        An end that is `listed` has a node table, which says whether an id like NA is a node.
        """
        table, job, keys = self.table, self.table.job, list(self._keys.values())

        def fetch(block: Block) -> list[NDArray[Any]]:
            return block.fetch([*self._value_sql, *self._absent_sql]) if self._value_sql else []

        joining.create_edges(job, "VARCHAR", self.values, typed=len(keys) > 2)
        for block, values in table.scan(fetch, self._columns.used):
            if values:
                absent = np.asarray(values.pop()) if self._absent_sql else None
                self._checked(block, values, absent)
            block.insert("edges", [*keys[:2], *self._value_sql, *keys[2:]])
        loaded, total = ("source", "target", "relation")[: len(keys)], job.count("edges")
        if self._missing is not None:
            job.query(f"DELETE FROM edges WHERE {is_absent(loaded, self._missing)}")
        if self._missing != ():
            refuse_gaps(table, self._keys, loaded, [*listed, False], self._missing or ())
        self._account(total, job.count("edges"))
        if reason:
            job.note(f"{table.path}: ids are text, as {reason} is not a plain 64-bit integer.")

    def shared_ids(self) -> tuple[int, str] | None:
        """How many ids are among both sources and targets, and one of them."""
        table, job = self.table, self.table.job
        ids = ", ".join(map(table.id, self.ends))
        insert = f"INSERT INTO seen SELECT DISTINCT unnest([{ids}]), unnest([0, 1])"
        job.query("CREATE TABLE seen (id VARCHAR, side TINYINT)")
        for _ in table.scan(lambda block: block.run(insert), self.ends):
            pass
        gap = is_absent(["id"], EXPORTED if self._missing is None else self._missing)
        (count,), (example,) = job.query(
            f"SELECT count(*), min(id) FROM (SELECT id FROM seen WHERE NOT {gap} GROUP BY id "
            "HAVING min(side) < max(side))"
        )
        job.query("DROP TABLE seen")
        return (int(count), example) if count else None

    def _checked(
        self, block: Block, values: list[NDArray[Any]], absent: NDArray[Any] | None
    ) -> NDArray[Any]:
        """Join the fetched values into rows, and record the faults of edges that are kept."""
        rows, columns = np.stack(values, axis=1, dtype=np.float64), self._columns
        if absent is not None:
            rows[absent] = 0
        if columns.weight is not None:
            rows[:, :1] = self.table.finite(block, rows[:, :1], [columns.weight], "weights")
        if self.values.split:
            report_cells(
                self.table,
                "edges that are not in one of train, val and test, or in none",
                block,
                rows[:, -1:] == NO_CODE,
                columns.split.columns[:1],
                "mend them, or add --edge-split '' to use no split",
            )
        return rows

    def _account(self, total: int, kept: int) -> None:
        path = self.table.path
        if total and not kept:
            raise InputError(f"{path}: --missing drops all {total:,} edges; check the columns")
        if kept < total:
            self.table.job.note(f"{path}: edges dropped for a missing value: {total - kept:,}.")
