"""Sizes in bytes, how many this process may still use, and where to put the rest."""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

from stoker.runtime.errors import InputError

_PREFIXES = ["", "k", "m", "g", "t"]
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?(b?)\s*", re.IGNORECASE)

# By controller name, which is empty in cgroup v2: the limits, and the lines of memory.stat that
# count what cannot be dropped to make room. Past memory.high a process lives, but crawls.
_CGROUPS = {
    "": (
        ("memory.max", "memory.high"),
        ("anon", "shmem", "pagetables", "kernel_stack", "slab_unreclaimable", "sock"),
    ),
    "memory": (("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
}
_FILE_SYSTEMS_IN_MEMORY = {"tmpfs", "ramfs", "devtmpfs"}
_LARGE_TEMPORARY_FILES = Path("/var/tmp")


def parse_size(size: int | float | str, name: str = "a size") -> int:
    """Bytes, from a number or from text such as 512MiB, 2GB or 2G (which is 2GiB)."""
    match = _SIZE.fullmatch(f"{size:f}" if isinstance(size, float) else str(size))
    if not match:
        raise InputError(f"{name} is {size!r}, but must be bytes or a size such as 512MiB or 2GB")
    number, prefix, binary, unit = match.groups()
    base = 1000 if unit and not binary else 1024
    return int(float(number) * base ** _PREFIXES.index((prefix or "").lower()))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} TiB"


def available_memory(root: Path = Path("/")) -> int:
    """Free memory and page cache, within the limits of this process's cgroup and its ancestors."""
    available = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in _CGROUPS:
                mount, group = root / "sys/fs/cgroup" / controller, Path(path.lstrip("/"))
                limits, kept = _CGROUPS[controller]
                for folder, limit in product((group, *group.parents), limits):
                    with suppress(OSError, ValueError):  # No such group here, or a limit of "max".
                        available.append(_room_under(mount / folder / limit, kept))
    return max(0, min(available))


def folder_on_disk(wanted: Path | None = None) -> Path:
    """Where to put what memory cannot hold: `wanted` or TMPDIR, unless they are memory too."""
    usual = Path(tempfile.gettempdir())
    for folder in filter(None, (wanted, usual, _LARGE_TEMPORARY_FILES)):
        if os.access(folder, os.W_OK) and _file_system(folder) not in _FILE_SYSTEMS_IN_MEMORY:
            return folder
    raise InputError(
        f"rows are to be kept on disk, but {usual} is a {_file_system(usual)}, which is memory; "
        "set TMPDIR to a folder on a disk"
    )


def _room_under(limit: Path, kept: Iterable[str]) -> int:
    used = dict(line.split() for line in limit.with_name("memory.stat").read_text().splitlines())
    return int(limit.read_text()) - sum(int(used.get(kind, 0)) for kind in kept)


def _file_system(folder: Path) -> str | None:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    folder = folder.resolve()
    return next((mounts[each] for each in (folder, *folder.parents) if each in mounts), None)
