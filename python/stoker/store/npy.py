"""The .npy files of a store: an ordinary header, padded so that the data starts on a page."""

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import store as native
from stoker.store.manifest import DTYPES, Array, Narrowed
from stoker.store.rows import encode_rows

DATA_OFFSET = native.DATA_OFFSET
# Arrays are read, written and computed in pieces of this size, which bounds memory and the wait
# for Ctrl-C.
CHUNK_BYTES = 16 << 20

Chunks = Iterator[tuple[range, NDArray[Any]]]
"""An array's rows, some at a time, with their numbers."""


def chunk_ranges(count: int, item_bytes: int) -> list[range]:
    """Cut `count` items into consecutive ranges of about CHUNK_BYTES."""
    step = max(1, CHUNK_BYTES // max(1, item_bytes))
    return [range(start, min(count, start + step)) for start in range(0, count, step)]


def read_rows(file: BinaryIO, array: Array) -> Chunks:
    """Unlike a mapping, it leaves nothing resident. A scalar counts as one row."""
    count, *row_shape = array.shape or [1]
    file.seek(DATA_OFFSET)
    for chunk in chunk_ranges(count, max(array.row_bytes, 8)):  # A row's place takes 8 bytes.
        data = file.read(len(chunk) * array.row_bytes)
        yield chunk, np.frombuffer(data, DTYPES[array.dtype]).reshape(len(chunk), *row_shape)


class ArrayWriter:
    """Appends rows to a file whose length need not be known beforehand."""

    def __init__(self, file: BinaryIO, dtype: str, row_shape: Sequence[int]) -> None:
        self.path = Path(file.name)
        self._file = file
        self._dtype = dtype
        self._row_shape = list(row_shape)
        self._rows = 0
        self._crc32 = 0
        file.seek(DATA_OFFSET)

    def append(self, rows: NDArray[Any]) -> None:
        """Write `rows`, converted to the file's dtype."""
        assert list(rows.shape[1:]) == self._row_shape
        for chunk in chunk_ranges(len(rows), rows[:1].nbytes):
            data = np.ascontiguousarray(rows[chunk.start : chunk.stop], DTYPES[self._dtype])
            start = self._file.tell()
            self._file.write(data.reshape(-1).view(np.uint8).data)
            self._crc32 = zlib.crc32(data.data, self._crc32)
            # On dirty pages this starts write-back, so that the final sync has little left to do.
            os.posix_fadvise(self._file.fileno(), start, data.nbytes, os.POSIX_FADV_DONTNEED)
        self._rows += len(rows)

    def finish(self, shape: Sequence[int] | None = None) -> Array:
        """Close the file and describe it. `shape` gives the same values another shape."""
        shape = [self._rows, *self._row_shape] if shape is None else list(shape)
        self._file.seek(0)
        self._file.write(native.npy_header(self._dtype, shape))
        self._file.close()
        return Array(self.path.name, self._dtype, shape, f"{self._crc32:08x}")


class NarrowingWriter(ArrayWriter):
    """Takes rows of floats, and stores them in fewer bits."""

    def __init__(self, file: BinaryIO, form: Narrowed) -> None:
        super().__init__(file, form.layout[0], form.layout[1:])
        self._form = form

    def append(self, rows: NDArray[Any]) -> None:
        self.append_encoded(encode_rows(rows, self._form.encoding, self._rows))

    def append_encoded(self, rows: NDArray[np.uint8]) -> None:
        super().append(rows.view(DTYPES[self._dtype]))

    def finish(self, shape: Sequence[int] | None = None) -> Array:
        return replace(super().finish(shape), narrowed=self._form)
