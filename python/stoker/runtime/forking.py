"""Keeps OpenMP usable in a forked child.

GNU OpenMP keeps its threads between parallel regions, and a child that inherits the record of them
waits for ever in its first one: in any torch operation on more than 32,768 elements. So they are
dismissed before each fork, and both processes start new ones when they next need them.
"""

import os
import sys
from pathlib import Path
from typing import Any

_PAUSE_SOFT = 1  # Keeps the settings, such as the number of threads.
_FORKED_WITHOUT_EXEC = 0x40  # Among the flags in /proc/PID/stat.


def guard_forks() -> None:
    # After a fork that nothing guarded, dismissing the threads would itself wait for them.
    unguarded = "torch._C" in sys.modules and _is_a_fork()

    def before() -> None:
        if not unguarded and (pause := _pause()):
            pause(_PAUSE_SOFT)

    def in_child() -> None:
        # Older torch wheels carry a runtime that cannot pause. Their own workers do as this does.
        if "torch._C" in sys.modules and (unguarded or not _pause()):
            sys.modules["torch._C"].set_num_threads(1)

    os.register_at_fork(before=before, after_in_child=in_child)


def _is_a_fork() -> bool:
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def _pause() -> Any:
    """The function of the runtime that torch uses, if torch is loaded."""
    if "torch._C" not in sys.modules:
        return None
    import ctypes

    return getattr(ctypes.CDLL(sys.modules["torch._C"].__file__), "omp_pause_resource_all", None)
