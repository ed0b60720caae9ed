"""Counts the cells of whole columns that pass some tests, where the first rows cannot tell."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from stoker.importing.readers.base import Table


class Test(NamedTuple):
    condition: str  # both are SQL
    text: str


class Tally(NamedTuple):
    cells: int
    example: str

    def __bool__(self) -> bool:
        return self.cells > 0


Survey = Callable[[Sequence[Test]], list[Tally]]


def survey(table: Table, columns: Sequence[int], rows: str, tests: Sequence[Test]) -> list[Tally]:
    """Read the table once. The tests and `rows`, a condition, may use only `columns`."""
    statement = counting([Test(f"{rows} AND {condition}", text) for condition, text in tests])
    scan = table.scan(lambda block: block.run(statement), columns) if tests else ()
    return added([found for _, found in scan], len(tests))


def counting(tests: Sequence[Test]) -> str:
    """A statement without its FROM, which gives a row for each test."""
    counts = ", ".join(f"count(*) FILTER ({test.condition})" for test in tests)
    examples = ", ".join(f"coalesce(min(if({c}, {text}, NULL)), '')" for c, text in tests)
    return f"SELECT unnest([{counts}]) AS cells, unnest([{examples}]) AS example"


def added(parts: Sequence[Sequence[NDArray[Any]]], length: int) -> list[Tally]:
    """Join what `counting` gave for each block."""
    return [
        Tally(
            sum(int(counts[index]) for counts, _ in parts),
            next((texts[index] for counts, texts in parts if counts[index]), ""),
        )
        for index in range(length)
    ]
