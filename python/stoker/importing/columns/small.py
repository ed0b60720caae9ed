"""Reads whole columns of a table that fits in memory, such as ids to score or labels with times."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.fields import FieldReader
from stoker.importing.columns.kinds import plain_kinds
from stoker.importing.columns.label_sources import LabelColumns
from stoker.importing.columns.labels import Labels
from stoker.importing.columns.times import EXAMPLES, TimeColumn
from stoker.importing.job import Job, start_job
from stoker.importing.readers import Table, TextOptions, open_columns
from stoker.importing.readers.spelling import Spelling
from stoker.runtime.errors import InputError
from stoker.runtime.progress import silent
from stoker.store.columns import Kind

_MEMORY = 1 << 30


@contextmanager
def small_job() -> Iterator[Job]:
    """A job of its own, for work outside an import. Its notes go nowhere."""
    with (
        TemporaryDirectory() as scratch,
        start_job(Path(scratch), _MEMORY, silent, lambda note: None) as job,
    ):
        yield job


class SmallTable:
    """Text or Parquet, read as `stoker import` reads it. Each call reads the file once more."""

    def __init__(self, path: Path, asked: Collection[str], options: TextOptions) -> None:
        self.path, self._asked, self._options = path, asked, options
        with self._open() as table:
            self._layout, self.names = table, table.names

    def column(self, wanted: str, flag: str) -> int:
        """Find a column by name or position. `flag` is what the user gave it with."""
        return self._layout.column(wanted, flag)

    def ids(self, column: int) -> list[str]:
        with self._open() as table:
            return list(_required(table, column, table.id(column), "empty ids"))

    def texts(self, column: int) -> list[str]:
        """With '' for an empty cell."""
        with self._open() as table:
            return list(_required(table, column, f"coalesce({table.text(column)}, '')", ""))

    def times(self, column: int, time_format: str | None = None) -> NDArray[np.int64]:
        """In microseconds since 1970 UTC. Every row must have one."""
        with self._open() as table:
            time = TimeColumn(table, column, Spelling(None, time_format), steps=True)
            return _required(table, column, time.sql, f"values that are no times, {EXAMPLES}")

    def numbers(self, column: int) -> NDArray[np.float64]:
        """With NaN for a gap."""
        with self._open() as table:
            reader = FieldReader(table, {column: Kind.NUMBER}, Spelling())
            blocks = table.scan(reader.read, [column])
            parts = [reader.checked(block, rows, None, "values") for block, rows in blocks]
        rows = np.concatenate(parts, dtype=np.float64)
        return rows.ravel() if rows.shape[1] == 1 else rows

    def time_columns(self) -> list[int]:
        """Those that hold dates, by their type or as text."""
        with self._open() as table:
            kinds = plain_kinds(table, table.filled_columns(), Spelling())
        return [column for column, kind in kinds.items() if kind is Kind.DATE]

    @contextmanager
    def _open(self) -> Iterator[Table]:
        with small_job() as job:
            yield open_columns(job, self.path, self._options, self._asked)


def read_columns(
    path: str | os.PathLike[str], names: Collection[str] = (), header: bool | None = None
) -> SmallTable:
    """`names` are those that a header is expected to have, which helps to tell it from data."""
    return SmallTable(Path(path), names, TextOptions(header=header))


def read_labels(
    paths: Sequence[Path], wanted: str, kind: Kind | None = None, flag: str = "--label"
) -> Labels:
    """The labels in the columns `wanted` of these tables, end to end."""
    whole = None
    with small_job() as job:
        for path in paths:
            table = open_columns(job, path, TextOptions(), wanted.split(","))
            part = LabelColumns(table, table.columns(wanted, flag), kind, Spelling(), whole)
            for block, values in table.scan(part.read, part.columns):
                part.add(block, values, np.ones(len(values), bool))
            if whole and len(part.columns) != len(whole.columns):
                raise InputError(f"{flag} names other columns in {path} than in {paths[0]}")
            if whole:
                whole.extend(part)
            whole = whole or part
        assert whole
        return whole.finish()


def _required(table: Table, column: int, expression: str, problem: str) -> NDArray[Any]:
    parts = []
    for block, (values,) in table.scan(lambda block: block.fetch([expression]), [column]):
        table.report(problem, block, np.ma.getmaskarray(values)[:, None], [column])
        parts.append(np.ma.getdata(values))
    return np.concatenate(parts)
