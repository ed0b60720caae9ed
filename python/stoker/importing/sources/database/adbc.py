"""Databases that are read through ADBC. Each table passes through a Parquet file in the scratch."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stoker.importing.faults import first_line
from stoker.importing.job import Job
from stoker.importing.readers import NoRows, Table
from stoker.importing.readers.base import SAMPLE_ROWS
from stoker.importing.readers.parquet import ParquetTable
from stoker.importing.readers.parquet_file import BLOCK_BYTES
from stoker.importing.sources.database.base import Database
from stoker.runtime.errors import InputError


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def driver(name: str) -> Any:
    try:
        return import_module(f"adbc_driver_{name}.dbapi")
    except ImportError:
        raise InputError(
            f"reading this database needs its driver: pip install adbc-driver-{name}"
        ) from None


class AdbcDatabase(Database):
    """All that it reads lies in one transaction, which it never commits."""

    def __init__(self, job: Job, name: str, connection: Any, begin: Iterable[str]) -> None:
        self.name, self._job, self._connection = name, job, connection
        self._errors = import_module("adbc_driver_manager").Error, pa.ArrowException, OSError
        job.files.enter_context(connection)
        for statement in begin:
            self._run(statement)

    def head(self, name: str) -> Table:
        with self._copy(name, f" LIMIT {SAMPLE_ROWS}") as table:
            return table

    @contextmanager
    def whole(self, name: str) -> Iterator[Table]:
        with self._copy(name, "") as table:
            yield table

    @abstractmethod
    def _batches(self, name: str, limit: str) -> Iterator[pa.RecordBatch]:
        """The table's rows, in types that Parquet has. There may be no batch, or empty ones."""

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except self._errors as error:
            raise InputError(f"{self.name} cannot be read: {first_line(error)}") from None

    def _run(self, statement: str) -> None:
        with self._cursor() as cursor:
            cursor.executescript(statement)

    def _rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            cursor.execute(query, parameters or None)
            return list(cursor.fetchall())

    def _stream(self, query: str) -> Iterator[pa.RecordBatch]:
        with self._cursor() as cursor:
            cursor.execute(query)
            for batch in cursor.fetch_record_batch():
                batch.validate(full=True)
                yield batch

    @contextmanager
    def _copy(self, name: str, limit: str) -> Iterator[Table]:
        path = self._job.scratch / "table.parquet"
        try:
            _write(path, self._batches(name, limit))
            yield ParquetTable(self._job, path, Path(name))
        finally:
            path.unlink(missing_ok=True)


def _write(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    groups = _groups(batches)
    if (first := next(groups, None)) is None:
        raise NoRows
    with pa.OSFile(bytes(path), "wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)


def _groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= BLOCK_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
