"""Delimited text tables. DuckDB parses them, told everything and allowed to guess nothing."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from stoker.errors import InputError
from stoker.formats.faults import Faults, quoted
from stoker.formats.job import Job
from stoker.formats.tables import dialect, lines
from stoker.formats.tables.base import Block, Number, T, Table, float_of, is_whole, trimmed
from stoker.formats.tables.header import find_start
from stoker.formats.tables.lines import Lines, TextOptions
from stoker.formats.tables.text_block import TextBlock

_MAX_COLUMNS = 10_000
# How pandas and `numpy.savetxt` write a column of integers that has passed through floats.
_FLOAT_SPELLING = re.compile(r"-?(0|[1-9]\d*)\.0+|-?\d\.\d{18}e\+\d\d|nan")
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


class TextTable(Table):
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
        head = next(lines.read_lines(path, options), Lines(b"", 1, 0)).data.decode()
        comments: list[str] = []
        text = lines.blank_comments(head, options, comments.append)
        sample = dialect.take_sample(path, text, options)
        if sample.width > _MAX_COLUMNS:
            raise InputError(
                f"{path} has {sample.width:,} columns, and the limit is {_MAX_COLUMNS:,}; "
                "give wide features as a .npy file"
            )
        start, has_header = 0, bool(options.header)
        if sample.rows and titles:
            start, has_header = find_start(path, sample, options.header, asked)
        if start + has_header >= len(sample.rows):
            hint = "; if # or % does not start a comment, add --comment ''" if comments else ""
            raise InputError(f"{path} has no rows of data{hint}")

        self.delimiter, self.width = sample.delimiter, sample.width
        # Comments just above the first row stay in, to be checked like those below it.
        above = "\n".join(text.split("\n", sample.lines[start + has_header])[:-1]).rstrip()
        self._lines_before_data = above.count("\n") + 1 if above else 0
        # A header like 0,1 is also a valid row, so its repeats are data.
        worded = has_header and not all(map(dialect.is_number, sample.rows[start][: self.width]))
        self._header_line = text.split("\n", sample.lines[start] + 1)[-2] if worded else None
        self._sample = [r for r in sample.rows[start + has_header :] if dialect.fits(r, self.width)]
        self._all_numeric = all(map(self.is_numeric, range(self.width)))
        self.names = self._commented_names(head, sample.lines[start])
        if has_header:
            self.names = (sample.rows[start] + [""] * self.width)[: self.width]
        if has_header and options.header is None:
            job.note(f"{path}: the header is {quoted(self.delimiter.join(self.names))}.")
        if start:
            title = quoted(self.delimiter.join(sample.rows[0]))
            job.note(f"{path}: title lines passed over: {start}. The first is {title}.")

    def scan(self, work: Callable[[Block], T]) -> Iterator[tuple[Block, T]]:
        def attempt(piece: Lines) -> tuple[TextBlock, list[T]]:
            block = TextBlock(self, piece)
            return block, block.attempt(work)

        comments = headers = long_rows = 0
        self.faults = Faults(str(self.path))
        with self.job.progress(f"Reading {self.path.name}", self.path.stat().st_size) as advance:
            for block, results in self.job.map(attempt, self._pieces()):
                block.report_faults()
                comments += len(block.comments)
                headers += block.repeated_headers
                long_rows += block.extra_lines
                advance(block.piece.file_bytes)
                yield from ((block, result) for result in results)
        self.faults.check()
        if comments:
            self.job.note(f"{self.path}: comment lines passed over: {comments:,}.")
        if headers:
            self.job.note(f"{self.path}: repeats of the header passed over: {headers:,}.")
        if long_rows:
            self.job.note(f"{self.path}: lines that continue a quoted value: {long_rows:,}.")

    def text(self, column: int) -> str:
        value = trimmed(f"c{column}")
        sample = [row[column] for row in self._sample if not dialect.is_missing(row[column])]
        if not sample or not all(map(_FLOAT_SPELLING.fullmatch, sample)):
            return value
        number = f"TRY_CAST({value} AS DOUBLE)"
        whole = (
            f"regexp_full_match({value}, '{_FLOAT_SPELLING.pattern}') AND {is_whole(number, 2**53)}"
        )
        return f"CASE WHEN {whole} THEN {number}::BIGINT::VARCHAR ELSE {value} END"

    def numbers(self, columns: Sequence[int]) -> list[Number]:
        sample = (row[column] for row in self._sample for column in columns)
        mark = self.options.decimal or dialect.decimal_mark(self.path, sample)
        other = "," if mark == "." else "."

        def plain(value: str) -> str:
            if self.options.decimal:  # so the other mark can only group thousands
                grouped = rf"'[+-]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?'"
                value = (
                    f"CASE WHEN regexp_full_match(trim({value}), {grouped}) "
                    f"THEN replace({value}, '{other}', '') ELSE {value} END"
                )
            return value if mark == "." else f"translate({value}, ',.', '.,')"

        return [Number(column, float_of(plain(f"c{column}"))) for column in columns]

    def is_numeric(self, column: int) -> bool:
        return dialect.holds_numbers(row[column] for row in self._sample)

    def starts_with_integers(self) -> bool:
        return all(value.removeprefix("-").isdecimal() for row in self._sample for value in row)

    def filled_columns(self) -> list[int]:
        return [c for c in range(self.width) if self.names[c] or any(r[c] for r in self._sample)]

    def tidy(self, text: str, comments: list[str]) -> tuple[str, int]:
        """Blank all that is not a row, adding to `comments`, and count the header's repeats."""
        text = lines.blank_comments(text, self.options, comments.append)
        if self._all_numeric and "#" in self.options.markers and "#" in text:
            text = re.sub(r"(?<=\d)[ \t]+#(?=\s).*", "", text)
        headers = 0
        if self._header_line:  # files that were joined end to end each bring their own
            text, headers = re.subn(rf"\n{re.escape(self._header_line)}(?=\n)", "\n", "\n" + text)
            text = text[1:]
        return lines.even_spacing(text, self.delimiter, self.options.quote), headers

    def could_be_row(self, comment: str) -> bool:
        """Whether a comment line might instead be about an id like #python, or start with #N/A."""
        if self.options.comment is not None or not re.match(r".\w", comment):
            return False
        values = self._split(comment)
        return len(values) == self.width and (
            values[0] in _SPREADSHEET_ERRORS or not self.is_numeric(0)
        )

    def _pieces(self) -> Iterator[Lines]:
        pieces = lines.read_lines(self.path, self.options)
        for data, first, size in islice(pieces, 1):
            *before, data = data.split(b"\n", self._lines_before_data)
            yield Lines(data, first + len(before), size)
        yield from pieces

    def _split(self, line: str) -> list[str]:
        line = lines.even_spacing(line + "\n", self.delimiter, self.options.quote)
        return next(lines.split_rows(line, self.delimiter, self.options.quote), (0, []))[1]

    def _commented_names(self, text: str, first_row: int) -> list[str]:
        """Take names from a comment above the first row, as SNAP and `numpy.savetxt` write."""
        above = text.split("\n", first_row)[first_row - 1] if first_row else ""
        names = self._split(above.lstrip(self.options.markers + " "))
        is_comment = above[:1] in self.options.markers
        if is_comment and len(names) == self.width and not any(map(dialect.is_number, names)):
            return names
        return [""] * self.width
