"""Writing a store."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from stoker.runtime.atomic import Stage, naming, staged_folder
from stoker.runtime.errors import InputError
from stoker.store import manifest, storage
from stoker.store.manifest import Array, Manifest, Narrowed
from stoker.store.npy import ArrayWriter, Chunks, NarrowingWriter, read_rows


class StoreWriter:
    """Adds arrays to a store that nobody sees until `write_store`'s block has ended."""

    def __init__(self, stage: Stage, files: ExitStack, first: int = 0) -> None:
        """Its files are numbered from `first`."""
        self.scratch = stage.scratch
        self._folder = stage.folder
        self._files = files
        self._count = first

    def require_space(self, size: int) -> None:
        require_space(self._folder, size)

    def begin(self, name: str, dtype: str, row_shape: Sequence[int] = ()) -> ArrayWriter:
        """Start an array. `name` only makes its file easy to recognise."""
        return ArrayWriter(self._create(name), dtype, row_shape)

    def begin_narrowed(self, name: str, form: Narrowed) -> NarrowingWriter:
        return NarrowingWriter(self._create(name), form)

    def begin_features(self, name: str, width: int, encoding: str) -> ArrayWriter:
        """Start a float32 matrix that is stored as `encoding`."""
        if encoding == "float32":
            return self.begin(name, encoding, [width])
        return self.begin_narrowed(name, Narrowed(encoding, "float32", [width]))

    def write(self, name: str, values: NDArray[Any], dtype: str | None = None) -> Array:
        """Write a whole array, of any rank."""
        rows = np.atleast_1d(values)
        array = self.begin(name, dtype or values.dtype.name, rows.shape[1:])
        array.append(rows)
        return array.finish(values.shape)

    def write_chunks(
        self, name: str, dtype: str, chunks: Iterable[NDArray[Any]], row_shape: Sequence[int] = ()
    ) -> Array:
        """Write an array that arrives some rows at a time."""
        array = self.begin(name, dtype, row_shape)
        for chunk in chunks:
            array.append(chunk)
        return array.finish()

    def read(self, array: Array) -> NDArray[Any]:
        """Map a finished array."""
        mode: Literal["r"] | None = "r" if array.nbytes else None  # Old NumPy maps no empty one.
        values: NDArray[Any] = np.load(self._folder / array.file, mmap_mode=mode)
        return values

    def rows(self, array: Array) -> Chunks:
        """Read a finished array in bounded memory."""
        with (self._folder / array.file).open("rb") as file:
            yield from read_rows(file, array)

    def remove(self, array: Array) -> None:
        """Take back a finished array."""
        (self._folder / array.file).unlink()

    def describe(self, contents: Manifest) -> None:
        """Write the manifest, which completes the store."""
        try:
            text = manifest.encode(contents)
        except InputError as error:
            raise InputError(f"the graph cannot be saved: {error}") from None
        (self._folder / manifest.FILE_NAME).write_bytes(text)

    def _create(self, name: str) -> BinaryIO:
        word = re.sub(r"\W", "_", name, flags=re.ASCII)[:60] or "_"
        path = self._folder / f"{self._count}-{word}.npy"
        self._count += 1
        return self._files.enter_context(path.open("xb"))


def require_space(folder: Path, size: int, what: str = "the store") -> None:
    """Refuse at once what would fill the disk later."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{what} needs {size / 2**30:,.2f} GiB, but its disk has "
            f"{free / 2**30:,.2f} GiB free; make room, or write to another disk"
        )


def feature_bytes(width: int, encoding: str) -> int:
    """The size of one stored row. It also checks `encoding`, which is what --dtype was given."""
    if encoding not in storage.DTYPES:
        raise InputError(f"--dtype is {encoding!r}; choose from {', '.join(storage.DTYPES)}")
    dtype, columns = Narrowed(encoding, "float32", [width]).layout
    return columns * manifest.DTYPES[dtype].itemsize


@contextmanager
def write_store(path: str | os.PathLike[str], *, replace: bool) -> Iterator[StoreWriter]:
    """Yield a writer whose store appears at `path` in one step when the block succeeds."""
    with staged(path, partial(check_store, replace=replace)) as stage, ExitStack() as files:
        yield StoreWriter(stage, files)
        assert (stage.folder / manifest.FILE_NAME).exists()


@contextmanager
def staged(path: str | os.PathLike[str], check: Callable[[Path], None]) -> Iterator[Stage]:
    """Yield a folder that replaces `path`, unless `check` refuses what is there."""
    check(Path(path))
    with naming(path), staged_folder(path) as stage:
        yield stage
        check(Path(path))  # hours may have passed


def is_vacant(path: Path) -> bool:
    """Whether a new folder can take this name and delete nothing."""
    if path.resolve() == Path.cwd():
        raise InputError("a store cannot replace the current folder; name a new one, like g.stoker")
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def check_store(path: Path, replace: bool) -> None:
    """Refuse to write a store over anything but a store."""
    if is_vacant(path):
        return
    if not _has_manifest(path):
        raise InputError(
            f"{path} exists and is not a store, so it is never replaced; choose another path"
        )
    for entry in path.iterdir():
        if entry.name != manifest.FILE_NAME and not manifest.ARRAY_FILE.fullmatch(entry.name):
            raise InputError(
                f"{entry} is not part of the store, and replacing the store would delete it; "
                "move it, or choose another path"
            )
    if not replace:
        raise InputError(f"{path} already holds a store; add --force to replace it")


def _has_manifest(path: Path) -> bool:
    """Tell a store, even a damaged one, from any other folder."""
    file = path / manifest.FILE_NAME
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as text:
                return f'"{manifest.FORMAT}"'.encode() in text.read(4096)
    return False
