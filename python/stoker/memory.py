"""Sizes in bytes: reading them, showing them, and how many this process may still use."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from stoker.errors import InputError

_PREFIXES = ["", "k", "m", "g", "t"]
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?(b?)\s*", re.IGNORECASE)

# By controller name, which is empty in cgroup v2: the limit, and the line of memory.stat that
# counts what cannot be dropped to make room.
_CGROUPS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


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
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # No such group here, or a limit of "max".
                        mount = root / "sys/fs/cgroup" / controller
                        available.append(_room_in(mount / folder, *_CGROUPS[controller]))
    return max(0, min(available))


def host_budget(free: int) -> int:
    """What a graph may take by default. The model gets 30%, or up to half if that is little."""
    return free - max(free * 3 // 10, min(free // 2, 1 << 30))


def gpu_budget(free: int) -> int:
    """The same on a GPU, where the model and its activations get 40%."""
    return free * 6 // 10


def _room_in(group: Path, limit_file: str, used_key: str) -> int:
    used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return int((group / limit_file).read_text()) - int(used.get(used_key, 0))
