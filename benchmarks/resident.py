"""How much memory this process holds."""

from pathlib import Path


def status(key: str) -> int:
    """A size in this process's /proc status, such as VmRSS, in bytes."""
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(lines[key].split()[0]) * 1024
