"""Arrays that stay on disk, and are read a range at a time."""

import math
import os
import tempfile
from collections.abc import Callable, Sequence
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
        self, file: BinaryIO, where: Path, start: int, dtype: DTypeLike, shape: Sequence[int]
    ) -> None:
        self._file, self._where, self._start = file, where, start
        self._dtype, self._rows, self._row_shape = np.dtype(dtype), shape[0], shape[1:]
        self._row_bytes = self._dtype.itemsize * math.prod(self._row_shape)

    def __len__(self) -> int:
        return self._rows

    def read(self, begin: int = 0, end: int | None = None) -> NDArray[Any]:
        end = self._rows if end is None else end
        rows = np.empty((end - begin, *self._row_shape), self._dtype)
        self._transfer(os.preadv, rows, begin)
        return rows

    def append(self, rows: NDArray[Any]) -> None:
        self._transfer(os.pwritev, np.ascontiguousarray(rows, self._dtype), self._rows)
        self._rows += len(rows)

    def _transfer(self, call: Callable[..., int], rows: NDArray[Any], first: int) -> None:
        rest, at = rows.reshape(-1).view(np.uint8), self._start + first * self._row_bytes
        while len(rest):
            try:
                done = call(self._file.fileno(), [rest], at)
            except OSError as error:
                error.filename = os.fspath(self._where)
                raise
            if not done:
                raise InputError(f"{self._where} was cut short while it was being read")
            rest, at = rest[done:], at + done


class Files(ExitStack):
    """Opens arrays for as long as its block lasts. New ones have no name, so a kill leaves none."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = folder or Path(tempfile.gettempdir())

    def more(self) -> "Files":
        """Others in the same folder, which may go sooner."""
        return Files(self._folder)

    def open(self, store: StoreReader, array: Array) -> DiskArray:
        file = self.enter_context(os.fdopen(store.descriptor(array), "rb"))
        path = store.path / array.file
        return DiskArray(file, path, DATA_OFFSET, DTYPES[array.dtype], array.shape)

    def new(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> DiskArray:
        file = self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        return DiskArray(file, self._folder, 0, dtype, (0, *row_shape))

    def save(self, values: NDArray[Any]) -> DiskArray:
        array = self.new(values.dtype, values.shape[1:])
        array.append(values)
        return array
