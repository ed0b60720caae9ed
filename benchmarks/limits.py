"""A real memory limit, which counts the page cache, and a cold start under it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def memory_limit(nbytes: int) -> Iterator[list[str]]:
    """Yields what to put before a command to run it in a cgroup. `OSError` if none can be made."""
    parent = _own_group()
    limit = "memory.limit_in_bytes" if _is_version_1(parent) else "memory.max"
    group = parent / f"stoker-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / limit).write_text(str(nbytes))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


def peak_of_own_group() -> int:
    """The most bytes that this process's cgroup has held, page cache included."""
    group = _own_group()
    name = "memory.max_usage_in_bytes" if _is_version_1(group) else "memory.peak"
    return int((group / name).read_text())


def _own_group() -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = {name: path.lstrip("/") for _, name, path in (line.split(":", 2) for line in lines)}
    mount = "memory" if "memory" in paths else ""
    return Path("/sys/fs/cgroup", mount, paths[mount])


def _is_version_1(group: Path) -> bool:
    return (group / "memory.limit_in_bytes").exists()
