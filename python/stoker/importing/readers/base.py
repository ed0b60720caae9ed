"""What text and Parquet tables have in common."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unicodedata import normalize

import duckdb
import numpy as np
from numpy.typing import NDArray

from stoker.importing.faults import Faults, quoted
from stoker.importing.job import Job
from stoker.importing.readers.sql import REFUSAL
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind

T = TypeVar("T")

MAX_COLUMNS = 10_000
SAMPLE_ROWS = 1000
FEWEST_SAMPLE_ROWS = 31  # however wide the table is
_POSITION = r"[+-]?\d{1,9}"


class NoRows(InputError):
    """A table is empty."""


class Block(ABC):
    """Consecutive rows of a table, whose columns SQL knows as c0, c1 and so on."""

    @abstractmethod
    def run(self, statement: str) -> list[NDArray[Any]]:
        """Complete `statement` with a FROM clause for these rows, and run it."""

    @abstractmethod
    def cell(self, row: int, column: int) -> tuple[str, str]:
        """Return where a row is, in the user's terms, and what it holds in a column."""

    @abstractmethod
    def integer(self, column: int) -> str:
        """SQL for a column of ids as BIGINT; NULL unless the integer says all that the id did."""

    @abstractmethod
    def matrix(self, columns: Sequence[int], number: Callable[[str], str]) -> NDArray[Any]:
        """These columns side by side. `number` gives the SQL that reads a value that is text."""

    def fetch(self, expressions: Sequence[str]) -> list[NDArray[Any]]:
        return self.run("SELECT " + ", ".join(f"{e} AS v{i}" for i, e in enumerate(expressions)))

    def insert(self, table: str, expressions: Sequence[str]) -> None:
        self.run(f"INSERT INTO {table} SELECT {', '.join(expressions)}")


class Vectors(NamedTuple):
    """Some columns as a matrix of unrounded floats, with NaN where a value is not a number."""

    columns: list[int]  # where each column of the matrix comes from; a list gives several
    read: Callable[[Block], NDArray[Any]]


class Table(ABC):
    """A table that is read in blocks, as many times as needed."""

    names: list[str]
    """Empty strings where there is no header."""
    sample: list[list[str]]
    """The first rows, as trimmed text."""
    index: Sequence[int] = ()
    """The columns that the file itself says are its row index."""
    metadata: Mapping[bytes, bytes] = {}
    """What else the file says of itself."""

    def __init__(self, job: Job, path: Path) -> None:
        self.job = job
        self.path = path
        self.faults = Faults(str(path))

    @abstractmethod
    def scan(
        self, work: Callable[[Block], T], columns: Sequence[int] | None = None
    ) -> Iterator[tuple[Block, T]]:
        """Call `work` on every block, on worker threads, and yield the results in order.

        The blocks need hold only `columns`. At the end, any faults found meanwhile are raised.
        """

    @abstractmethod
    def text(self, column: int) -> str:
        """SQL for a column as trimmed text in composed Unicode; NULL where it is empty."""

    @abstractmethod
    def id(self, column: int) -> str:
        """Like `text`, but different ids stay different: it keeps spaces, or stops the import."""

    @abstractmethod
    def number(self, column: int) -> str:
        """SQL for a column as DOUBLE, NaN where it is not."""

    @abstractmethod
    def vectors(self, columns: Sequence[int]) -> Vectors:
        """Prepare to read any number of columns, at a cost that follows the values alone."""

    @abstractmethod
    def is_numeric(self, column: int) -> bool:
        """Whether the column is meant to hold numbers; `finite` checks that it does."""

    def declared_kind(self, column: int) -> Kind | None:
        """What the file's own types say, if it has any. Text counts as a category."""
        return None

    def cell(self, column: int) -> str:
        """SQL for a column as trimmed text. It is quicker than `text`, for what is no name."""
        return f"trim(c{column}::VARCHAR)"

    def filled_columns(self) -> list[int]:
        """The columns, less those that a spreadsheet left blank or that pandas added."""
        return list(range(len(self.names)))

    def query(self, sql: str, **views: object) -> list[NDArray[Any]]:
        """Run a query of this table's values, which `sql.refusal` may stop."""
        try:
            return self.job.query(sql, **views)
        except duckdb.InvalidInputException as error:
            if not str(error).startswith(REFUSAL):
                raise
            raise InputError(f"{self.path}: {str(error).removeprefix(REFUSAL)}") from None

    def column(self, wanted: str, flag: str) -> int:
        """Find a column by its exact name, or in any letter case, or else by position."""
        wanted = wanted.strip()
        found = self._named(wanted)
        if len(found) > 1:
            raise InputError(
                f"{flag} {quoted(wanted)} names columns {found} of {self.path}; give a position"
            )
        width = self._positions()
        if not found and re.fullmatch(_POSITION, wanted) and -width <= int(wanted) < width:
            return int(wanted) % width
        if not found:
            names = f": {self.listing(range(len(self.names)))}"
            raise InputError(
                f"{flag} {quoted(wanted)} is not in {self.path}, which has {width} columns "
                f"(positions 0 to {width - 1}){names if any(self.names) else ', and no header'}"
            )
        return found[0]

    def columns(self, wanted: str, flag: str) -> list[int]:
        """Find columns from a list such as `age,3,5..-2`."""
        found: list[int] = []
        for item in [wanted] if self._named(wanted) else wanted.split(","):
            ends = [item] if self._named(item) else item.split("..", 1)
            first, last = self.column(ends[0], flag), self.column(ends[-1], flag)
            if first > last:
                raise InputError(f"{flag} {quoted(item)} runs backwards, from {first} to {last}")
            found += range(first, last + 1)
        return found

    def title(self, column: int) -> str:
        return f"column {quoted(self.names[column]) if self.names[column] else column}"

    def listing(self, columns: Sequence[int]) -> str:
        names = [self.title(column).removeprefix("column ") for column in columns]
        return ", ".join(names if len(names) <= 24 else [*names[:8], "...", *names[-3:]])

    def report(
        self,
        problem: str,
        block: Block,
        bad: NDArray[Any],
        columns: Sequence[int],
        remedy: str = "",
    ) -> None:
        """Record the cells where `bad`, of shape [rows, columns], is true. The scan raises them."""

        def example() -> str:
            row, index = divmod(int(bad.argmax()), len(columns))
            place, value = block.cell(row, columns[index])
            is_grouped = re.fullmatch(r"[-+\d.]*,[\d.,]+", value)
            fix = "if its comma is right, give --decimal" if is_grouped else remedy
            return f"{quoted(value)} at {place}, {self.title(columns[index])}{fix and '; '}{fix}"

        self.faults.add(problem, int(np.count_nonzero(bad)), example)

    def finite(
        self, block: Block, rows: NDArray[Any], columns: Sequence[int], noun: str
    ) -> NDArray[Any]:
        """Record the values of `rows` that float32 cannot hold, and give 0 for them."""
        with np.errstate(over="ignore"):
            bad = ~np.isfinite(rows.astype(np.float32, copy=False))
        self.report(f"{noun} that are empty or not finite float32 numbers", block, bad, columns)
        return np.where(bad, 0, rows) if bad.any() else rows

    def _require_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise InputError(
                f"{self.path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}; "
                "give wide features as a .npy file"
            )

    def _positions(self) -> int:
        """How many columns have a position; any after them have only a name."""
        return len(self.names)

    def _named(self, wanted: str) -> list[int]:
        alike = self._by_folded_name.get(_folded(wanted), [])
        return [column for column in alike if self.names[column] == wanted] or alike

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names):
            if name:
                columns[_folded(name)].append(column)
        return columns


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
