"""Replace a file or a folder so that a crash leaves the old one or the new one, never a mix."""

import ctypes
import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stoker.runtime.errors import InputError
from stoker.runtime.lock import held

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""What a write fails with on a full disk, or past a limit."""


@dataclass(frozen=True)
class Stage:
    """Two empty folders on the destination's file system."""

    folder: Path  # becomes the destination
    scratch: Path  # is deleted


def check_destination(out: Path, suffixes: Sequence[str], inputs: Iterable[Path] = ()) -> None:
    """So that a long run or read does not end in a refusal."""
    if out.suffix.lower() not in suffixes:
        raise InputError(f"the name must end in {' or '.join(suffixes)}, but is {out.name!r}")
    if out.resolve() in {path.resolve() for path in inputs}:
        raise InputError(f"{out} is also an input; choose another --out")
    folder = next(folder for folder in out.resolve().parents if folder.exists())
    if out.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write a file at {out}")


@contextmanager
def naming(path: str | os.PathLike[str], only: Sequence[int] = ()) -> Iterator[None]:
    """A failed write does not say where. Around other work too, give the codes that are its own."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename and (not only or error.errno in only):
            error.filename = os.fspath(path)
        raise


@contextmanager
def staged_file(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write, which replaces `destination` if the block succeeds."""
    target = Path(destination).resolve()
    if target.is_dir():
        raise InputError(f"{destination} is a folder; give the name of a file")
    with naming(destination, NO_ROOM), _workspace(target) as work:
        yield work / "new"
        sync(work / "new")
        (work / "new").replace(target)
        sync(target.parent)


def write_file(destination: Path, content: bytes | Iterable[bytes | memoryview]) -> None:
    """Replace a file in one step. Any error names it."""
    try:
        with staged_file(destination) as staged, staged.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(destination)) from error


@contextmanager
def staged_folder(destination: str | os.PathLike[str]) -> Iterator[Stage]:
    """Yield a folder to fill, which replaces `destination` if the block succeeds.

    Whatever `destination` held is deleted: the caller decides whether that is allowed.
    """
    target = Path(destination).resolve()
    with _workspace(target) as work:
        stage = Stage(work / "new", work / "scratch")
        stage.folder.mkdir()
        stage.scratch.mkdir()
        yield stage
        for path in (*stage.folder.rglob("*"), stage.folder):
            sync(path)
        if not target.exists():
            stage.folder.rename(target)
        elif not _exchange(stage.folder, target):
            target.rename(work / "old")
            stage.folder.rename(target)
        sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sole_writer(target: Path) -> AbstractContextManager[None]:
    """Keep all other writers from `target`, a resolved path, or refuse if one is at work."""
    lock = target.with_name(f".{target.name}.lock")
    return held(lock, f"another process is writing {target}; wait for it to finish")


@contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """Yield an empty folder beside `target`, locked against other writers.

    The next writer finds a killed one's leftovers under the same name.
    """
    work = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with sole_writer(target):
        _clear(work, target)
        work.mkdir()
        try:
            yield work
        finally:
            _clear(work, target)


def _clear(work: Path, target: Path) -> None:
    """Delete a workspace, but first undo a replacement that stopped between its two renames."""
    if (work / "old").exists() and not target.exists():
        (work / "old").rename(target)
    shutil.rmtree(work, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. Return False on a file system that cannot, such as NFS."""
    renameat2 = ctypes.CDLL(None, use_errno=True).renameat2
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(code, os.strerror(code), str(second))
