"""Keeps OpenMP usable in a forked child.

GNU OpenMP keeps its threads between parallel regions, and a child that inherits the record of them
waits for ever in its first one: in any torch operation on more than 32,768 elements. So they are
dismissed before each fork, and both processes start new ones when they next need them.
"""

import os
import sys
from typing import Any

_PAUSE_SOFT = 1  # Keeps the settings, such as the number of threads.


def guard_forks() -> None:
    os.register_at_fork(before=_dismiss_threads, after_in_child=_do_without_threads)


def _dismiss_threads() -> None:
    if pause := _pause():
        pause(_PAUSE_SOFT)


def _do_without_threads() -> None:
    """Older torch wheels carry a runtime that cannot pause. Their own workers do as this does."""
    if "torch._C" in sys.modules and not _pause():
        sys.modules["torch._C"].set_num_threads(1)


def _pause() -> Any:
    """The function of the runtime that torch uses, if torch is loaded."""
    if "torch._C" not in sys.modules:
        return None
    import ctypes

    return getattr(ctypes.CDLL(sys.modules["torch._C"].__file__), "omp_pause_resource_all", None)
