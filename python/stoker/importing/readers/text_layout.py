"""The layout of a delimited text table, judged from its first rows, and SQL for its values."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.readers import dialect, lines, sql
from stoker.importing.readers.base import NoRows, Table, Vectors
from stoker.importing.readers.header import find_start
from stoker.importing.readers.lines import TextOptions

# How pandas and `numpy.savetxt` write a column of integers that has passed through floats.
_FLOAT_SPELLING = re.compile(r"-?(0|[1-9]\d*)\.0+|-?\d\.\d{18}e\+\d\d|nan")
# How spreadsheets and printf shorten a long integer.
_SHORTENED = r"-?\d([.,]\d{3,17}[eE]\+\d\d|([.,]\d+)?[eE]\+[1-9]\d)"
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


class TextLayout(Table):
    """All of a text table but the reading of its blocks."""

    _most_values = 0
    keeps_empty_rows = False
    """Whether a line like `,` or `""` is a row, as it is where rows have no ids."""

    def __init__(
        self,
        job: Job,
        path: Path,
        options: TextOptions,
        asked: Collection[str] = (),
        *,
        titles: bool = True,
    ) -> None:
        """Without `titles` the layout is known: the first row is data, or the header if so told."""
        super().__init__(job, path)
        self.options = options
        head = lines.read_head(path, options)
        sample = dialect.take_sample(path, head.data, options, self._most_values)
        self._require_width(sample.width)
        start, has_header = 0, bool(options.header)
        if sample.rows and titles:
            start, has_header = find_start(path, sample, options.header, asked)
        if start + has_header >= len(sample.rows):
            has_comments = any(map(self._is_comment, head.data.decode().split("\n")))
            hint = "; if # or % does not start a comment, add --comment ''" if has_comments else ""
            raise NoRows(f"{path} has no rows of data{hint}")

        self.delimiter, self.width = sample.delimiter, self._most_values or sample.width
        self.dialect = options.dialect(self.delimiter, self._most_values)
        above = head.data.decode().split("\n", sample.found[start + has_header].line)[:-1]
        self.names = self._commented_names(above[-1] if above else "")
        # Comments just above the first row stay in, to be checked like those below it.
        while above and (self._is_comment(above[-1]) or not above[-1]):
            above.pop()
        self._first_line = head.first + len(above)
        self.header: list[str] = []
        """What files that were joined end to end each bring, to be passed over."""
        if has_header:
            self.names = (sample.rows[start] + [""] * self.width)[: self.width]
            if not all(map(dialect.is_number, self.names)):  # repeats of 0,1 are data
                self.header = sample.found[start].values[: self.width]
        rows = [
            r
            for r in sample.rows[start + has_header :]
            if not self.header or r != sample.rows[start]
        ]
        self.sample = [row[: self.width] for row in rows if dialect.fits(row, self.width)]
        self.is_all_numeric = all(map(self.is_numeric, range(self.width)))
        if has_header and options.header is None:
            job.note(f"{path}: the header is {quoted(self.delimiter.join(self.names))}.")
        if start:
            title = quoted(self.delimiter.join(sample.rows[0]))
            job.note(f"{path}: title lines passed over: {start}. The first is {title}.")

    def text(self, column: int) -> str:
        return self._unless_float(column, sql.trimmed(f"c{column}"), sql.trimmed(f"c{column}"))

    def id(self, column: int) -> str:
        value = f"c{column}"
        is_shortened = f"contains({value}, '+') AND regexp_full_match({value}, '{_SHORTENED}')"
        rounded = sql.rounded_id(value)
        plain = f"CASE WHEN {is_shortened} THEN {rounded} ELSE {sql.untrimmed(value)} END"
        return self._unless_float(column, plain, rounded)

    def number(self, column: int) -> str:
        return self._number_reader([column])(f"c{column}")

    def vectors(self, columns: Sequence[int]) -> Vectors:
        number = self._number_reader(columns)
        return Vectors(list(columns), lambda block: block.matrix(columns, number))

    def is_numeric(self, column: int) -> bool:
        return dialect.holds_numbers(row[column] for row in self.sample)

    def starts_with_integers(self) -> bool:
        return all(value.removeprefix("-").isdecimal() for row in self.sample for value in row)

    def filled_columns(self) -> list[int]:
        return [c for c, name in enumerate(self.names) if name or any(r[c] for r in self.sample)]

    def could_be_row(self, comment: str) -> bool:
        """Whether a comment line might instead be about an id like #python, or start with #N/A."""
        if self.options.comment is not None or not re.match(r".\w", comment):
            return False
        values = self._split(comment)
        return len(values) == self.width and (
            values[0] in _SPREADSHEET_ERRORS or not self._starts_with_number
        )

    @cached_property
    def _starts_with_number(self) -> bool:
        return self.is_numeric(0)

    def _unless_float(self, column: int, plain: str, inexact: str) -> str:
        """SQL for `plain`, except in a column of integers that are written as floats."""
        sample = [row[column] for row in self.sample if not dialect.is_missing(row[column])]
        if not sample or not all(map(_FLOAT_SPELLING.fullmatch, sample)):
            return plain
        value = f"trim(c{column})"
        number = f"TRY_CAST({value} AS DOUBLE)"
        return (
            f"CASE WHEN NOT regexp_full_match({value}, '{_FLOAT_SPELLING.pattern}') THEN {plain} "
            f"WHEN {sql.is_whole(number, 2**53)} THEN {number}::BIGINT::VARCHAR "
            f"WHEN isfinite({number}) AND abs({number}) >= {2**53} THEN {inexact} ELSE {plain} END"
        )

    def _number_reader(self, columns: Sequence[int]) -> Callable[[str], str]:
        sample = (row[column] for row in self.sample for column in columns)
        mark = self.options.decimal or dialect.decimal_mark(self.path, sample)
        other = "," if mark == "." else "."

        def number(value: str) -> str:
            if self.options.decimal:  # so the other mark can only group thousands
                grouped = rf"'[+-]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?'"
                value = (
                    f"CASE WHEN regexp_full_match(trim({value}), {grouped}) "
                    f"THEN replace({value}, '{other}', '') ELSE {value} END"
                )
            return sql.float_of(value if mark == "." else f"translate({value}, ',.', '.,')")

        return number

    def _is_comment(self, line: str) -> bool:
        return line.lstrip(" \t").startswith(tuple(self.options.markers))

    def _split(self, line: str) -> list[str]:
        uncommented = replace(self.options, comment="").dialect(self.delimiter, self._most_values)
        rows = uncommented.first_rows(line.encode(), 1, 1, 0)
        return [value.strip() for row in rows for value in row.values]

    def _commented_names(self, above: str) -> list[str]:
        """Take names from a comment above the first row, as SNAP and `numpy.savetxt` write."""
        names = self._split(above.lstrip(self.options.markers + " "))
        is_header = len(names) == self.width and not any(map(dialect.is_number, names))
        return names if is_header and self._is_comment(above) else [""] * self.width
