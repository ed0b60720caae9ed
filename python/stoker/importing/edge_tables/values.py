"""Reads what an edge table says of each edge besides its ends: weight, split, time and features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.fields import FieldReader
from stoker.importing.columns.times import EXAMPLES, TimeColumn
from stoker.importing.edge_tables.columns import EdgeColumns
from stoker.importing.edge_tables.split import NO_CODE, split_code
from stoker.importing.edges.values import EdgeValues
from stoker.importing.readers import Block, Table
from stoker.importing.readers.spelling import Spelling
from stoker.importing.readers.sql import float_of
from stoker.store.columns import format_time


class ValueCells:
    """Gives rows as `values` describes them."""

    def __init__(self, table: Table, columns: EdgeColumns, spelling: Spelling) -> None:
        self._table, self._columns = table, columns
        self._sql = [] if columns.weight is None else [table.number(columns.weight)]
        if columns.split.columns:
            self._sql.append(split_code(table, columns.split, spelling.missing or ()))
        self.untimed = "false"
        """SQL for whether an edge lacks the time that it should have."""
        if columns.time is not None:
            time = TimeColumn(table, columns.time, spelling, steps=True)
            self.untimed = time.gap
            self._sql.append(float_of(time.sql))
        self._earliest, self._latest = np.inf, -np.inf
        self._features = (
            FieldReader(table, columns.features, spelling) if columns.features else None
        )
        self.values = EdgeValues(
            weight=columns.weight is not None,
            split=bool(columns.split.columns),
            time=columns.time is not None,
            features=len(self._features.sources) if self._features else 0,
            fields=self._features.fields if self._features else None,
        )

    def restart(self) -> None:
        if self._features:
            self._features.restart()

    def read(self, block: Block, others: Sequence[str]) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        """Fetch `others` in the same query, and the rows. Any thread may call this."""
        found = block.fetch([*others, *self._sql]) if others or self._sql else []
        parts = found[len(others) :] + ([self._features.read(block)] if self._features else [])
        rows = np.column_stack(parts or [np.empty((len(found[0]), 0))])
        return found[: len(others)], rows.astype(self.values.dtype, copy=False)

    def checked(
        self, block: Block, rows: NDArray[Any], absent: NDArray[Any] | None
    ) -> NDArray[Any]:
        """Record the faults of the edges that are kept."""
        table, columns, values = self._table, self._columns, self.values
        if absent is not None:
            rows[absent] = 0
        if columns.weight is not None:
            rows[:, :1] = table.finite(block, rows[:, :1], [columns.weight], "weights")
        if values.split:
            table.report(
                "edges that are not in one of train, val and test, or in none",
                block,
                rows[:, [int(values.weight)]] == NO_CODE,
                columns.split.columns[:1],
                "mend them, or add --edge-split '' to use no split",
            )
        if columns.time is not None:
            times = rows[:, values.weight + values.split]
            remedy = "give their --time-format, or drop such edges by listing the text in --missing"
            problem = f"values that are no times, {EXAMPLES}"
            table.report(problem, block, np.isnan(times)[:, None], [columns.time], remedy)
            kept = times if absent is None else times[~absent]
            self._earliest = min(self._earliest, kept.min(initial=np.inf))
            self._latest = max(self._latest, kept.max(initial=-np.inf))
        if self._features:
            features = rows[:, -values.features :]
            features[:] = self._features.checked(block, features, None, "edge features")
        return rows

    def announce(self) -> None:
        """Once all rows are checked."""
        if self._earliest <= self._latest:
            first, last = (format_time(int(time)) for time in (self._earliest, self._latest))
            self._table.job.note(f"{self._table.path}: times run from {first} to {last}.")
        if self._features:
            self._features.announce()
