"""Reads the ids, weights, splits and types of an edge table."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.importing import joining
from stoker.formats.importing.edge_columns import EdgeColumns, asked_columns, choose_columns
from stoker.formats.importing.edge_split import NO_CODE, split_code
from stoker.formats.importing.edge_values import EdgeValues
from stoker.formats.importing.edges import Chunk
from stoker.formats.importing.missing import (
    EXPORTED,
    MARKERS,
    is_marker,
    missing_flag,
    sql_list,
)
from stoker.formats.importing.names import integers_of
from stoker.formats.importing.request import Request
from stoker.formats.job import Job
from stoker.formats.tables import Block, Table, open_table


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

    @classmethod
    def requested(cls, job: Job, request: Request) -> "EdgeTable":
        asked = [*asked_columns(request).values(), *(request.edge_split or "").split(",")]
        table = open_table(job, Path(request.edges), request.edges_text, [*filter(None, asked)])
        return cls(table, choose_columns(table, request), request.missing)

    def integers(self) -> Iterator[Chunk]:
        """Yield the edges, or raise TextId on reaching an id that is not a plain integer."""

        def fetch(block: Block) -> list[NDArray[Any]]:
            return block.fetch([*map(block.integer, self.ends), *extras])

        extras, kept, dropped = self._value_sql.copy(), 0, 0
        if self._missing is not None:
            extras.append(self._absent(list(map(self.table.id, self.ends))))
        for block, (sources, targets, *values) in self.table.scan(fetch, self._columns.used):
            absent = None if self._missing is None else np.asarray(values.pop())
            for column, ids in zip(self.ends, (sources, targets), strict=True):
                if np.ma.is_masked(ids):
                    text = np.ma.getmaskarray(ids) if absent is None else ids.mask & ~absent
                    if text.any():
                        raise TextId(*block.cell(int(text.argmax()), column))
            rows = self._checked(block, values, absent, len(sources))
            chunk = Chunk(np.asarray(np.stack([sources, targets])), rows)
            if absent is not None:
                chunk = Chunk(chunk.ends.compress(~absent, axis=1), chunk.values[~absent])
            kept += len(chunk.values)
            dropped += len(sources) - len(chunk.values)
            yield chunk
        self._account(kept, dropped)

    def load_text(self, reason: TextId | None, listed: Sequence[bool]) -> None:
        """Create the database table `edges`, with ids as text.

        An end that is `listed` has a node table, which says whether an id like NA is a node.
        """
        table, relation = self.table, self._columns.relation
        columns, texts = self.ends.copy(), list(map(table.id, self.ends))
        if relation is not None:
            columns.append(relation)
            texts.append(table.text(relation))
        checks = [f"{text} IS NULL" for text in texts]
        checks += [
            "false" if vouched else self._is_marker(text, column)
            for text, column, vouched in zip(texts, columns, (*listed, False), strict=False)
        ]
        absent = self._absent(texts)
        joining.create_edges(table.job, "VARCHAR", self.values, typed=relation is not None)
        expressions = [absent, *checks, *self._value_sql]
        for block, (gone, *fetched) in table.scan(
            lambda block: block.fetch(expressions), self._columns.used
        ):
            if self._missing is None:
                self._report_gaps(block, np.stack(fetched[: len(checks)], axis=1), columns)
            self._checked(block, fetched[len(checks) :], np.asarray(gone), len(gone))
            source = f"CASE WHEN NOT {absent} THEN {texts[0]} END"
            block.insert("edges", [source, texts[1], *self._value_sql, *texts[2:]])
        dropped = table.job.count("edges WHERE source IS NULL")
        table.job.query("DELETE FROM edges WHERE source IS NULL")
        self._account(table.job.count("edges"), dropped)
        if reason:
            table.job.note(
                f"{table.path}: ids are text, as {reason} is not a plain 64-bit integer."
            )

    def shared_ids(self) -> tuple[int, str] | None:
        """How many ids are among both sources and targets, and one of them."""
        table, job = self.table, self.table.job
        ids = ", ".join(map(table.id, self.ends))
        job.query("CREATE TABLE seen (id VARCHAR, side TINYINT)")
        insert = f"INSERT INTO seen SELECT DISTINCT unnest([{ids}]), unnest([0, 1])"
        for block, _ in table.scan(lambda block: block.fetch(["true"]), self.ends):
            block.run(insert)
        present = f"NOT {self._absent(['id'])}"
        (count,), (example,) = job.query(
            f"SELECT count(*), min(id) FROM (SELECT id FROM seen WHERE {present} GROUP BY id "
            "HAVING min(side) < max(side))"
        )
        job.query("DROP TABLE seen")
        return (int(count), example) if count else None

    def _absent(self, texts: list[str]) -> str:
        listed = sql_list(self._missing or ())
        return f"({' OR '.join(f'{text} IS NULL OR {text} IN {listed}' for text in texts)})"

    def _checked(
        self, block: Block, values: list[NDArray[Any]], absent: NDArray[Any] | None, count: int
    ) -> NDArray[Any]:
        """Join the fetched values into rows, and record the faults of edges that are kept."""
        if not values:
            return np.empty((count, 0), np.float32)
        rows, columns = np.stack(values, axis=1, dtype=np.float64), self._columns
        if absent is not None:
            rows[absent] = 0
        if columns.weight is not None:
            rows[:, :1] = self.table.finite(block, rows[:, :1], [columns.weight], "weights")
        if self.values.split:
            problem = "edges that are not in one of train, val and test, or in none"
            remedy = "mend them, or add --edge-split '' to use no split"
            self._report(problem, block, rows[:, -1:] == NO_CODE, columns.split.columns[:1], remedy)
        return rows

    def _is_marker(self, text: str, column: int) -> str:
        """SQL for whether an id seems to stand for none, judging by the ids around it."""
        others = self._plain_ids([column]) or self._plain_ids(self.ends)
        if 2 * sum(integers_of([value]) is not None for value in others) > len(others):
            return f"coalesce(lower({text}) IN {sql_list(MARKERS)}, false)"
        # Among codes like US and ZA, NA is Namibia.
        forms = list(map(_form, others))
        strange = [marker for marker in EXPORTED if 2 * forms.count(_form(marker)) < len(forms)]
        return f"coalesce({text} IN {sql_list(strange)}, false)"

    def _plain_ids(self, columns: list[int]) -> list[str]:
        cells = (row[column] for row in self.table.sample for column in columns)
        return [cell for cell in cells if cell and not is_marker(cell)]

    def _report_gaps(self, block: Block, checks: NDArray[Any], columns: list[int]) -> None:
        empty, marked = np.split(checks, 2, axis=1)
        noun = "ids" if len(columns) == 2 else "ids or types"
        self._report(f"empty {noun}", block, empty, columns, "add --missing '' to drop such edges")
        if marked.any():
            rows, indices = np.nonzero(marked)
            value = block.cell(int(rows[0]), columns[indices[0]])[1].strip()
            remedy = f"add {missing_flag([value])} to drop such edges, or --missing '' to keep them"
            self._report(
                f"{noun} that usually mark a missing value", block, marked, columns, remedy
            )

    def _report(
        self, problem: str, block: Block, bad: NDArray[Any], columns: list[int], remedy: str
    ) -> None:
        def example() -> str:
            row, index = divmod(int(bad.argmax()), len(columns))
            place, value = block.cell(row, columns[index])
            return f"{quoted(value)} at {place}, {self.table.title(columns[index])}; {remedy}"

        self.table.faults.add(problem, int(np.count_nonzero(bad)), example)

    def _account(self, kept: int, dropped: int) -> None:
        path = self.table.path
        if dropped and not kept:
            raise InputError(f"{path}: --missing drops all {dropped:,} edges; check the columns")
        if dropped:
            self.table.job.note(f"{path}: edges dropped for a missing value: {dropped:,}.")


def _form(text: str) -> str:
    return re.sub("[a-z]", "a", re.sub("[A-Z]", "A", text))
