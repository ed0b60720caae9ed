"""Parquet tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import Faults, first_line
from stoker.formats.job import Job
from stoker.formats.npy import chunk_ranges
from stoker.formats.tables.base import (
    Block,
    Number,
    T,
    Table,
    float_of,
    integer_of,
    is_whole,
    trimmed,
)

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
_NUMBERS = (
    *_INTEGERS,
    *(f"U{name}" for name in _INTEGERS),
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "BOOLEAN",
)
# Past these, a float may be a neighbouring integer rounded.
_EXACT_BELOW = {"FLOAT": 2**24, "DOUBLE": 2**53}


class ParquetTable(Table):
    def __init__(self, job: Job, path: Path) -> None:
        super().__init__(job, path)
        schema = self.query("DESCRIBE FROM read_parquet({file})")
        self.names = [name.strip() for name in schema[0]]
        self.types: list[str] = list(schema[1])
        self._num_rows = int(self.query("SELECT count(*) FROM read_parquet({file})")[0][0])
        if not self._num_rows:
            raise InputError(f"{path} has no rows")
        self._lengths = {
            column: self._list_length(column)
            for column, kind in enumerate(self.types)
            if kind.endswith("]") and self.is_numeric(column)
        }

    def query(self, sql: str) -> list[NDArray[Any]]:
        # DuckDB would read * and [ in a path as patterns, and key=value folders as columns.
        with self.path.open("rb") as file:
            try:
                return self.job.query(sql.replace("{file}", f"'/proc/self/fd/{file.fileno()}'"))
            except duckdb.OutOfMemoryException:
                raise
            except duckdb.Error as error:
                reason = first_line(error)
                raise InputError(f"{self.path} cannot be read as Parquet: {reason}") from None

    def scan(self, work: Callable[[Block], T]) -> Iterator[tuple[Block, T]]:
        row_bytes = 8 * (len(self.names) + sum(self._lengths.values()))
        blocks = [ParquetBlock(self, rows) for rows in chunk_ranges(self._num_rows, row_bytes)]
        self.faults = Faults(str(self.path))
        with self.job.progress(f"Reading {self.path.name}", self._num_rows) as advance:
            for block, result in zip(blocks, self.job.map(work, blocks), strict=True):
                yield block, result
                advance(len(block.rows))
        self.faults.check()

    def text(self, column: int) -> str:
        value = f"c{column}"
        if limit := _EXACT_BELOW.get(self.types[column]):  # pandas widens integers that have gaps
            whole = is_whole(value, limit)
            text = f"CASE WHEN {whole} THEN {value}::BIGINT::VARCHAR ELSE {value}::VARCHAR END"
            return f"nullif({text}, 'nan')"
        return trimmed(f"{value}::VARCHAR")

    def numbers(self, columns: Sequence[int]) -> list[Number]:
        return [Number(c, float_of(value)) for c in columns for value in self._elements(c)]

    def is_numeric(self, column: int) -> bool:
        return self.types[column].startswith(_NUMBERS)

    def filled_columns(self) -> list[int]:
        return [i for i, name in enumerate(self.names) if not name.startswith("__index_level_")]

    def _elements(self, column: int) -> list[str]:
        if (length := self._lengths.get(column)) is None:
            return [f"c{column}"]
        whole = f"CASE WHEN len(c{column}) = {length} THEN c{column}"
        return [f"{whole}[{index + 1}] END" for index in range(length)]

    def _list_length(self, column: int) -> int:
        first_rows = ParquetBlock(self, range(1000))
        return int(first_rows.fetch([f"greatest(mode(len(c{column})), 1)"])[0][0])


@dataclass(frozen=True)
class ParquetBlock(Block):
    table: ParquetTable
    rows: range

    def run(self, statement: str) -> list[NDArray[Any]]:
        columns = "".join(f"c{i}, " for i in range(len(self.table.names)))
        return self.table.query(
            f"{statement} FROM read_parquet({{file}}, file_row_number = true) t({columns}number) "
            f"WHERE number >= {self.rows.start} AND number < {self.rows.stop}"
        )

    def cell(self, row: int, column: int) -> tuple[str, str]:
        only = ParquetBlock(self.table, self.rows[row : row + 1])
        return f"row {only.rows.stop:,}", only.fetch([f"coalesce(c{column}::VARCHAR, '')"])[0][0]

    def integer(self, column: int) -> str:
        exact = self.table.types[column] in _INTEGERS
        return f"c{column}::BIGINT" if exact else integer_of(self.table.text(column))
