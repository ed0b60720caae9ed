"""Runs a user's command under watch, without changing what it reads, writes or returns."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from stoker.monitor.live import Sampler
from stoker.monitor.readings import Snapshot
from stoker.runtime.errors import InputError

_POLL_SECONDS = 0.05
_INTERRUPT_GRACE_SECONDS = 0.5


def run_watched(
    command: Sequence[str],
    sampler: Sampler,
    on_snapshot: Callable[[Snapshot], None],
    environment: Mapping[str, str] | None = None,
    stdout: int | None = None,
) -> int:
    """Returns the exit status as a shell would give it, having passed on any signal to stop."""
    try:
        child = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
    except OSError as error:
        raise InputError(f"cannot run {command[0]!r}: {error.strerror}") from None
    sampler.follow(child.pid)
    interrupts: list[float] = []

    def on_signal(number: int, _: object) -> None:
        if number != signal.SIGINT:
            child.send_signal(number)
        elif not _has_terminal():  # a terminal's Ctrl-C has reached the child already
            interrupts.append(time.monotonic())

    with ExitStack() as restore:
        restore.callback(child.wait)  # even if watching fails, the user's job runs to its end
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                restore.callback(signal.signal, number, signal.signal(number, on_signal))
        while child.poll() is None:
            if snapshot := sampler.poll(_POLL_SECONDS):
                on_snapshot(snapshot)
            # The signal may have gone to the whole group, and a second would cut cleanup short.
            if interrupts and time.monotonic() - interrupts[0] > _INTERRUPT_GRACE_SECONDS:
                interrupts.pop(0)
                child.send_signal(signal.SIGINT)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _has_terminal() -> bool:
    """Whether this process is in the foreground of one."""
    try:
        with open("/dev/tty", "rb") as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
