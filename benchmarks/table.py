"""The table that every benchmark ends with."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool | None = None
    """None where there is no target."""


def print_table(rows: Iterable[Row]) -> None:
    """Prints Markdown, so that the figures can go into the docs as they are."""
    verdicts = {None: "", True: "met", False: "MISSED"}
    lines = [("Measure", "Result", "Target", "")]
    lines += [(row.measure, row.result, row.target, verdicts[row.met]) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    for cells in [lines[0], ["-" * width for width in widths], *lines[1:]]:
        print("|", " | ".join(map(str.ljust, cells, widths)), "|")
    print(flush=True)
