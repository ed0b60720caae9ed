"""One block of a text table. The core splits it, and DuckDB gets just the columns in a query."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import duckdb
from numpy.typing import NDArray

from stoker._native.engine.importing import (
    BrokenRows,
    TextCells,
    count_lines,
    has_width,
    only_integers,
)
from stoker.importing.faults import quoted
from stoker.importing.readers import sql
from stoker.importing.readers.base import Block, T
from stoker.importing.readers.lines import Lines
from stoker.importing.readers.text_layout import TextLayout

# DuckDB sets aside memory for every column of a file, whichever it is asked for.
_NARROW = 16
_TRAILING_COMMENT = re.compile(rb"(?<=\d)[ \t]+#(?=\s).*")


class TextBlock(Block):
    def __init__(self, table: TextLayout, piece: Lines) -> None:
        self.piece = piece
        self._table = table
        self._split_cells: TextCells | None = None
        # Most large edge lists are like this, and need neither splitting nor a check of each id.
        self._is_plain = (
            table.width <= _NARROW
            and only_integers(piece.data, table.delimiter)
            and has_width(piece.data, table.delimiter, table.width)
        )
        self.num_rows = count_lines(piece.data) if self._is_plain else self._cells.num_rows

    def attempt(self, work: Callable[[Block], T]) -> T:
        try:
            return work(self)
        except duckdb.ConversionException:
            if not self._is_plain:
                raise
            self._is_plain = False  # an integer is past 64 bits
            return work(self)

    def run(self, statement: str) -> list[NDArray[Any]]:
        columns = sql.columns_in(statement, len(self._table.names))
        return self._table.query(f"{statement} FROM {self._source(columns)}")

    def fetch(self, expressions: Sequence[str]) -> list[NDArray[Any]]:
        columns = super().fetch(expressions)
        assert len(columns[0]) == self.num_rows
        return columns

    def matrix(self, columns: Sequence[int], number: Callable[[str], str]) -> NDArray[Any]:
        # As one long column, the values need one expression, however wide the table is.
        source = self._read_csv(self._cells.csv(columns, "\n"), [0])
        (values,) = self._table.query(f"SELECT {number('c0')} AS v FROM {source}")
        return values.reshape(self.num_rows, len(columns))

    def cell(self, row: int, column: int) -> tuple[str, str]:
        return f"line {self.piece.first + self._cells.line(row):,}", self._value(row, column)

    def integer(self, column: int) -> str:
        if self._is_plain or (column < self._table.width and self._cells.holds_integers(column)):
            return f"c{column}::BIGINT"
        return f"coalesce({sql.integer_of(f'c{column}')}, {sql.integer_of(self._table.id(column))})"

    def account(self) -> Counter[str]:
        """Record the lines that should have been rows, and count the others that are not."""
        if self._is_plain:
            return Counter()
        table, left_out = self._table, self._cells.left_out
        self._report(
            "rows with a quote that does not close at the end of a value",
            left_out.misquoted,
            "if quotes are plain text, add --quote ''",
        )
        self._report(
            f"ragged rows, without {table.width} columns",
            left_out.ragged,
            "mend them, or check --delimiter and --skip",
        )
        comments = [comment.strip() for comment in left_out.comments]
        doubtful = list(filter(table.could_be_row, comments))
        table.faults.add(
            "lines that could be comments or rows",
            len(doubtful),
            lambda: (
                f"{quoted(doubtful[0])}; add --comment '' to read them, or "
                f"--comment '{doubtful[0][0]}' to pass over them"
            ),
        )
        return Counter(
            {
                "comment lines passed over": len(comments),
                "repeats of the header passed over": left_out.headers,
                "lines that continue a quoted value": left_out.extra_lines,
            }
        )

    @property
    def _cells(self) -> TextCells:
        # Before Python 3.12, `cached_property` would let only one block split at a time.
        self._split_cells = self._split_cells or self._split()
        return self._split_cells

    def _split(self) -> TextCells:
        table, data = self._table, self.piece.data
        if table.is_all_numeric and "#" in table.options.markers and b"#" in data:
            data = _TRAILING_COMMENT.sub(b"", data)
        return TextCells(data, table.dialect, table.width, table.header, table.keeps_empty_rows)

    def _value(self, row: int, column: int) -> str:
        return self._cells.value(row, column)

    def _report(self, problem: str, rows: BrokenRows, remedy: str) -> None:
        line = self.piece.first + rows.first_line
        example = f"{quoted(rows.first_text)} at line {line:,}; {remedy}"
        self._table.faults.add(problem, rows.count, lambda: example)

    def _source(self, columns: Sequence[int]) -> str:
        if self._is_plain:
            return self._read_csv(self.piece.data, range(self._table.width), self._table.delimiter)
        return self._read_csv(self._cells.csv(columns, ","), columns)

    def _read_csv(self, data: bytes, columns: Sequence[int], delimiter: str = ",") -> str:
        types = ", ".join(f"c{column}: 'VARCHAR'" for column in columns)
        quote = "" if delimiter == '"' else '"'
        size = len(data) + 1024
        return (
            f"read_csv('{self._table.job.as_file(data)}', auto_detect = false, header = false, "
            f"delim = {sql.literal(delimiter)}, quote = '{quote}', escape = '{quote}', "
            f"new_line = '\\n', columns = {{{types}}}, "
            f"buffer_size = {size}, max_line_size = {size})"
        )
