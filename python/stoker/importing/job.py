"""What the steps of one import share: a budget, a database, and a way to speak to the user."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import numpy as np
from numpy.typing import NDArray

from stoker._native.engine.core import usable_cores
from stoker._native.engine.importing import keep_freed_memory, open_memory_file
from stoker.importing.faults import first_line
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, outermost
from stoker.store.npy import chunk_ranges

T = TypeVar("T")
U = TypeVar("U")

# Whatever the machine's zone and locale.
IN_UTC = "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'"

_BYTES_PER_WORKER = 256 << 20
_BYTES_PER_ITEM = 32 << 20
# `sql` fetches a tenth faster than `execute`, but binds twice, which is slow with many columns.
_LONG_STATEMENT = 4000


@dataclass(frozen=True)
class Job:
    """Of `memory`, DuckDB may take 3/8; the edge sorter, an id table and `map` 1/8 each."""

    db: duckdb.DuckDBPyConnection
    scratch: Path
    memory: int
    pool: ThreadPoolExecutor
    files: ExitStack
    progress: Progress
    note: Callable[[str], None]
    _thread: threading.local = field(default_factory=threading.local)

    def as_file(self, data: bytes) -> str:
        """Return a path that holds `data` until this thread's next call, which reuses its pages."""
        if not hasattr(self._thread, "file"):
            self._thread.file = self.files.enter_context(os.fdopen(open_memory_file(), "wb"))
        file = self._thread.file
        file.seek(0)
        file.write(data)
        file.truncate()
        return f"/proc/self/fd/{file.fileno()}"

    def map(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """Like `map`, on the worker threads, running a bounded number of items ahead."""
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(self.pool.submit(work, item))
            if len(pending) * _BYTES_PER_ITEM >= self.memory // 8:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def query(self, sql: str, **views: object) -> list[NDArray[Any]]:
        """Return a query's columns, masked where they are NULL. Any thread may call this.

        The query may read each of `views`, an Arrow stream, by its name.
        """
        with self.db.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            for name, view in views.items():
                cursor.register(name, view)
            rows = cursor.sql(sql) if len(sql) < _LONG_STATEMENT else cursor.execute(sql)
            columns: dict[str, Any] = {} if rows is None else rows.fetchnumpy()
        return list(columns.values())

    def append(self, table: str, columns: dict[str, NDArray[Any]]) -> None:
        with self.db.cursor() as cursor:
            cursor.register("incoming", {k: np.ascontiguousarray(v) for k, v in columns.items()})
            cursor.execute(f"INSERT INTO {table} FROM incoming")

    def count(self, rows: str) -> int:
        """Count the rows of a table, which a WHERE clause may follow."""
        return int(self.query(f"SELECT count(*) FROM {rows}")[0][0])

    def stream(self, table: str, columns: str) -> Iterator[list[NDArray[Any]]]:
        """Read a table of the database in order, some rows at a time."""
        for rows in chunk_ranges(self.count(table), 64):
            yield self.query(
                f"SELECT {columns} FROM {table} WHERE rowid BETWEEN {rows[0]} AND {rows[-1]}"
            )


@contextmanager
def start_job(
    scratch: Path, memory: int, progress: Progress, note: Callable[[str], None]
) -> Iterator[Job]:
    keep_freed_memory()  # or glibc returns each block's buffers, and page faults add a quarter
    workers = max(1, min(usable_cores(), memory // _BYTES_PER_WORKER))
    settings: dict[str, Any] = {
        "memory_limit": f"{memory * 3 // 8}B",
        "threads": workers,
        "temp_directory": os.fspath(scratch / "duckdb"),
        "autoinstall_known_extensions": False,
        "enable_external_file_cache": False,
    }
    try:
        with ExitStack() as files, duckdb.connect(config=settings) as db:
            db.execute(IN_UTC)
            pool = ThreadPoolExecutor(workers)
            try:
                yield Job(db, scratch, memory, pool, files, outermost(progress), note)
            finally:
                pool.shutdown(cancel_futures=True)
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        raise InputError(
            f"the import needs a larger --memory or more room beside --out: {first_line(error)}"
        ) from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None  # DuckDB's word for Ctrl-C
        raise
