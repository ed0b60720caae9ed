"""What was taken over and what was not, told on standard error."""

import atexit
import os
import sys
from collections import Counter
from contextlib import suppress

from stoker.accelerating.launch import SCRIPTS_PROCESS

WHY_PYGS = "_why_pygs"
"""An attribute with the reason that an object is to stay PyG's as it is constructed."""


class Account:
    """Each process has its own, and ends with it."""

    def __init__(self) -> None:
        self._taken: Counter[tuple[str, str]] = Counter()
        self._left: Counter[tuple[str, str]] = Counter()
        self._said: set[str] = set()
        self._rank: int | None = None
        self._pid: int | None = os.getpid()
        atexit.register(self.close)

    def follow_forks(self) -> None:
        from multiprocessing.util import register_after_fork

        register_after_fork(self, Account._begin_in_a_fork)

    def took(self, name: str, unit: str) -> None:
        self._taken[name, unit] += 1
        self._note_rank()

    def left(self, name: str, unit: str, why: str) -> None:
        """Says why, the first time. `why` is empty if an earlier line has told it."""
        self._left[name, unit] += 1
        self._note_rank()
        subject = f"a call of {name}" if unit == "call" else name
        if why:
            self.say_once(f"{subject} stays PyG's: {why}")

    def say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._say(line)

    def summary(self) -> str:
        left = f"; left to PyG: {_listed(self._left)}" if self._left else ""
        return f"took over {_listed(self._taken) or 'nothing'}{left}"

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._pid == os.getpid():
            if self._taken or self._left:
                self._say(self.summary())
            elif _runs_the_script():
                self._say("took over nothing in the main process")
        self._pid = None

    def _begin_in_a_fork(self) -> None:
        """Such a child may be a rank. It leaves without running `atexit`."""
        from multiprocessing.util import Finalize

        if self._pid is not None:
            self._taken, self._left, self._pid = Counter(), Counter(), os.getpid()
            Finalize(None, self.close, exitpriority=0)

    def _note_rank(self) -> None:
        """While there is a process group, since the script destroys it before its end."""
        if self._rank is None:
            import torch.distributed as dist

            if dist.is_available() and dist.is_initialized():
                self._rank = dist.get_rank()

    def _say(self, message: str) -> None:
        rank = os.environ.get("RANK") if self._rank is None else self._rank
        speaker = "stoker" if rank is None else f"stoker, rank {rank}"
        with suppress(OSError, ValueError, AttributeError):  # The script has closed the stream.
            sys.stderr.write(f"{speaker}: {message}\n")  # One write, as ranks share it.


def _listed(counts: Counter[tuple[str, str]]) -> str:
    return ", ".join(f"{name} ({n:,} {unit}{'s' * (n > 1)})" for (name, unit), n in counts.items())


def _runs_the_script() -> bool:
    """Launchers and workers have nothing to account for."""
    if "torch_geometric" in sys.modules:
        from multiprocessing import parent_process

        return parent_process() is None
    return os.environ.get(SCRIPTS_PROCESS) == str(os.getpid())
