"""Reading a store, which the engine checks, without torch."""

import hashlib
import mmap
import os
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import store as native
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.store import manifest
from stoker.store.manifest import DTYPES, Array, Part
from stoker.store.npy import DATA_OFFSET, Chunks, chunk_ranges, read_rows

_MAP_NORESERVE = 0x4000  # Python names it from 3.13 on


class StoreReader:
    """An open store, whose structure and file sizes have been checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._folder = native.Folder(path)
        text = self._folder.text()
        self.manifest = manifest.decode(text)
        if any(array.ordered for array in self.manifest.arrays()):
            text = manifest.with_copies(text, {})
        self.digest = hashlib.sha256(text).hexdigest()
        """Tells graphs apart by their contents, since the manifest has every array's checksum."""

    def close(self) -> None:
        del self._folder

    def map(self, array: Array) -> NDArray[Any]:
        """Map an array. Writing to it changes this process's copy, and never the store."""
        with self._open_array(array) as file:
            # Without MAP_NORESERVE, Linux refuses a writable private mapping larger than memory.
            pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        return np.frombuffer(pages, DTYPES[array.dtype], offset=DATA_OFFSET).reshape(array.shape)

    def descriptor(self, array: Array) -> int:
        """Open an array's file for the caller, who closes it."""
        return self._folder.open_array(array.file)

    def chunks(self, array: Array) -> Iterator[NDArray[Any]]:
        """Read an array's values, flattened, in bounded memory."""
        dtype = DTYPES[array.dtype]
        with self._open_array(array) as file:
            for chunk in chunk_ranges(array.nbytes // dtype.itemsize, dtype.itemsize):
                yield np.frombuffer(file.read(len(chunk) * dtype.itemsize), dtype)

    def rows(self, array: Array) -> Chunks:
        """Read an array's rows for a copy. Damage is an error, lest it gain a valid checksum."""
        crc32 = 0
        with self._open_array(array) as file:
            for chunk, rows in read_rows(file, array):
                crc32 = zlib.crc32(rows.data, crc32)
                yield chunk, rows
        if f"{crc32:08x}" != array.crc32:
            self.refuse(f"the checksum is wrong for {array.file}")

    def require_whole(self, what: str) -> None:
        if part := self.manifest.part:
            raise needs_whole(what, self.path, part)

    def verify(self, progress: Progress = silent) -> None:
        """Read all the data and compare it with its checksums."""
        arrays = self.manifest.files()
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
            self.refuse(f"the checksum is wrong for {', '.join(changed)}")

    def refuse(self, reason: str) -> NoReturn:
        """Raise the error that says that this store is damaged."""
        self._folder.refuse(reason)

    def _open_array(self, array: Array) -> BinaryIO:
        """Open an array's file at the start of its data."""
        return os.fdopen(self.descriptor(array), "rb")


def needs_whole(what: str, path: Path, part: Part) -> InputError:
    return InputError(
        f"{what} needs a whole graph, but {path} is part {part.index} of {part.count}; use the "
        "store that it was made from"
    )


def read_store(path: str | os.PathLike[str]) -> closing[StoreReader]:
    """Open a store for a `with` block. Arrays that are mapped inside it stay valid after it."""
    return closing(StoreReader(Path(path)))
