"""What `scipy.sparse.save_npz` wrote. A few bytes can claim any shape, so that is checked first."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from stoker.importing.arrays.npy_file import NpyFile, check_width, keys_of, reading
from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size
from stoker.store.npy import chunk_ranges

_INDICES = {"shape", "indices", "indptr", "row", "col", "coords", "offsets"}
_COPIES_IN_MEMORY = 3  # as saved, in another form, and the indices between them
# Room for a matrix with one value in 50,000 cells, which takes about two bytes compressed.
_FREE_CELLS = 250_000_000
_CELLS_PER_BYTE = 25_000


def is_sparse(keys: Collection[str]) -> bool:
    return {"format", "shape", "data"} <= set(keys)


class SparseFile:
    def __init__(self, path: Path) -> None:
        self.name, self.stored_bytes, self._path = str(path), path.stat().st_size, path
        members = {key: NpyFile(f"{path}:{key}", path, key) for key in keys_of(path)}
        shape, self.dtype = members["shape"], members["data"].dtype
        whole = all(members[key].dtype.kind in "iu" for key in members.keys() & _INDICES)
        if not whole or shape.shape != (2,) or shape.whole().min() < 0:
            raise InputError(f"{path} is sparse, but is damaged or does not have 2 dimensions")
        self.shape: tuple[int, int] = tuple(shape.whole().tolist())
        needed = _COPIES_IN_MEMORY * sum(member.nbytes for member in members.values())
        if needed > (free := available_memory()):
            raise InputError(
                f"{path} is sparse, so it is read whole, which takes {format_size(needed)} of "
                f"memory with {format_size(free)} free; make room, or save it as a dense .npy file"
            )

    def check_dense_size(self) -> None:
        count, width = self.shape
        check_width(self.name, width)
        if count * width > _FREE_CELLS + _CELLS_PER_BYTE * self.stored_bytes:
            raise InputError(
                f"{self.name} claims {count:,} by {width:,} values in {self.stored_bytes:,} "
                f"bytes. It would be stored dense, so the limit is {_FREE_CELLS:,} plus "
                f"{_CELLS_PER_BYTE:,} per byte; check its shape, or drop its empty columns"
            )

    def dense_chunks(self) -> Iterator[NDArray[Any]]:
        with reading(self.name):
            matrix = self._load().tocsr()
            for rows in chunk_ranges(self.shape[0], self.shape[1] * 8):
                yield matrix[rows.start : rows.stop].toarray()

    def cells(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The rows, columns and values that are not zero. Repeats add up, as in SciPy."""
        with reading(self.name):
            matrix = self._load().tocoo()
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        return matrix.row, matrix.col, matrix.data

    def _load(self) -> Any:
        import scipy.sparse

        return checked(scipy.sparse.load_npz(self._path))


def checked(matrix: Any) -> Any:
    """Conversions trust the indices, and SciPy's own check passes over a matrix that ends at 0."""
    if matrix.format in ("csr", "csc", "bsr"):
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("its index pointers fall")
        matrix.check_format(full_check=True)
    return matrix
