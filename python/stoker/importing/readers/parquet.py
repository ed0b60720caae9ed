"""Parquet tables. pyarrow decodes them, and DuckDB gets just the columns in a query."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stoker.importing.faults import Faults
from stoker.importing.job import Job
from stoker.importing.readers import arrow, sql
from stoker.importing.readers.base import (
    FEWEST_SAMPLE_ROWS,
    SAMPLE_ROWS,
    Block,
    NoRows,
    T,
    Table,
    Vectors,
)
from stoker.importing.readers.pandas_index import UNNAMED, read_index
from stoker.importing.readers.parquet_file import ParquetFile
from stoker.importing.readers.parquet_parts import ParquetParts
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind

_SAMPLE_VALUES = 1 << 17
# Past these, a float of so many bits may be a neighbouring integer rounded.
_EXACT_BELOW = {16: 2**11, 32: 2**24, 64: 2**53}


class ParquetTable(Table):
    def __init__(self, job: Job, path: Path, shown: Path | None = None) -> None:
        """`shown` is what messages call a table that `path` is only a copy of."""
        super().__init__(job, shown or path)
        self._file = ParquetParts(job, path) if path.is_dir() else ParquetFile(job, path)
        schema = self._file.schema
        self._require_width(len(schema))
        if not self._file.num_rows or not len(schema):
            raise NoRows(f"{self.path} has no rows")
        self.metadata = schema.metadata or {}
        self.names = [name.strip() for name in schema.names]
        self.types = [arrow.plain_type(kind) for kind in schema.types]
        self._ranges: dict[int, range] = {}
        self.index = []
        for level in read_index(schema.metadata, schema.names, self._file.num_rows):
            if isinstance(level, int):
                self.index.append(level)
            else:
                self.index.append(len(self.names))
                self._ranges[len(self.names)] = level.values
                self.names.append(level.name)
                self.types.append(pa.int64())
        head = self._file.head(
            min(SAMPLE_ROWS, max(FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // len(schema)))
        )
        head += self._index(range(len(head[0]))).values()
        self.sample = [list(row) for row in zip(*map(arrow.as_text, head), strict=True)]
        self.shapes = [arrow.usual_shape(a) if arrow.holds_numbers(a.type) else [] for a in head]
        """For each column, the lengths that its lists of numbers must have."""

    def scan(
        self, work: Callable[[Block], T], columns: Sequence[int] | None = None
    ) -> Iterator[tuple[Block, T]]:
        blocks = self._blocks(range(len(self.names)) if columns is None else columns)
        self.faults = Faults(str(self.path))
        with self.job.progress(f"Reading {self.path.name}", self._file.num_rows) as advance:
            for block, result in self.job.map(lambda block: (block, work(block)), blocks):
                yield block, result
                advance(len(block.rows))
        self.faults.check()

    def text(self, column: int) -> str:
        value = f"c{column}::VARCHAR"
        return self._unless_float(column, sql.trimmed(value), value)

    def id(self, column: int) -> str:
        value = f"c{column}::VARCHAR"
        return self._unless_float(column, sql.untrimmed(value), sql.rounded_id(value))

    def number(self, column: int) -> str:
        if arrow.is_list(self.types[column]):
            if prod(self.shapes[column]) != 1:
                raise InputError(
                    f"{self.path}: {self.title(column)} holds lists, but must hold one number a row"
                )
            return sql.float_of(f"CASE WHEN len(c{column}) = 1 THEN c{column}[1] END")
        return sql.float_of(f"c{column}")

    def vectors(self, columns: Sequence[int]) -> Vectors:
        sources = [column for column in columns for _ in range(prod(self.shapes[column]))]
        return Vectors(sources, lambda block: block.matrix(columns, sql.float_of))

    def is_numeric(self, column: int) -> bool:
        return arrow.holds_numbers(self.types[column])

    def declared_kind(self, column: int) -> Kind:
        kind = self.types[column]
        if pa.types.is_boolean(kind):
            return Kind.BOOLEAN
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return Kind.DATE
        return Kind.NUMBER if self.is_numeric(column) else Kind.CATEGORY

    def filled_columns(self) -> list[int]:
        return [c for c, name in enumerate(self.names) if not name.startswith(UNNAMED)]

    def _positions(self) -> int:
        return len(self._file.schema)

    def _named(self, wanted: str) -> list[int]:
        return super()._named(wanted) or (list(self.index) if wanted == "index" else [])

    def _unless_float(self, column: int, plain: str, inexact: str) -> str:
        """SQL for `plain`, except in floats, to which pandas widens integers that have gaps."""
        if not pa.types.is_floating(kind := self.types[column]):
            return plain
        value, limit = f"c{column}", _EXACT_BELOW[kind.bit_width]
        return (
            f"CASE WHEN {sql.is_whole(value, limit)} THEN {value}::BIGINT::VARCHAR "
            f"WHEN isnan({value}) THEN NULL WHEN isfinite({value}) AND abs({value}) >= {limit} "
            f"THEN {inexact} ELSE {plain} END"
        )

    def _blocks(self, columns: Sequence[int]) -> Iterator["ParquetBlock"]:
        stored = sorted(set(columns) - self._ranges.keys()) or [0]
        rows = range(0)
        for arrays in self._file.blocks(stored):
            rows = range(rows.stop, rows.stop + len(arrays[0]))
            yield ParquetBlock(
                self, rows, dict(zip(stored, arrays, strict=True)) | self._index(rows)
            )

    def _index(self, rows: range) -> dict[int, pa.Array]:
        return {c: arrow.of_range(ids[rows.start : rows.stop]) for c, ids in self._ranges.items()}


@dataclass(frozen=True)
class ParquetBlock(Block):
    table: ParquetTable
    rows: range
    arrays: dict[int, pa.Array]

    def run(self, statement: str) -> list[NDArray[Any]]:
        columns = [c for c in sql.columns_in(statement, len(self.table.names)) if c in self.arrays]
        view = arrow.View({f"c{c}": self.arrays[c] for c in columns or [min(self.arrays)]})
        return self.table.query(f"{statement} FROM block", block=view)

    def cell(self, row: int, column: int) -> tuple[str, str]:
        (value,) = arrow.as_text(self.arrays[column][row : row + 1])
        return f"row {self.rows[row] + 1:,}", value

    def integer(self, column: int) -> str:
        if pa.types.is_integer(self.table.types[column]):
            return f"TRY_CAST(c{column} AS BIGINT)"
        return sql.integer_of(self.table.id(column))

    def matrix(self, columns: Sequence[int], number: Callable[[str], str]) -> NDArray[Any]:
        table, parts = self.table, []
        for (kind, shape), run in groupby(columns, lambda c: (table.types[c], table.shapes[c])):
            if arrow.holds_numbers(kind):
                parts.append(arrow.side_by_side([self.arrays[column] for column in run], shape))
            else:
                parts += (self.fetch([number(f"c{column}")])[0][:, None] for column in run)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
