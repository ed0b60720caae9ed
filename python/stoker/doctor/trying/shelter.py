"""Keeps a run of the user's script from changing their files.

A file that was there before is never written, replaced or removed: the script gets a private copy,
and reads that back. So the files are safe even if the doctor is killed. New files and folders are
made where the script wants them, so that any program finds them, and are noted for `clear`. All
state is in one folder, which the processes of a run share.

This sees what goes through Python's `open` and `os`, and the native writers in `_WRITERS`.
"""

# Every `open` of the script comes through here, and pathlib would slow it severalfold.
# ruff: noqa: PTH106, PTH108, PTH110, PTH113, PTH115, PTH116, PTH118, PTH120, PTH208, PTH211

import errno
import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial, reduce, update_wrapper
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from stoker.runtime import atomic
from stoker.runtime.imports import after_import

Function = Callable[..., Any]

_LARGEST_COPY = 1 << 30
_CLOCK_SLACK_SECONDS = 2  # some file systems keep times no finer
_CACHES = ("/.cache/", "/.triton/", "/torchinductor_")  # what one run compiles, the next may use
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_OPENS = [  # the last two keep the `open` that they found, and may have been imported already
    ("builtins", "open"),
    ("io", "open"),
    ("bz2", "_builtin_open"),
    ("tarfile", "bltn_open"),
]
_WRITERS = [  # the module, the function, the path's place and name, and whether it reads the file
    ("torch.serialization", "save", 1, "f", False),
    ("torch.jit._serialization", "save", 1, "f", False),
    ("torch.jit._script", "RecursiveScriptModule.save", 1, "f", False),
    ("torch.distributed", "FileStore.__init__", 1, "file_name", True),  # a stale one hangs ranks
    ("safetensors", "serialize_file", 1, "filename", False),
    ("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where", False),
    ("sqlite3.dbapi2", "connect", 0, "database", True),
]


class Shelter:
    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)
        self._undoing = ExitStack()

    def __enter__(self) -> None:
        for module, name in _OPENS:
            if module in sys.modules:
                self._wrap(sys.modules[module], name, self._open)
        # Stoker swaps folders by a system call of its own, and renames them where that fails.
        self._wrap(atomic, "_exchange", lambda *_: False)
        self._wrap(os, "open", self._open_descriptor)
        self._wrap(os, "truncate", self._truncate)
        self._wrap(os, "link", self._link)
        self._wrap(os, "symlink", self._symlink)
        self._wrap(os, "utime", self._touch)
        for names, guard in (
            (("rename", "replace"), self._rename),
            (("remove", "unlink", "rmdir"), self._remove),
            (("mkdir", "mkfifo"), self._create),
            (("chmod", "chown"), self._alter),
        ):
            for name in names:
                self._wrap(os, name, guard)
        for writer in _WRITERS:
            guard = partial(self._guard_writer, *writer)
            self._undoing.enter_context(after_import(writer[0], guard))

    def __exit__(self, *_: object) -> None:
        self._undoing.close()

    def clear(self, since: float) -> None:
        """Removes what the run has made. An older file that a program moved into it stays."""

        def remove(path: str) -> None:
            with suppress(OSError):
                if stat.S_ISDIR((status := os.lstat(path)).st_mode):
                    for name in os.listdir(path):
                        remove(os.path.join(path, name))
                    os.rmdir(path)
                elif status.st_mtime >= since - _CLOCK_SLACK_SECONDS:
                    os.unlink(path)

        for name in os.listdir(self._folder):
            if name.startswith("made-"):
                path = os.readlink(os.path.join(self._folder, name))
                is_cached = any(cache in f"{path}/" for cache in _CACHES)
                if not is_cached and _located(path) == path:  # or a link now leads elsewhere
                    remove(path)

    def _wrap(self, owner: Any, name: str, guard: Function) -> None:
        """A `partial`, since a built-in function does not bind when a class holds it."""
        original = getattr(owner, name)
        setattr(owner, name, update_wrapper(partial(guard, original), original))
        self._undoing.callback(setattr, owner, name, original)

    def _guard_writer(self, module: str, name: str, at: int, keyword: str, reads: bool) -> None:
        *classes, name = name.split(".")
        owner = reduce(getattr, classes, sys.modules[module])
        write = getattr(owner, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if len(args) > at:
                args = (*args[:at], self._writable(args[at], keep=reads), *args[at + 1 :])
            elif keyword in kwargs:
                kwargs[keyword] = self._writable(kwargs[keyword], keep=reads)
            return write(*args, **kwargs)

        setattr(owner, name, update_wrapper(wrapper, write))
        self._undoing.callback(setattr, owner, name, write)

    def _open(self, call: Function, file: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 7 and kwargs.get("opener") is None:  # another opener calls `os.open` itself
            kwargs["opener"] = partial(os.open, mode=0o666)
        return call(file, *args, **kwargs)

    def _open_descriptor(
        self, call: Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> Any:
        if flags & os.O_CREAT:
            self._note(_located(path, dir_fd, follow=True))
        if not flags & _WRITES:
            path = self._readable(path, dir_fd)
        elif not flags & os.O_EXCL:
            path = self._copy_of(path, dir_fd, keep=not flags & os.O_TRUNC)
        return call(path, flags, mode, dir_fd=dir_fd)

    def _truncate(self, call: Function, path: Any, length: int) -> Any:
        return call(self._writable(path, keep=length > 0), length)

    def _rename(self, call: Function, src: Any, dst: Any, **folders: int | None) -> None:
        source = _located(src, folders.get("src_dir_fd"))
        target = _located(dst, folders.get("dst_dir_fd"))
        if not self._is_theirs(source) and not self._is_theirs(target):
            self._note(target)
            call(src, dst, **folders)
        elif stat.S_ISDIR(mode := os.lstat(source).st_mode):
            raise PermissionError(errno.EACCES, "a trial replaces no folder that was there", src)
        elif source != target:
            if stat.S_ISREG(mode):
                copy = _copy if self._is_theirs(source) else shutil.copyfile
                copy(source, target)
            os.unlink(source)

    def _link(self, call: Function, src: Any, dst: Any, **options: Any) -> None:
        source = _located(src, options.get("src_dir_fd"), follow=True)
        target = _located(dst, options.get("dst_dir_fd"))
        if not self._may_create(target):
            return
        if self._is_theirs(source) and not os.path.lexists(target):  # a link could change it
            _copy(source, target)
        else:
            call(src, dst, **options)

    def _symlink(self, call: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if self._may_create(_located(dst, kwargs.get("dir_fd"))):
            call(src, dst, *args, **kwargs)

    def _create(self, call: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        if self._may_create(_located(path, kwargs.get("dir_fd"))):
            call(path, *args, **kwargs)

    def _remove(self, call: Function, path: Any, *, dir_fd: int | None = None) -> None:
        if self._is_theirs(real := _located(path, dir_fd)):
            self._mark("removed", real)
        else:
            call(path, dir_fd=dir_fd)

    def _alter(self, call: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        if type(path) is int or not self._is_theirs(_located(path, kwargs.get("dir_fd"), True)):
            call(path, *args, **kwargs)

    def _touch(self, call: Function, path: Any, *_: Any, **kwargs: Any) -> None:
        """Never into the past, since `clear` spares what is old."""
        self._alter(call, path, dir_fd=kwargs.get("dir_fd"))

    def _may_create(self, real: str) -> bool:
        """Not where the script believes that it has removed something."""
        self._note(real)
        return not os.path.lexists(self._marker("removed", real))

    def _readable(self, path: Any, dir_fd: int | None = None) -> Any:
        with suppress(OSError, ValueError):
            if os.path.exists(copy := self._copy_for(os.stat(path, dir_fd=dir_fd))):
                return copy
        return path

    def _writable(self, path: Any, *, keep: bool) -> Any:
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        if isinstance(path, str) and path.startswith("file:"):  # as SQLite and pyarrow take it
            uri = urlsplit(path)
            if not uri.path or {"mode=ro", "mode=memory"} & {*uri.query.split("&")}:
                return path
            copy = self._writable(named := os.fsencode(unquote(uri.path)), keep=keep)
            return path if copy == named else uri._replace(path=quote(copy)).geturl()
        self._note(_located(path, follow=True))
        return self._copy_of(path, None, keep=keep)

    def _copy_of(self, path: Any, dir_fd: int | None, *, keep: bool) -> Any:
        """`path` itself, unless that is a file of the user's."""
        real = _located(path, dir_fd, follow=True)
        if not (self._is_theirs(real) and os.path.isfile(real)):
            return path
        copy = self._copy_for(os.stat(real))
        if not keep:
            os.close(os.open(copy, os.O_CREAT, 0o600))
        elif not os.path.exists(copy):
            _copy(real, draft := f"{copy}.{os.getpid()}")
            with suppress(FileExistsError):  # another rank was first, and may have written since
                os.link(draft, copy)
        return copy

    def _copy_for(self, status: os.stat_result) -> str:
        return f"{self._folder}/copy-{status.st_dev}-{status.st_ino}"

    def _is_theirs(self, real: str) -> bool:
        if real.startswith((f"{self._folder}/", "/proc/", "/sys/")) or not os.path.lexists(real):
            return False
        while real != "/":
            if os.path.lexists(self._marker("made", real)):
                return False
            real = os.path.dirname(real)
        return True

    def _note(self, real: str) -> None:
        """Before the path is made, as the process may be killed at any moment."""
        if not real.startswith(f"{self._folder}/") and not os.path.lexists(real):
            self._mark("made", real)

    def _mark(self, kind: str, real: str) -> None:
        with suppress(FileExistsError):
            os.symlink(real, self._marker(kind, real))

    def _marker(self, kind: str, real: str) -> str:
        return f"{self._folder}/{kind}-{hashlib.sha256(os.fsencode(real)).hexdigest()}"


def _located(path: Any, dir_fd: int | None = None, follow: bool = False) -> str:
    """The one name of a path. With `follow`, of where it leads if it is a link."""
    whole = os.path.join("" if dir_fd is None else f"/proc/self/fd/{dir_fd}", os.fsdecode(path))
    folder, name = os.path.split(whole)
    if follow or name in ("", ".", ".."):
        return os.path.realpath(whole)
    return os.path.join(os.path.realpath(folder), name)


def _copy(source: str, target: str) -> None:
    if os.stat(source).st_size > _LARGEST_COPY:
        reason = "a trial changes only a copy of a file, and copies none over 1 GiB"
        raise PermissionError(errno.EACCES, reason, source)
    shutil.copyfile(source, target)
