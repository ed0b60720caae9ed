"""Arrays that stay on disk, and are read a range at a time."""

import math
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stoker.runtime.errors import InputError
from stoker.store.manifest import DTYPES, Array
from stoker.store.npy import DATA_OFFSET
from stoker.store.reader import StoreReader


class DiskArray:
    """Unlike a mapping, it keeps nothing resident, and a failed read is an exception."""

    def __init__(
        self, file: BinaryIO, start: int, dtype: DTypeLike, row_shape: tuple[int, ...], rows: int
    ) -> None:
        self._file, self._start, self._rows = file, start, rows
        self._dtype, self._row_shape = np.dtype(dtype), row_shape
        self._row_bytes = self._dtype.itemsize * math.prod(row_shape)

    def __len__(self) -> int:
        return self._rows

    def read(self, begin: int = 0, end: int | None = None) -> NDArray[Any]:
        end = self._rows if end is None else end
        rows = np.empty((end - begin, *self._row_shape), self._dtype)
        self._file.seek(self._start + begin * self._row_bytes)
        if self._file.readinto(rows.reshape(-1).view(np.uint8).data) != rows.nbytes:  # type: ignore[attr-defined]
            raise InputError("a file of the store was cut short while it was being read")
        return rows

    def append(self, rows: NDArray[Any]) -> None:
        self._file.seek(self._start + self._rows * self._row_bytes)
        self._file.write(np.ascontiguousarray(rows, self._dtype).reshape(-1).view(np.uint8).data)
        self._rows += len(rows)


class Files(ExitStack):
    """Opens arrays for as long as its block lasts. New ones have no name, so a kill leaves none."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = folder

    def more(self) -> "Files":
        """Others in the same folder, which may go sooner."""
        return Files(self._folder)

    def open(self, store: StoreReader, array: Array) -> DiskArray:
        file = self.enter_context(os.fdopen(store.descriptor(array), "rb"))
        rows, *row_shape = array.shape
        return DiskArray(file, DATA_OFFSET, DTYPES[array.dtype], tuple(row_shape), rows)

    def new(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> DiskArray:
        file = self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        return DiskArray(file, 0, dtype, row_shape, 0)

    def save(self, values: NDArray[Any]) -> DiskArray:
        array = self.new(values.dtype, values.shape[1:])
        array.append(values)
        return array
