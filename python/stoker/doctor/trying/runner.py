"""One short run of the user's command, which leaves no process and no file behind."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Self

import psutil

from stoker.doctor.trying.fixes import Fix
from stoker.doctor.trying.record import FEWEST_TIMED_STEPS, ORDER, Order, Record
from stoker.doctor.trying.shelter import Shelter
from stoker.doctor.watch import environment
from stoker.profiler.summary import WARM_UP_STEPS
from stoker.runtime.errors import InputError
from stoker.runtime.schema import build, misfit

_FEWEST_STEPS = WARM_UP_STEPS + FEWEST_TIMED_STEPS
_POLL_SECONDS = 0.1
_LAST_BYTES, _LAST_LINES = 4000, 12
_SWEEPERS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_SWEEP_SECONDS = 0.5
_DYING_SECONDS = 30  # a process inside a wedged driver never dies
_ELSEWHERE = {"apptainer", "docker", "kubectl", "podman", "sbatch", "singularity", "srun", "ssh"}


class Stopped(Exception):
    """No more runs can be made, as after a signal or at the time limit."""


@dataclass
class Run:
    record: Record = field(default_factory=Record)
    """Of the process that trained most."""
    ranks: int = 1
    seconds: float = 0
    startup: float | None = None
    """Seconds to the end of the first step."""
    ended: bool = False
    """Whether the script came to its own end."""
    failure: str | None = None
    output: str = ""
    """Its last lines."""


class Runner:
    """Inside its `with` block, a signal to stop ends the present run in good order."""

    def __init__(
        self,
        command: Sequence[str],
        steps: int | None,
        time_limit: float,
        tell: Callable[[str], object],
    ) -> None:
        if steps and steps < _FEWEST_STEPS:
            raise InputError(f"--steps is {steps}, but a trial needs at least {_FEWEST_STEPS}")
        if (program := Path(command[0]).name) in _ELSEWHERE:
            raise InputError(
                f"what {program} starts cannot be timed or stopped from here; "
                f"put it first: {program} ... stoker doctor --try -- python train.py"
            )
        self._command, self._steps, self._tell = command, steps, tell
        self._count = 0
        self._deadline = time.monotonic() + time_limit
        self._restore = ExitStack()
        self.signal: int | None = None

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, lambda got, _: setattr(self, "signal", got))
                self._restore.callback(signal.signal, number, before)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore.close()

    def run(self, fix: Fix, expected: float = 0, patience: float = float("inf")) -> Run:
        """It does not start without the `expected` seconds, and gives up after `patience`."""
        self._check(expected)
        self._count += 1
        self._tell(f"Run {self._count}: {fix.title}")
        began = time.time()
        with (
            tempfile.TemporaryDirectory(prefix="stoker-trial-") as name,
            (Path(name) / "output").open("w+b") as output,
            ExitStack() as afterwards,
        ):
            folder = Path(name)
            afterwards.callback(Shelter(name).clear, since=began)
            child = self._start(fix, folder, output.fileno())
            try:
                status = self._wait(child, folder, time.monotonic() + patience)
            finally:
                _kill(child, folder)
            run = _collect(folder, began)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_BYTES))
            lines = output.read().decode(errors="replace").splitlines()
            run.output, run.ended = "\n".join(lines[-_LAST_LINES:]), status == 0
            run.failure = _failure(run, status, (folder / "enough").exists())
        return run

    def _check(self, seconds_needed: float = 0) -> None:
        if self.signal:
            raise Stopped("it was interrupted")
        if time.monotonic() + seconds_needed > self._deadline:
            raise Stopped("the time ran out; raise --time-limit")

    def _start(self, fix: Fix, folder: Path, output: int) -> subprocess.Popen[bytes]:
        """In a session of its own, since scripts answer Ctrl-C by saving a checkpoint."""
        order = Order(os.getpid(), self._steps, fix.changes, fix.accelerate)
        ours = {ORDER: json.dumps(asdict(order)), "WANDB_MODE": "disabled"}
        try:
            return subprocess.Popen(
                self._command,
                env=environment(str(folder)) | fix.variables | ours,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot run {self._command[0]!r}: {error.strerror}") from None

    def _wait(self, child: subprocess.Popen[bytes], folder: Path, until: float) -> int | None:
        """Returns the exit status, if the command ends by itself."""
        has_begun = False
        while (
            child.poll() is None and not (folder / "enough").exists() and time.monotonic() < until
        ):
            self._check()
            recording = (psutil.pid_exists(int(path.stem)) for path in folder.glob("*.record"))
            if not (has_begun := has_begun or any(recording)):
                _require_joined(child, folder)
            time.sleep(_POLL_SECONDS)
        return child.returncode


def _require_joined(child: subprocess.Popen[bytes], folder: Path) -> None:
    """Catches a script that runs unguarded while it is still importing torch."""
    for process in _family(child):
        with suppress(psutil.Error, OSError):
            if (
                not (folder / f"{process.pid}.joined").exists()
                and b"/libtorch_python" in Path(f"/proc/{process.pid}/maps").read_bytes()
                and process.cmdline() not in ([], psutil.Process(process.ppid()).cmdline())
            ):
                raise InputError(
                    "the script's Python does not get the doctor's PYTHONPATH, so it cannot be "
                    "timed, and was stopped; leave out `python -I`, `-E` and `-S`, and add to "
                    "PYTHONPATH where the command replaces it"
                )


def _family(child: subprocess.Popen[bytes]) -> set[psutil.Process]:
    if child.returncode is None:
        with suppress(psutil.Error):
            root = psutil.Process(child.pid)
            return {root, *root.children(recursive=True)}
    return set()


def _kill(child: subprocess.Popen[bytes], folder: Path) -> None:
    """Scripts answer SIGTERM or a dead peer with a checkpoint, so all are stopped, then killed.

    torchrun's ranks have sessions of their own and a daemon has no parent, but they keep the run's
    environment, and an orphan that has lost that keeps its session. The processes that free shared
    memory get a moment to do so.
    """
    known, began = _family(child), time.monotonic()
    while living := _living(known := known | _marked(folder, child.pid)):
        if (waited := time.monotonic() - began) > _DYING_SECONDS:
            raise Stopped(f"process {next(iter(living)).pid} could not be killed")
        for number, (process, words) in product((signal.SIGSTOP, signal.SIGKILL), living.items()):
            if waited > _SWEEP_SECONDS or not any(sweeper in words for sweeper in _SWEEPERS):
                with suppress(psutil.Error):
                    process.send_signal(number)
        time.sleep(_POLL_SECONDS / 10)
    child.wait()


def _marked(folder: Path, session: int) -> set[psutil.Process]:
    marked = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            in_session = os.getsid(process.pid) == session
            if in_session or process.environ().get("STOKER_DOCTOR_FOLDER") == str(folder):
                marked.add(process)
    return marked


def _living(processes: set[psutil.Process]) -> dict[psutil.Process, str]:
    """With their command lines."""
    living = {}
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living[process] = " ".join(process.cmdline())
    return living


def _collect(folder: Path, began: float) -> Run:
    """Launchers and helpers import torch too. The losses are the first rank's, in every run."""
    records = [
        build(Record, json.loads(path.read_text()), "a record", _any_float)
        for path in folder.glob("*.record")
    ]
    records.sort(
        key=lambda one: (
            one.laps[-1][0],
            one.profile.steps,
            one.habits.uses_pyg,
            bool(one.profile.error),
        )
    )
    best = records[-1] if records else Record()
    ranks = {record.profile.timing.rank: record for record in records if record.first_step}
    best.losses = ranks[min(ranks)].losses if ranks else []
    startup = best.first_step and best.first_step - began
    return Run(best, max(len(ranks), 1), time.time() - began, startup)


def _any_float(kind: type, value: object) -> str | None:
    """A loss may be NaN."""
    return None if kind is float and type(value) is float else misfit(kind, value)


def _failure(run: Run, status: int | None, has_enough: bool) -> str | None:
    if status and not has_enough:
        how = f"signal {-status}" if status < 0 else f"status {status}"
        return f"it ended with {run.record.profile.error or how}"
    if status is None and not has_enough:
        return f"it hung, or was still running after {run.seconds:.0f} s"
    if not run.record.blocks():
        return (
            f"it took fewer than the {_FEWEST_STEPS} training steps in PyTorch that a timing needs"
        )
    return None
