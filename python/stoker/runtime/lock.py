"""Keeps other writers out, on this machine and on others that mount the same file system."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stoker.runtime.errors import InputError


@contextmanager
def held(file: Path, busy: str) -> Iterator[None]:
    """Lock `file`, which exists only meanwhile, or raise `InputError(busy)`.

    NFS passes a lock on to its server only for a regular file that is open for writing. The kernel
    drops the lock of a killed process, so the file that it leaves keeps nobody out.
    """
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        if not _acquire(descriptor, file):
            raise InputError(busy)
        try:
            yield
        finally:
            file.unlink(missing_ok=True)
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, file: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have deleted the file between our open and our lock.
        return os.path.samestat(os.fstat(descriptor), file.stat())
    return False
