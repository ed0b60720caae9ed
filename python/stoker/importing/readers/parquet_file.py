"""Streams some columns of a Parquet file in bounded memory, whatever its row groups' size."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate, chain, groupby, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from stoker.importing.faults import first_line
from stoker.importing.job import Job
from stoker.importing.readers import arrow
from stoker.runtime.errors import InputError

BLOCK_BYTES = 16 << 20
_BUFFER_BYTES = 16 << 10  # for each column; without one, pyarrow reads its whole row group
# A column's reader holds a page and a dictionary, each as stored and decoded. Writers keep each
# to about 1 MiB.
_PAGE_BYTES = 1 << 20
_PAGES_HELD = 4


class ParquetFile:
    def __init__(self, job: Job, path: Path) -> None:
        self._job, self._path = job, path
        self._metadata: pq.FileMetaData | None = None
        with self._open() as file:
            self._metadata, self.schema = file.metadata, file.schema_arrow
            self.num_rows: int = file.metadata.num_rows
            groups = [*map(file.metadata.row_group, range(file.num_row_groups))]
            self._groups = [index for index, group in enumerate(groups) if group.num_rows > 0]
            if self.num_rows != sum(groups[index].num_rows for index in self._groups):
                raise self._damaged("its row groups do not add up")
        # Each part of a nested column is stored as a column of its own.
        ends = [0, *accumulate(map(arrow.count_leaves, self.schema.types))]
        self._leaves = [range(start, stop) for start, stop in pairwise(ends)]
        self._row_bytes, chunk_bytes = self._sizes(ends[-1])
        self._reader_bytes = _BUFFER_BYTES + _PAGES_HELD * np.minimum(chunk_bytes, _PAGE_BYTES)

    def head(self, most_rows: int) -> list[pa.Array]:
        """The first rows of every column."""
        columns = range(len(self.schema))
        length = min(most_rows, self._block_rows(columns))
        heads = (next(self._read(part, length, self._groups)) for part in self._parts(columns))
        arrays = list(chain.from_iterable(heads))
        length = min(map(len, arrays))  # a dictionary ends a batch with its row group
        return [array[:length] for array in arrays]

    def blocks(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield the rows of `columns`, which are in order, some at a time."""
        length, parts = self._block_rows(columns), self._parts(columns)
        if len(parts) == 1:
            yield from self._read(columns, length, self._groups)
            return
        for group in self._groups:
            with ExitStack() as files:
                copies = [files.enter_context(TemporaryFile(dir=self._job.scratch)) for _ in parts]
                for part, copy in zip(parts, copies, strict=True):
                    _write(copy, self._read(part, length, [group]))
                for batches in zip(*map(pa.ipc.open_stream, copies), strict=True):
                    yield [array for batch in batches for array in batch.columns]

    def _sizes(self, num_leaves: int) -> NDArray[np.float64]:
        """The most that a row, and a row group, of each stored column takes when decoded."""
        size = "greatest(8.0::DOUBLE * num_values, total_uncompressed_size, 8 * rows::DOUBLE)"
        # pyarrow aborts the process when asked about a column whose statistics are damaged.
        with self._path.open("rb") as file:  # DuckDB would read * and [ in a path as patterns
            try:
                sizes = self._job.query(
                    f"SELECT max({size} / rows), max({size}) FROM (SELECT *, row_group_num_rows AS "
                    f"rows FROM parquet_metadata('/proc/self/fd/{file.fileno()}')) WHERE rows > 0 "
                    "GROUP BY column_id ORDER BY column_id"
                )
            except duckdb.OutOfMemoryException:
                raise
            except (duckdb.Error, UnicodeError) as error:
                raise self._damaged(first_line(error)) from None
        if self.num_rows and len(sizes[0]) != num_leaves:
            raise self._damaged("its row groups do not hold its columns")
        return np.stack(sizes)

    def _parts(self, columns: Sequence[int]) -> list[list[int]]:
        """Group the columns so that the readers of one group fit in memory together."""
        held = accumulate(
            sum(self._reader_bytes[leaf] for leaf in self._leaves[c]) for c in columns
        )
        part_of = {
            c: size // (self._job.memory // 8) for c, size in zip(columns, held, strict=True)
        }
        return [list(part) for _, part in groupby(columns, part_of.get)]

    def _block_rows(self, columns: Sequence[int]) -> int:
        return max(1, int(BLOCK_BYTES // self._row_bytes[self._leaves_of(columns)].sum()))

    def _leaves_of(self, columns: Sequence[int]) -> list[int]:
        return [leaf for column in columns for leaf in self._leaves[column]]

    def _read(
        self, columns: Sequence[int], length: int, groups: list[int]
    ) -> Iterator[list[pa.Array]]:
        with self._open() as file:
            left = sum(file.metadata.row_group(group).num_rows for group in groups)
            # By number, since names may repeat, or hold the dots that pyarrow reads as nesting.
            leaves = self._leaves_of(columns)
            for batch in file.reader.iter_batches(length, groups, leaves, use_threads=False):
                batch.validate(full=True)
                if (left := left - batch.num_rows) < 0:
                    break
                yield [*map(arrow.plain, batch.columns)]
        if left:
            raise self._damaged("it does not hold the rows that it declares")

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        # Given a path as text, pyarrow might take it for the address of another file system.
        with pa.OSFile(bytes(self._path)) as file:
            try:
                yield pq.ParquetFile(
                    file,
                    metadata=self._metadata,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit="us",  # Spark's; as ns, the year 9999 wraps round
                )
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise self._damaged(first_line(error)) from None

    def _damaged(self, reason: str) -> InputError:
        return InputError(f"{self._path} cannot be read as Parquet: {reason}")


def _write(file: IO[bytes], blocks: Iterator[list[pa.Array]]) -> None:
    """Write an Arrow stream, and leave `file` at its start."""
    batches = (pa.RecordBatch.from_arrays(arrays, [""] * len(arrays)) for arrays in blocks)
    first = next(batches)
    with pa.ipc.new_stream(file, first.schema) as stream:
        for batch in chain([first], batches):
            stream.write_batch(batch)
    file.seek(0)
