"""Reading a store, with NumPy alone."""

import errno
import hashlib
import mmap
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.store import manifest
from stoker.store.manifest import DTYPES, Array
from stoker.store.npy import DATA_OFFSET, chunk_ranges, header

_MAP_NORESERVE = 0x4000  # Python names it from 3.13 on


class StoreReader:
    """An open store, whose structure and file sizes have been checked."""

    def __init__(self, path: Path, folder: int) -> None:
        self.path = path
        self._folder = folder
        with self._open(manifest.FILE_NAME) as file:
            if os.fstat(file.fileno()).st_size > manifest.MAX_BYTES:
                raise self.damaged(f"{manifest.FILE_NAME} is larger than 1 GiB")
            text = file.read()
        self.digest = hashlib.sha256(text).hexdigest()
        """Tells stores apart by their contents, since the manifest has every array's checksum."""
        try:
            self.manifest = manifest.decode(text)
        except manifest.NewerFormatError as error:
            raise InputError(f"{path} has {error}; upgrade Stoker to open it") from None
        except manifest.ManifestError as error:
            raise self.damaged(f"{manifest.FILE_NAME}: {error}") from None
        for array in self.manifest.arrays():
            self._open_array(array).close()

    def map(self, array: Array) -> NDArray[Any]:
        """Map an array. Writing to it changes this process's copy, and never the store."""
        with self._open_array(array) as file:
            # Without MAP_NORESERVE, Linux refuses a writable private mapping larger than memory.
            pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        return np.frombuffer(pages, DTYPES[array.dtype], offset=DATA_OFFSET).reshape(array.shape)

    def descriptor(self, array: Array) -> int:
        """Open an array's file for the caller, who closes it."""
        with self._open_array(array) as file:
            return os.dup(file.fileno())

    def chunks(self, array: Array) -> Iterator[NDArray[Any]]:
        """Read an array's values, flattened, in bounded memory."""
        dtype = DTYPES[array.dtype]
        with self._open_array(array) as file:
            for chunk in chunk_ranges(array.nbytes // dtype.itemsize, dtype.itemsize):
                yield np.frombuffer(file.read(len(chunk) * dtype.itemsize), dtype)

    def verify(self, progress: Progress = silent) -> None:
        """Read all the data and compare it with its checksums."""
        arrays = list(self.manifest.arrays())
        changed = []
        with progress("Verifying", sum(array.nbytes for array in arrays)) as advance:
            for array in arrays:
                crc32 = 0
                for chunk in self.chunks(array):
                    crc32 = zlib.crc32(chunk.data, crc32)
                    advance(chunk.nbytes)
                if f"{crc32:08x}" != array.crc32:
                    changed.append(array.file)
        if changed:
            raise self.damaged(f"the checksum is wrong for {', '.join(changed)}")

    def damaged(self, reason: str) -> InputError:
        """Return the error to raise about this store."""
        return InputError(
            f"the store {self.path} is damaged: {reason}. Restore it from a copy, or make it again"
        )

    def _open(self, name: str) -> BinaryIO:
        # A link could lead outside the store, and a pipe would block.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            descriptor = os.open(name, flags, dir_fd=self._folder)
        except FileNotFoundError:
            raise self.damaged(f"{name} is missing") from None
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise self.damaged(f"{name} is a symbolic link") from None
            raise OSError(error.errno, error.strerror, str(self.path / name)) from None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise self.damaged(f"{name} is not a regular file")
        return os.fdopen(descriptor, "rb")

    def _open_array(self, array: Array) -> BinaryIO:
        """Open an array's file at the start of its data."""
        file = self._open(array.file)
        size, expected = os.fstat(file.fileno()).st_size, DATA_OFFSET + array.nbytes
        if size != expected:
            fault = f"has {size:,} bytes, but should have {expected:,}"
        elif file.read(DATA_OFFSET) != header(array.dtype, array.shape):
            fault = f"does not start with the header for {array.dtype} of shape {array.shape}"
        else:
            return file
        file.close()
        raise self.damaged(f"{array.file} {fault}")


@contextmanager
def read_store(path: str | os.PathLike[str]) -> Iterator[StoreReader]:
    """Open a store. Arrays that are mapped inside the block stay valid after it."""
    path = Path(path)
    if not os.path.lexists(path / manifest.FILE_NAME):
        problem = f"has no {manifest.FILE_NAME}" if path.is_dir() else "is not a folder"
        raise InputError(
            f"{path} is not a store: it {problem if path.exists() else 'does not exist'}. "
            "`stoker import` and `stoker generate` make stores"
        )
    # Files are opened through the folder's descriptor, so a store that is being replaced is never
    # mixed with its successor.
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield StoreReader(path, folder)
    finally:
        os.close(folder)
