"""Reads the files of an OGB download."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import sql_list
from stoker.importing.readers import Block, TextOptions, TextTable, integer_of
from stoker.importing.readers.lines import read_lines, whole_rows
from stoker.runtime.errors import InputError

_BARE = TextOptions(delimiter=",", header=False, comment="")
_MOST_LISTED_ROWS = 1 << 18
_MOST_LISTED_BYTES = 16 << 20


class _RowPerNode(TextTable):
    keeps_empty_rows = True  # pandas writes NaN as `""`

    def __init__(self, job: Job, path: Path) -> None:
        super().__init__(job, path, _BARE, titles=False)

    def chunks(self, blocks: Iterator[NDArray[Any]], count: int) -> Iterator[NDArray[Any]]:
        """Hold `blocks` to the number of rows that the download declares."""
        seen = 0
        for rows in blocks:
            seen += len(rows)
            if seen <= count:
                yield rows
        if seen != count:
            raise InputError(f"{self.path} has {seen:,} rows, but the download declares {count:,}")

    def integers(self) -> Iterator[NDArray[Any]]:
        columns = range(self.width)

        def read(block: Block) -> NDArray[Any]:
            if self.width > 2:
                return block.matrix(columns, integer_of)
            return np.ma.stack(block.fetch([*map(block.integer, columns)]), axis=1)

        for block, rows in self.scan(read):
            self.report("values that are not integers", block, np.ma.getmaskarray(rows), columns)
            yield np.ma.filled(rows, 0)

    def floats(self) -> Iterator[NDArray[Any]]:
        vectors = self.vectors(range(self.width))
        for block, rows in self.scan(vectors.read):
            yield self.finite(block, rows, vectors.columns, "values")

    def labels(self, missing: Collection[str]) -> Iterator[NDArray[Any]]:
        """NaN is how OGB says that there is no label. No other word is taken to say so."""
        text = f"coalesce({self.text(0)}, 'nan')"
        is_absent = f"lower({text}) = 'nan' OR {text} IN {sql_list(missing)}"
        for block, (numbers, absent) in self.scan(lambda b: b.fetch([self.number(0), is_absent])):
            problem = "labels that are not numbers, nor listed in --missing"
            self.report(problem, block, (np.isnan(numbers) & ~absent)[:, None], [0])
            yield np.where(absent, np.nan, numbers)[:, None]


def small_table(path: Path) -> list[list[str]]:
    """Read a list of names or counts."""
    dialect, rows, size = _BARE.dialect(","), list[list[str]](), 0
    for piece in whole_rows(path, read_lines(path, _BARE), dialect):
        size += len(piece.data)
        rows += (r.values for r in dialect.first_rows(piece.data, 0, _MOST_LISTED_ROWS + 1, size))
        if size > _MOST_LISTED_BYTES or len(rows) > _MOST_LISTED_ROWS:
            raise InputError(
                f"{path} should be a short list, but has over {_MOST_LISTED_ROWS:,} rows or "
                f"{_MOST_LISTED_BYTES >> 20} MiB; download it again"
            )
    return rows


def count_in(name: object, values: list[Any]) -> int:
    """Return the one count in a list that has one per graph."""
    if len(values) != 1 or not re.fullmatch("[0-9]{1,30}", str(values[0])):
        raise InputError(
            f"{name} must hold one count, as a node-classification set is one graph, but it holds "
            f"{len(values):,} values, starting [{', '.join(map(quoted, values[:3]))}]"
        )
    return int(values[0])


def csv_rows(job: Job, path: Path, count: int, *, integers: bool | None = None) -> Rows:
    """Open a table of numbers that should have `count` rows."""
    table = _RowPerNode(job, path)
    whole = table.starts_with_integers() if integers is None else integers
    read, dtype = (table.integers, "int64") if whole else (table.floats, "float64")
    return Rows(str(path), count, table.width, np.dtype(dtype), lambda: table.chunks(read(), count))


def csv_labels(job: Job, path: Path, count: int, missing: Collection[str]) -> Rows:
    """Open a table of class numbers, with NaN for none."""
    table = _RowPerNode(job, path)

    def chunks() -> Iterator[NDArray[Any]]:
        return table.chunks(table.labels(missing), count)

    return Rows(str(path), count, table.width, np.dtype("float64"), chunks)


def csv_nodes(job: Job, path: Path, num_nodes: int) -> Rows:
    """Read a list of some of the nodes, whose length the download does not declare."""
    table, chunks, count = _RowPerNode(job, path), [], 0
    for chunk in table.integers():
        chunks.append(chunk)
        count += len(chunk)
        if count * table.width > num_nodes:
            raise InputError(f"{path} lists more nodes than the {num_nodes:,} that there are")
    return Rows(str(path), count, table.width, np.dtype("int64"), lambda: iter(chunks))
