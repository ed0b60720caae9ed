"""`stoker.profile()`: the profiler, the monitor and the doctor around a block of code."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from stoker.doctor.evidence import Evidence, Job
from stoker.doctor.rules import diagnose
from stoker.monitor.live import Sampler
from stoker.profiler.breakdown import detail_lines, timing_lines
from stoker.profiler.failure import failure_of
from stoker.profiler.summary import Profile, Timing
from stoker.profiler.tracker import Tracker
from stoker.report import export

_running: set[Tracker] = set()


def _leave_to_the_parent() -> None:
    """A forked worker has its parent's thread id, and would fail at its first CUDA event."""
    while _running:
        _running.pop().abandon()


os.register_at_fork(after_in_child=_leave_to_the_parent)


class Run:
    """`str(run)` is the breakdown. It and the methods work inside the block and after it."""

    def __init__(self) -> None:
        self._tracker: Tracker | None = None
        self._final: Profile | None = None

    def __enter__(self) -> Self:
        if self._tracker is not None:
            raise RuntimeError("a run is entered only once; call stoker.profile() again")
        self._sampler = Sampler()
        self._sampler.follow(os.getpid())
        self._tracker = Tracker()
        self._tracker.start()
        _running.add(self._tracker)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _running.discard(self._started())
        self._started().stop()
        self._sampler.stop()
        self._final = self._profile()
        if isinstance(error, Exception):
            self._final.error = failure_of(error)

    def __str__(self) -> str:
        profile = self._profile()
        return "\n".join([*timing_lines(profile.timing), *detail_lines(profile)])

    def summary(self) -> dict[str, Any]:
        """`steps`, and in seconds `stages` (per step) and `scopes` (in all).

        Where validation or a test ran beside training, `evaluation` has its `batches` and `stages`.
        """
        profile = self._profile()
        summary = {
            "steps": profile.steps,
            "stages": _each(profile.timing),
            "scopes": profile.scopes,
        }
        if apart := profile.evaluation:
            summary["evaluation"] = {"batches": apart.batches, "stages": _each(apart.timing)}
        return summary

    def findings(self) -> list[dict[str, Any]]:
        """As in `stoker doctor --json`, the most costly first."""
        return [asdict(finding) for finding in diagnose(self._evidence())]

    def save(self, path: str | os.PathLike[str]) -> None:
        """A .json file is a Chrome trace that `stoker doctor` and `stoker report` also read.

        An .html or .png file is the report itself.
        """
        export(self._evidence(), Path(path))

    def _started(self) -> Tracker:
        if self._tracker is None:
            raise RuntimeError("this run has not begun: use `with stoker.profile() as run:`")
        return self._tracker

    def _profile(self) -> Profile:
        return self._final or self._started().summary()

    def _evidence(self) -> Evidence:
        profile = self._profile()
        readings = self._sampler.readings()
        host = readings and readings.snapshot.host
        job = Job(pids=[process.pid for process in host.job] if host else [])
        spans = self._started().timeline.spans_since_epoch()
        return Evidence(readings, [profile], job=job, spans={profile.timing.rank: spans})


def _each(timing: Timing) -> dict[str, float]:
    return {stage: timing.milliseconds(stage) / 1000 for stage in timing.stages}


def profile() -> Run:
    """Times the steps inside a `with` block by stage, and reads the GPUs and the host meanwhile.

        with stoker.profile() as run:
            train()
        print(run)

    It follows the thread that enters it, and never makes a step wait for the GPU.
    """
    return Run()
