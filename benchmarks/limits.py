"""A real memory limit, which counts the page cache, and a cold start under it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Limit:
    def __init__(self, group: Path, peak_file: str) -> None:
        self._peak = group / peak_file
        self.prefix = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
        """Put before a command, to run it under the limit."""

    @property
    def peak(self) -> int:
        return int(self._peak.read_text())


@contextmanager
def memory_limit(nbytes: int) -> Iterator[Limit]:
    """A cgroup beneath this process's own. Raises `OSError` where none can be made."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = {name: path.lstrip("/") for _, name, path in (line.split(":", 2) for line in lines)}
    mount, limit, peak = (
        ("memory", "memory.limit_in_bytes", "memory.max_usage_in_bytes")
        if "memory" in paths
        else ("", "memory.max", "memory.peak")
    )
    group = Path("/sys/fs/cgroup", mount, paths[mount], f"stoker-bench-{os.getpid()}")
    group.mkdir()
    try:
        (group / limit).write_text(str(nbytes))
        yield Limit(group, peak)
    finally:
        group.rmdir()
