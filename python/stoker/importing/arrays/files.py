"""Arrays in users' .npy, .npz and .mat files, read some rows at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.matlab import DenseMatrix, open_matrix
from stoker.importing.arrays.npy_file import NpyFile, keys_of
from stoker.importing.arrays.sparse import SparseFile, is_sparse
from stoker.importing.faults import quoted
from stoker.runtime.errors import InputError
from stoker.store.npy import chunk_ranges

_ARRAY = re.compile(r"(.*\.(?:np[yz]|mat))(?::(.*))?", re.IGNORECASE)

Cells = tuple[NDArray[np.int64], NDArray[Any]]
"""Places in a matrix, as a row of rows and a row of columns, and the values there."""


@dataclass(frozen=True)
class Rows:
    """A matrix that can be read from the top any number of times. A vector has one column."""

    name: str
    count: int
    width: int
    dtype: np.dtype[Any]
    chunks: Callable[[], Iterator[NDArray[Any]]]
    stored_bytes: int = 0  # on disk, perhaps compressed
    names: list[str] | None = None  # of the columns, where a header gives them

    def whole(self) -> NDArray[Any]:
        return np.concatenate([np.empty((0, self.width), self.dtype), *self.chunks()])

    def require(self, count: int, noun: str) -> "Rows":
        if self.count != count:
            raise InputError(f"{self.name} has {self.count:,} rows, but there are {count:,} {noun}")
        return self

    def column(self, index: int) -> "Rows":
        def chunks() -> Iterator[NDArray[Any]]:
            return (chunk[:, [index]] for chunk in self.chunks())

        return Rows(self.name, self.count, 1, self.dtype, chunks, self.stored_bytes)


@dataclass(frozen=True)
class Entries:
    """The cells of a matrix that are not zero, row by row."""

    name: str
    shape: tuple[int, int]
    stored_bytes: int
    chunks: Callable[[], Iterator[Cells]]


def names_array(argument: str) -> bool:
    return _ARRAY.fullmatch(argument) is not None


def neighbours_of(argument: str) -> dict[str, str]:
    """The arrays in the archive of `FILE.npz[:KEY]`: for each key, its own argument."""
    match = _ARRAY.fullmatch(argument)
    keys = keys_of(Path(match[1])) if match and match[1].lower().endswith(".npz") else []
    return {key: f"{match[1]}:{key}" for key in keys if match}


def refuse_matlab_numbers(argument: str, instead: str) -> None:
    """MATLAB counts from 1, but half of its files were written by programs that count from 0."""
    if (match := _ARRAY.fullmatch(argument)) and match[1].lower().endswith(".mat"):
        raise InputError(
            f"{argument} lists nodes by number, which in a MATLAB file could count from 0 or "
            f"from 1; give {instead}, or save the numbers from 0 as a .npy file"
        )


def open_array(argument: str, scratch: Path, *, pairs: bool = False) -> Rows:
    """Open `FILE.npy` or `FILE.npz:KEY`. With `pairs`, a [2, n] array is read as [n, 2]."""
    file = _open(argument)
    if pairs and (isinstance(file, SparseFile) or len(file.shape) < 2 or 2 not in file.shape):
        square = file.shape[:1] == file.shape[1:]
        raise InputError(
            f"{argument} {'is sparse, with' if isinstance(file, SparseFile) else 'has'} shape "
            f"{file.shape}, but edges are (2, E) or (E, 2)"
            + ("; if it is an adjacency matrix, add --adjacency" if square else "")
        )
    if pairs:
        refuse_matlab_numbers(argument, "a square matrix with --adjacency")
    if isinstance(file, SparseFile):
        file.check_dense_size()
        return Rows(file.name, *file.shape, file.dtype, file.dense_chunks, file.stored_bytes)
    return _rows(file, scratch, turned=pairs and file.shape[0] == 2)


def open_along(argument: str, scratch: Path, count: int) -> Rows:
    """Open an array, turned if that gives it `count` rows or makes one row a vector."""
    file = _open(argument)
    if isinstance(file, SparseFile):
        raise InputError(
            f"{argument} is sparse, which only features, labels and adjacency matrices may be"
        )
    length, width = (*file.shape, 1)[:2]
    return _rows(file, scratch, turned=length != count and (width == count != 1 or length == 1))


def open_entries(argument: str, scratch: Path) -> Entries:
    """Open a dense or sparse matrix, whose zeros are passed over."""
    file = _open(argument)
    if file.dtype.kind not in "biuf":
        raise InputError(f"{argument} holds text, but a matrix must hold numbers")
    if isinstance(file, SparseFile):
        return Entries(file.name, file.shape, file.stored_bytes, partial(_sparse_cells, file))
    rows = _rows(file, scratch, turned=False)
    return Entries(
        rows.name, (rows.count, rows.width), rows.stored_bytes, partial(_dense_cells, rows)
    )


def in_lengths(chunks: Iterable[NDArray[Any]]) -> Callable[[int], NDArray[Any]]:
    """Return `take(n)`, which gives the next n rows of `chunks`, or as many as are left."""
    rest, held = iter(chunks), list[NDArray[Any]]()

    def take(count: int) -> NDArray[Any]:
        while sum(map(len, held)) < max(count, 1) and (chunk := next(rest, None)) is not None:
            held.append(chunk)
        rows = np.concatenate(held) if len(held) > 1 else held[0]
        held[:] = [rows[count:]]
        return rows[:count]

    return take


def _open(argument: str) -> NpyFile | DenseMatrix | SparseFile:
    match = _ARRAY.fullmatch(argument)
    assert match
    path, key = Path(match[1]), match[2]
    if path.suffix.lower() == ".mat":
        return open_matrix(argument, path, key)
    if path.suffix.lower() == ".npz":
        keys = keys_of(path)
        if key is None and is_sparse(keys):
            return SparseFile(path)
        key = keys[0] if key is None and len(keys) == 1 else key
        if key not in keys:
            raise InputError(f"{path} holds the arrays {keys}; name one, as in {path}:KEY")
    elif key is not None:
        raise InputError(f"{path} holds one array, so leave out {quoted(':' + key)}")
    file = NpyFile(argument, path, key)
    if len(file.shape) not in (1, 2):
        raise InputError(f"{argument} has shape {file.shape}, but must have 1 or 2 dimensions")
    return file


def _rows(file: NpyFile | DenseMatrix, scratch: Path, *, turned: bool) -> Rows:
    count, width = (*file.shape, 1)[:2][:: -1 if turned else 1]
    chunks = partial(file.chunks, scratch, turned=turned)
    return Rows(file.name, count, width, file.dtype, chunks, file.stored_bytes)


def _dense_cells(rows: Rows) -> Iterator[Cells]:
    start = 0
    for chunk in rows.chunks():
        row, column = np.nonzero(chunk)
        yield np.stack([start + row, column]), chunk[row, column]
        start += len(chunk)


def _sparse_cells(file: SparseFile) -> Iterator[Cells]:
    row, column, values = file.cells()
    for cells in chunk_ranges(len(values), 24):
        part = slice(cells.start, cells.stop)
        yield np.stack([row[part], column[part]], dtype=np.int64), values[part]
