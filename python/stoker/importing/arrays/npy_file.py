"""A user's .npy file, or one inside an archive, whose header is believed only once checked."""

import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.faults import first_line
from stoker.runtime.errors import InputError
from stoker.store.npy import CHUNK_BYTES, chunk_ranges

MAX_WIDTH = 1 << 20
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading the header
_MAX_TEXT_BYTES = 4096
# The most that each method can shrink data. NumPy writes no others, and they have no such bound.
_BEST_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_MOST_CURSORS = 2
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError),
    *(SyntaxError, TokenError, RecursionError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error),
)


class NpyFile:
    """`key` names a member of the archive `path`, which may be too large to unpack."""

    def __init__(self, name: str, path: Path, key: str | None) -> None:
        self.name, self._path, self._key = name, path, key
        with self._open() as (file, size, self.stored_bytes), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers from Python 2, which it still reads
            head = io.BytesIO(file.read(_MAX_HEADER_BYTES))
            old = np.lib.format.read_magic(head) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            try:
                self.shape, self._by_column, self.dtype = read(head)
            except MemoryError:  # how Python's parser says that it is nested too deeply
                raise ValueError("its header is nested too deeply") from None
            self._start = head.tell()
        if self.dtype.kind not in "biufUS" or not self.dtype.itemsize:
            raise InputError(
                f"{name} holds {self.dtype} values, but must hold plain numbers or text; "
                "pickled objects are never loaded, so convert with astype(float) or astype(str)"
            )
        if self.dtype.itemsize > _MAX_TEXT_BYTES:
            raise InputError(
                f"{name} holds texts of {self.dtype.itemsize:,} bytes, and the limit is "
                f"{_MAX_TEXT_BYTES:,}; is it the right array?"
            )
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        if size != self._start + self.nbytes or not all(0 <= n < 2**62 for n in self.shape):
            raise InputError(
                f"{name} has {size:,} bytes, but its shape {self.shape} needs "
                f"{self._start + self.nbytes:,}; it is truncated or damaged"
            )

    def whole(self) -> NDArray[Any]:
        with self._open() as (file, *_):
            file.seek(self._start)
            values = read_values(file, self.dtype, math.prod(self.shape))
            return values.reshape(self.shape, order="F" if self._by_column else "C")

    def chunks(self, scratch: Path, *, turned: bool) -> Iterator[NDArray[Any]]:
        """Yield the rows of a vector or matrix, or if `turned` those of its transpose."""
        count, width = (*self.shape, 1)[:2][:: -1 if turned else 1]
        check_width(self.name, width)
        ranges = chunk_ranges(count if width else 0, width * max(8, self.dtype.itemsize))
        if self._by_column == turned:
            return self._read_rows(ranges, width)
        return self._read_columns(ranges, width, scratch)

    def _read_rows(self, ranges: list[range], width: int) -> Iterator[NDArray[Any]]:
        with self._open() as (file, *_):
            file.seek(self._start)
            for rows in ranges:
                yield read_values(file, self.dtype, len(rows) * width).reshape(-1, width)

    def _read_columns(
        self, ranges: list[range], width: int, scratch: Path
    ) -> Iterator[NDArray[Any]]:
        with ExitStack() as stack:
            # A compressed stream only goes forward, so each column needs its own, or a plain copy.
            files = [stack.enter_context(self._open())[0] for _ in range(min(width, _MOST_CURSORS))]
            if self._key is not None and width > _MOST_CURSORS:
                copy = stack.enter_context(TemporaryFile(dir=scratch))
                while data := files[0].read(CHUNK_BYTES):
                    copy.write(data)
                files = [copy]
            for rows in ranges:
                chunk = np.empty((len(rows), width), self.dtype)
                for column in range(width):
                    file = files[column % len(files)]
                    first = column * ranges[-1].stop + rows.start
                    file.seek(self._start + first * self.dtype.itemsize)
                    chunk[:, column] = read_values(file, self.dtype, len(rows))
                yield chunk

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], int, int]]:
        """Yield the file, its size, and what it takes on disk."""
        size = self._path.stat().st_size
        with reading(self.name):
            if self._key is None:
                with self._path.open("rb") as file:
                    yield file, size, size
                return
            with zipfile.ZipFile(self._path) as archive:
                entry = archive.getinfo(f"{self._key}.npy")
                self._check_entry(entry, size)
                with archive.open(entry) as member:
                    yield member, entry.file_size, entry.compress_size

    def _check_entry(self, entry: zipfile.ZipInfo, archive_size: int) -> None:
        encrypted = entry.flag_bits & 1
        if encrypted or entry.compress_type not in _BEST_RATIOS:
            raise InputError(
                f"{self.name} is encrypted, or packed in a way that NumPy does not use; unpack "
                "it, or save it with numpy.savez_compressed"
            )
        inside = 0 <= entry.header_offset <= archive_size - entry.compress_size
        if not inside or entry.file_size > entry.compress_size * _BEST_RATIOS[entry.compress_type]:
            raise InputError(
                f"{self.name} claims {entry.file_size:,} bytes, which its archive of "
                f"{archive_size:,} does not hold; it is truncated or damaged"
            )


def keys_of(path: Path) -> list[str]:
    with reading(str(path)), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def check_width(name: str, width: int) -> None:
    if width > MAX_WIDTH:
        raise InputError(
            f"{name} has {width:,} columns, and the limit is {MAX_WIDTH:,}; if its columns are "
            "the nodes, save its transpose"
        )


def read_values(file: IO[bytes], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)


@contextmanager
def reading(name: str, format: str = "NumPy") -> Iterator[None]:
    """Word the many ways in which NumPy, SciPy and zipfile fail on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        reason = first_line(error)[:200]
        raise InputError(f"{name} is damaged, or is not a {format} file ({reason})") from None
