"""A matrix in a MATLAB file, which SciPy reads whole."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.npy_file import check_width, reading
from stoker.importing.arrays.sparse import SparseFile, checked
from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size
from stoker.store.npy import chunk_ranges

_FORMAT = "MATLAB"
_NUMBERS = ("double", "single", "logical", "int", "uint", "sparse")


class DenseMatrix:
    def __init__(self, name: str, values: NDArray[Any], stored_bytes: int) -> None:
        self._values = values.ravel() if len(values) == 1 else values  # MATLAB has no vectors
        self.name, self.stored_bytes = name, stored_bytes
        self.shape, self.dtype = self._values.shape, values.dtype

    def chunks(self, scratch: Path, *, turned: bool) -> Iterator[NDArray[Any]]:
        values = self._values.reshape(len(self._values), math.prod(self.shape[1:]))
        values = values.T if turned else values
        check_width(self.name, values.shape[1])
        for rows in chunk_ranges(len(values), 8 * values.shape[1]):
            yield np.ascontiguousarray(values[rows.start : rows.stop])


class SparseMatrix(SparseFile):
    def __init__(self, name: str, matrix: Any, stored_bytes: int) -> None:
        self.name, self.stored_bytes, self._matrix = name, stored_bytes, matrix
        self.shape, self.dtype = matrix.shape, matrix.dtype

    def _load(self) -> Any:
        return self._matrix


def open_matrix(name: str, path: Path, key: str | None) -> DenseMatrix | SparseMatrix:
    from scipy.io import loadmat, whosmat
    from scipy.sparse import issparse

    with _reading(path) as file:
        listed = {variable: (shape, kind) for variable, shape, kind in whosmat(file)}
        key = next(iter(listed)) if key is None and len(listed) == 1 else key
        if key not in listed:
            raise InputError(f"{path} holds the arrays {[*listed]}; name one, as in {path}:KEY")
        shape, kind = listed[key]
        if not kind.startswith(_NUMBERS) or len(shape) != 2:
            raise InputError(f"{name} is a {kind} of shape {shape}, but must be a numeric matrix")
        # A logical matrix may be sparse too.
        needed = 8 * (shape[1] if kind in ("sparse", "logical") else math.prod(shape))
        if needed > (free := available_memory()):
            raise InputError(
                f"{name} is read whole, which takes {format_size(needed)} of memory with "
                f"{format_size(free)} free; make room, or save it as a .npy file"
            )
        values, size = loadmat(file, variable_names=[key])[key], path.stat().st_size
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {values.dtype} values, but must hold real numbers")
        if issparse(values):
            return SparseMatrix(name, checked(values), size)
        return DenseMatrix(name, values, size)


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    from scipy.io.matlab import MatReadError, matfile_version

    with path.open("rb") as file, reading(str(path), _FORMAT), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if matfile_version(file)[0] == 2:
                raise InputError(
                    f"{path} is in MATLAB's format 7.3; save it again with save(..., '-v7')"
                )
            yield file
        except (MatReadError, OSError, MemoryError) as error:
            raise ValueError(error) from None
