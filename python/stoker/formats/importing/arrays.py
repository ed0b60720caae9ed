"""Arrays in users' files, read some rows at a time: .npy, .npz and WholeGraph's parts."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.npy import CHUNK_BYTES, chunk_ranges

_ARRAY = re.compile(r"(.*\.np[yz])(?::(.*))?", re.IGNORECASE)
_PART = re.compile(r"(.*)_part_(\d+)_of_(\d+)")
_MOST_CURSORS = 2


@dataclass(frozen=True)
class Rows:
    """A matrix that can be read from the top any number of times. A vector has one column."""

    name: str
    count: int
    width: int
    dtype: np.dtype[Any]
    chunks: Callable[[], Iterator[NDArray[Any]]]

    def whole(self) -> NDArray[Any]:
        return np.concatenate([np.empty((0, self.width), self.dtype), *self.chunks()])

    def require(self, count: int, noun: str) -> "Rows":
        if self.count != count:
            raise InputError(f"{self.name} has {self.count:,} rows, but there are {count:,} {noun}")
        return self


def names_array(argument: str) -> bool:
    return _ARRAY.fullmatch(argument) is not None


def keys_of(path: Path) -> list[str]:
    with _reading(str(path)), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def open_array(argument: str, scratch: Path, *, pairs: bool = False) -> Rows:
    """Open `FILE.npy` or `FILE.npz:KEY`. With `pairs`, a [2, n] array is read as [n, 2]."""
    match = _ARRAY.fullmatch(argument)
    assert match
    path, key = Path(match[1]), match[2]
    if path.suffix.lower() == ".npz":
        keys = keys_of(path)
        if key is None and not pairs and {"format", "shape", "data"} <= set(keys):
            return _sparse_rows(path)
        key = keys[0] if key is None and len(keys) == 1 else key
        if key not in keys:
            raise InputError(f"{path} holds the arrays {keys}; name one, as in {path}:KEY")
    elif key is not None:
        raise InputError(f"{path} holds one array, so leave out {quoted(':' + key)}")
    return _Npy(argument, path, key, scratch).rows(pairs)


def open_parts(argument: str, width: int, dtype_name: str) -> Rows:
    """Open WholeGraph's `PREFIX_part_i_of_n` files, given the prefix or any of them."""
    if not re.fullmatch(r"bfloat16|float(16|32|64)|int(8|16|32|64)", dtype_name):
        raise InputError(f"--feature-dtype is {quoted(dtype_name)}; give one such as float32")
    dtype = np.dtype("uint16" if dtype_name == "bfloat16" else dtype_name)
    paths = _find_parts(Path(argument))
    counts = []
    for path in paths:
        count, extra = divmod(path.stat().st_size, width * dtype.itemsize)
        if extra:
            raise InputError(
                f"{path} has {path.stat().st_size:,} bytes, which is not whole rows of {width} "
                f"{dtype_name}; check --feature-width and --feature-dtype"
            )
        counts.append(count)

    def chunks() -> Iterator[NDArray[Any]]:
        for path, count in zip(paths, counts, strict=True):
            with _reading(str(path)), path.open("rb") as file:
                for rows in chunk_ranges(count, width * 8):
                    values = _read(file, dtype, len(rows) * width).reshape(-1, width)
                    is_bits = dtype_name == "bfloat16"
                    yield (values.astype(np.uint32) << 16).view(np.float32) if is_bits else values

    return Rows(argument, sum(counts), width, dtype, chunks)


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


class _Npy:
    """A .npy file, or one inside an archive, where it may be compressed and too large to unpack."""

    def __init__(self, name: str, path: Path, key: str | None, scratch: Path) -> None:
        self._name, self._path, self._key, self._scratch = name, path, key, scratch
        with self._open() as (file, size):
            old = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            self._shape, self._by_column, self._dtype = read(file)
            self._start = file.tell()
        if self._dtype.kind not in "biufUS" or not self._dtype.itemsize:
            raise InputError(
                f"{name} holds {self._dtype} values, but must hold plain numbers or text; "
                "pickled objects are never loaded, so convert with astype(float) or astype(str)"
            )
        if len(self._shape) not in (1, 2) or min(self._shape) < 0:
            raise InputError(f"{name} has shape {self._shape}, but must have 1 or 2 dimensions")
        expected = self._start + math.prod(self._shape) * self._dtype.itemsize
        if size != expected:
            raise InputError(
                f"{name} has {size:,} bytes, but its shape {self._shape} needs {expected:,}; "
                "it is truncated or damaged"
            )

    def rows(self, pairs: bool) -> Rows:
        count, width = (*self._shape, 1)[:2]
        by_column = self._by_column
        if pairs and 2 not in self._shape[: 2 * (len(self._shape) - 1)]:
            raise InputError(
                f"{self._name} has shape {self._shape}, but edges are (2, E) or (E, 2)"
            )
        if pairs and count == 2:
            count, width, by_column = width, count, not by_column
        read = self._read_columns if by_column else self._read_rows
        ranges = chunk_ranges(count if width else 0, width * max(8, self._dtype.itemsize))
        return Rows(self._name, count, width, self._dtype, lambda: read(ranges, width))

    def _read_rows(self, ranges: list[range], width: int) -> Iterator[NDArray[Any]]:
        with self._open() as (file, _):
            file.seek(self._start)
            for rows in ranges:
                yield _read(file, self._dtype, len(rows) * width).reshape(-1, width)

    def _read_columns(self, ranges: list[range], width: int) -> Iterator[NDArray[Any]]:
        with ExitStack() as stack:
            # A compressed stream only goes forward, so each column needs its own, or a plain copy.
            files = [stack.enter_context(self._open())[0] for _ in range(min(width, _MOST_CURSORS))]
            if self._key is not None and width > _MOST_CURSORS:
                copy = stack.enter_context(TemporaryFile(dir=self._scratch))
                while data := files[0].read(CHUNK_BYTES):
                    copy.write(data)
                files = [copy]
            for rows in ranges:
                chunk = np.empty((len(rows), width), self._dtype)
                for column in range(width):
                    file = files[column % len(files)]
                    first = column * ranges[-1].stop + rows.start
                    file.seek(self._start + first * self._dtype.itemsize)
                    chunk[:, column] = _read(file, self._dtype, len(rows))
                yield chunk

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], int]]:
        with _reading(self._name):
            if self._key is None:
                with self._path.open("rb") as file:
                    yield file, self._path.stat().st_size
                return
            with zipfile.ZipFile(self._path) as archive, archive.open(f"{self._key}.npy") as member:
                yield member, archive.getinfo(member.name).file_size


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        KeyError,
        EOFError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{name} is damaged, or is not a NumPy file ({error})") from None


def _read(file: IO[bytes], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)


def _sparse_rows(path: Path) -> Rows:
    """Open what `scipy.sparse.save_npz` wrote, as dense rows."""
    import scipy.sparse

    with _reading(str(path)):
        matrix = scipy.sparse.load_npz(path).tocsr()
        matrix.check_format()
        count, width = matrix.shape

    def chunks() -> Iterator[NDArray[Any]]:
        for rows in chunk_ranges(count, width * 8):
            yield matrix[rows.start : rows.stop].toarray()

    return Rows(str(path), count, width, matrix.dtype, chunks)


def _find_parts(path: Path) -> list[Path]:
    prefix = match[1] if (match := _PART.fullmatch(path.name)) else path.name
    names = (_PART.fullmatch(entry.name) for entry in path.parent.iterdir())
    totals = {int(match[3])} if match else {int(n[3]) for n in names if n and n[1] == prefix}
    if len(totals) != 1:
        found = f"sets of {sorted(totals)} parts; name one file of the set" if totals else "none"
        raise InputError(
            f"--features {path} needs files {prefix}_part_I_of_N, and there are {found}"
        )
    (total,) = totals
    paths = []
    for index in range(total):
        paths.append(path.with_name(f"{prefix}_part_{index}_of_{total}"))
        if not paths[-1].is_file():
            raise InputError(f"{paths[-1]} is missing; the features need all {total} parts")
    return paths
