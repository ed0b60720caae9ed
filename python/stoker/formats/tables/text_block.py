"""One block of a text table, as DuckDB reads it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import duckdb
from numpy.typing import NDArray

from stoker._native.importing import count_lines, only_integers
from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.tables import lines
from stoker.formats.tables.base import Block, T, integer_of
from stoker.formats.tables.lines import Lines

if TYPE_CHECKING:
    from stoker.formats.tables.text import TextTable


class TextBlock(Block):
    def __init__(self, table: "TextTable", piece: Lines) -> None:
        self.piece = piece
        self.comments: list[str] = []
        self.extra_lines = 0
        self.repeated_headers = 0
        self._table = table
        self._broken: list[tuple[int, str, str]] = []
        self._data = piece.data
        # Most large edge lists are like this, and need neither tidying nor a check of each id.
        self._only_integers = only_integers(self._data, table.delimiter)
        if not self._only_integers:
            text, self.repeated_headers = table.tidy(piece.data.decode(), self.comments)
            self._data = text.encode()

    def attempt(self, work: Callable[[Block], T]) -> list[T]:
        """Return `[work(self)]`, or nothing if rows are broken; `report_faults` then says how."""
        try:
            return [work(self)]
        except duckdb.ConversionException:
            if not self._only_integers:
                raise
            self._only_integers = False  # one is past 64 bits
            return self.attempt(work)
        except duckdb.InvalidInputException:
            if not self._find_broken_rows():
                raise
            return []

    def fetch(self, expressions: Sequence[str]) -> list[NDArray[Any]]:
        """Also account for every line: DuckDB has been seen to drop rows without a word."""
        columns = super().fetch(expressions)
        self.extra_lines = count_lines(self._data)[1] - len(columns[0])
        if self.extra_lines and sum(1 for _ in self._rows()) != len(columns[0]):
            raise InputError(
                f"{self._table.path}: from line {self.piece.first:,} on, some lines do not form "
                "rows; look for a stray quote, and if quotes are plain text, add --quote ''"
            )
        return columns

    def run(self, statement: str) -> list[NDArray[Any]]:
        return self._table.job.query(f"{statement} FROM {self._source()}")

    def cell(self, row: int, column: int) -> tuple[str, str]:
        line, values = next(islice(self._rows(), row, None), (0, []))
        return f"line {self.piece.first + line:,}", "".join(values[column : column + 1])

    def integer(self, column: int) -> str:
        if self._only_integers:
            return f"c{column}::BIGINT"
        return f"coalesce({integer_of(f'c{column}')}, {integer_of(self._table.text(column))})"

    def _find_broken_rows(self) -> bool:
        """Read the block again, to list every row that DuckDB refuses."""
        source = self._source(", store_rejects = true")
        with self._table.job.db.cursor() as db:
            db.execute(f"SELECT count(c0) FROM {source}").fetchall()
            self._broken = db.execute(
                "SELECT line, min(error_type::VARCHAR), trim(min(csv_line), chr(10)) "
                "FROM reject_errors GROUP BY line ORDER BY line"
            ).fetchall()
        return bool(self._broken)

    def report_faults(self) -> None:
        table = self._table
        ragged = [row for row in self._broken if row[1].endswith("COLUMNS")]
        table.faults.add(
            f"ragged rows, without {table.width} columns",
            len(ragged),
            lambda: self._show(ragged[0]) + "; mend them, or check --delimiter and --skip",
        )
        misquoted = [row for row in self._broken if not row[1].endswith("COLUMNS")]
        table.faults.add(
            "rows with a quote that does not close at the end of a value",
            len(misquoted),
            lambda: self._show(misquoted[0]) + "; if quotes are plain text, add --quote ''",
        )
        doubtful = [comment for comment in self.comments if table.could_be_row(comment)]
        table.faults.add(
            "lines that could be comments or rows",
            len(doubtful),
            lambda: (
                f"{quoted(doubtful[0])}; add --comment '' to read them, or "
                f"--comment '{doubtful[0][0]}' to pass over them"
            ),
        )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        table = self._table
        return lines.split_rows(self._data.decode(), table.delimiter, table.options.quote)

    def _show(self, broken: tuple[int, str, str]) -> str:
        # DuckDB counts a row as one line, however many it spans.
        text = broken[2].partition("\n")[0]
        before = (b"\n" + self._data).find(f"\n{text}\n".encode())
        line = self._data.count(b"\n", 0, before) if before >= 0 else broken[0] - 1
        return f"{quoted(text)} at line {self.piece.first + line:,}"

    def _source(self, extra: str = "") -> str:
        table = self._table
        columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(table.width))
        delimiter, quote = (c.replace("'", "''") for c in (table.delimiter, table.options.quote))
        size = len(self._data) + 1024
        return (
            f"read_csv('{table.job.as_file(self._data)}', auto_detect = false, header = false, "
            f"delim = '{delimiter}', quote = '{quote}', escape = '{quote}', new_line = '\\n', "
            f"columns = {{{columns}}}, allow_quoted_nulls = false, "
            f"buffer_size = {size}, max_line_size = {size}{extra})"
            + (" WHERE c0 IS NOT NULL" if table.width == 1 else "")  # its blank lines are NULLs
        )
