"""Reads the ids, values and types of an edge table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.edge_tables.columns import EdgeColumns, asked_columns, choose_columns
from stoker.importing.edge_tables.gaps import is_absent, refuse_gaps
from stoker.importing.edge_tables.values import ValueCells
from stoker.importing.edges import joining
from stoker.importing.edges.streams import Chunk
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import EXPORTED
from stoker.importing.readers import Block, Table, open_table
from stoker.importing.readers.spelling import Spelling
from stoker.importing.request import Request
from stoker.runtime.errors import InputError


class TextId(Exception):
    """An id is not a plain integer."""

    def __init__(self, place: str, value: str) -> None:
        super().__init__(f"{quoted(value)} at {place}")
        self.value = value


class EdgeTable:
    """With `--missing`, an edge is dropped if an end, its type or its time is empty or listed."""

    def __init__(
        self, table: Table, columns: EdgeColumns, spelling: Spelling | None = None
    ) -> None:
        spelling = spelling or Spelling()
        self.table, self._missing = table, spelling.missing
        self._used, self._cells = columns.used, ValueCells(table, columns, spelling)
        self.ends, self.values = [columns.source, columns.target], self._cells.values
        # What an edge cannot do without, as SQL by column.
        self._keys = {column: table.id(column) for column in self.ends}
        if columns.relation is not None:
            self._keys[columns.relation] = table.text(columns.relation)
        self._absent_sql = []
        if self._missing is not None:
            absent = is_absent(self._keys.values(), self._missing)
            self._absent_sql.append(f"({absent} OR {self._cells.untimed})")

    @classmethod
    def requested(cls, job: Job, request: Request) -> "EdgeTable":
        lists = request.edge_split, request.edge_features, request.edge_categorical
        asked = [*asked_columns(request).values(), *",".join(filter(None, lists)).split(",")]
        table = open_table(job, Path(request.edges), request.edges_text, [*filter(None, asked)])
        return cls(table, choose_columns(table, request), request.spelling)

    def integers(self) -> Iterator[Chunk]:
        """Yield the edges, or raise TextId on reaching an id that is not a plain integer."""

        def fetch(block: Block) -> tuple[list[NDArray[Any]], NDArray[Any]]:
            return self._cells.read(block, [*map(block.integer, self.ends), *self._absent_sql])

        total = kept = 0
        self._cells.restart()
        for block, ((sources, targets, *rest), rows) in self.table.scan(fetch, self._used):
            absent = np.asarray(rest[0]) if rest else None
            for column, ids in zip(self.ends, (sources, targets), strict=True):
                text = np.ma.getmask(ids) if absent is None else np.ma.getmask(ids) & ~absent
                if text.any():
                    raise TextId(*block.cell(int(text.argmax()), column))
            ends = np.asarray(np.stack([sources, targets]))
            chunk = Chunk(ends, self._cells.checked(block, rows, absent))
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
        joining.create_edges(job, "VARCHAR", typed=len(keys) > 2)
        loaded = ("source", "target", "relation")[: len(keys)]
        if self._absent_sql:  # so that the edge is deleted, whatever it lacks
            keys[0] = f"if({self._cells.untimed}, NULL, {keys[0]})"

        def fetch(block: Block) -> tuple[list[NDArray[Any]], NDArray[Any]] | None:
            return self._cells.read(block, self._absent_sql) if self.values.width else None

        self._cells.restart()
        with joining.adding_values(job, self.values) as add:
            for block, found in table.scan(fetch, self._used):
                if found:
                    rest, rows = found
                    add(self._cells.checked(block, rows, np.asarray(rest[0]) if rest else None))
                block.insert("edges", keys)
        total = job.count("edges")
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

    def _account(self, total: int, kept: int) -> None:
        path = self.table.path
        if total and not kept:
            raise InputError(f"{path}: --missing drops all {total:,} edges; check the columns")
        if kept < total:
            self.table.job.note(f"{path}: edges dropped for a missing value: {total - kept:,}.")
        self._cells.announce()
