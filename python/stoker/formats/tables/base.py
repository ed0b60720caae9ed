"""What text and Parquet tables have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import Faults, quoted
from stoker.formats.job import Job

T = TypeVar("T")

_POSITION = r"[+-]?\d{1,9}"


class Number(NamedTuple):
    """A FLOAT expression, and the column that it reads."""

    column: int
    sql: str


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
        """SQL for a column as BIGINT; NULL unless the integer says all that the value did."""

    def fetch(self, expressions: Sequence[str]) -> list[NDArray[Any]]:
        return self.run("SELECT " + ", ".join(f"{e} AS v{i}" for i, e in enumerate(expressions)))

    def insert(self, table: str, expressions: Sequence[str]) -> None:
        self.run(f"INSERT INTO {table} SELECT {', '.join(expressions)}")


class Table(ABC):
    """A table that is read in blocks, as many times as needed."""

    names: list[str]
    """Empty strings where there is no header."""

    def __init__(self, job: Job, path: Path) -> None:
        self.job = job
        self.path = path
        self.faults = Faults(str(path))

    @abstractmethod
    def scan(self, work: Callable[[Block], T]) -> Iterator[tuple[Block, T]]:
        """Call `work` on every block, on worker threads, and yield the results in order.

        At the end, any faults found meanwhile are raised.
        """

    @abstractmethod
    def text(self, column: int) -> str:
        """SQL for a column as trimmed text; NULL where it is empty."""

    @abstractmethod
    def numbers(self, columns: Sequence[int]) -> list[Number]:
        """SQL for these columns as FLOAT, NaN where they are not. A list column gives several."""

    @abstractmethod
    def is_numeric(self, column: int) -> bool:
        """Whether the column is meant to hold numbers; `matrix` checks that it does."""

    def filled_columns(self) -> list[int]:
        """The columns, less those that a spreadsheet left blank."""
        return list(range(len(self.names)))

    def column(self, wanted: str, flag: str) -> int:
        """Find a column by name, in any letter case, or else by position."""
        wanted = wanted.strip()
        found = self._named(wanted)
        if len(found) > 1:
            raise InputError(
                f"{flag} {quoted(wanted)} names columns {found} of {self.path}; give a position"
            )
        width = len(self.names)
        if not found and re.fullmatch(_POSITION, wanted) and -width <= int(wanted) < width:
            return int(wanted) % width
        if not found:
            names = f": {self.listing(range(width))}" if any(self.names) else ", and no header"
            raise InputError(
                f"{flag} {quoted(wanted)} is not in {self.path}, which has {width} columns "
                f"(positions 0 to {width - 1}){names}"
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

    def report(self, problem: str, block: Block, bad: NDArray[Any], columns: Sequence[int]) -> None:
        """Record the cells where `bad`, of shape [rows, columns], is true."""

        def example() -> str:
            row, index = divmod(int(bad.argmax()), len(columns))
            place, value = block.cell(row, columns[index])
            fix = "; if its comma is right, give --decimal" if "," in value else ""
            return f"{quoted(value)} at {place}, {self.title(columns[index])}{fix}"

        self.faults.add(problem, int(np.count_nonzero(bad)), example)

    def matrix(
        self, block: Block, values: Sequence[NDArray[Any]], numbers: Sequence[Number], noun: str
    ) -> NDArray[np.float32]:
        """Join the fetched `numbers` into rows, and record those that are not finite."""
        rows = np.stack(values, axis=1)
        bad = ~np.isfinite(rows)
        self.report(
            f"{noun} that are empty or not finite float32 numbers",
            block,
            bad,
            [number.column for number in numbers],
        )
        rows[bad] = 0
        return rows

    def _named(self, wanted: str) -> list[int]:
        exact = [i for i, name in enumerate(self.names) if name and name == wanted]
        folded = wanted.casefold()
        return exact or [
            i for i, name in enumerate(self.names) if name and name.casefold() == folded
        ]


def integer_of(text: str) -> str:
    """SQL for `text` as BIGINT, or NULL if, like 007 or 1.7, it would not come back the same."""
    return f"CASE WHEN TRY_CAST({text} AS BIGINT)::VARCHAR = {text} THEN {text}::BIGINT END"


def is_whole(number: str, exact_below: int) -> str:
    return f"abs({number}) < {exact_below} AND {number} = trunc({number})"


def trimmed(text: str) -> str:
    return f"nullif(trim({text}), '')"


def float_of(value: str) -> str:
    return f"coalesce(TRY_CAST({value} AS FLOAT), 'nan'::FLOAT)"
