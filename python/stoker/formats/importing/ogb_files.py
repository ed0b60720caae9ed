"""Reads the files of an OGB download."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.importing.arrays import Rows
from stoker.formats.job import Job
from stoker.formats.tables import Block, TextOptions, TextTable
from stoker.formats.tables.lines import read_lines, split_rows

_BARE = TextOptions(delimiter=",", header=False, comment="")


def small_table(path: Path) -> list[list[str]]:
    pieces = read_lines(path, _BARE)
    return [row for piece in pieces for _, row in split_rows(piece.data.decode(), ",", '"')]


def count_in(name: object, values: list[Any]) -> int:
    """Return the one count in a list that has one per graph."""
    if len(values) != 1 or not str(values[0]).isdecimal():
        raise InputError(
            f"{name} must hold one count, as a node-classification set is one graph, but it holds "
            f"{len(values):,} values, starting {values[:3]}"
        )
    return int(values[0])


def csv_rows(job: Job, path: Path, count: int | None, *, integers: bool | None = None) -> Rows:
    """Open a table of numbers that should have `count` rows. Empty floats become NaN."""
    table = TextTable(job, path, _BARE, titles=False)
    columns = range(table.width)
    whole = table.starts_with_integers() if integers is None else integers
    numbers = [number.sql for number in table.numbers(columns)]

    def fetch(block: Block) -> list[NDArray[Any]]:
        return block.fetch([block.integer(column) for column in columns] if whole else numbers)

    def chunks() -> Iterator[NDArray[Any]]:
        seen = 0
        for block, values in table.scan(fetch):
            bad = np.stack([np.ma.getmaskarray(column) for column in values], axis=1)
            table.report("values that are not integers", block, bad, columns)
            seen += len(bad)
            if count is None or seen <= count:
                yield np.stack([np.ma.filled(column, 0) for column in values], axis=1)
        if count not in (None, seen):
            raise InputError(f"{path} has {seen:,} rows, but the download declares {count:,}")

    return Rows(
        str(path), count or 0, table.width, np.dtype("int64" if whole else "float32"), chunks
    )
