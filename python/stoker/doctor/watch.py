"""Gathers evidence from a command as it runs."""

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import stoker.profiler
from stoker._native import telemetry
from stoker.doctor.evidence import Evidence, Job
from stoker.doctor.files import read_evidence
from stoker.monitor.command import run_watched
from stoker.monitor.live import Sampler
from stoker.monitor.readings import Snapshot
from stoker.monitor.schema import build
from stoker.profiler.summary import Profile
from stoker.profiler.timeline import Span
from stoker.runtime.errors import InputError

_CONTEXT_MEBIBYTES = 100  # less than any CUDA context takes


def watch(command: Sequence[str], steps: int | None, stdout: int | None) -> tuple[Evidence, int]:
    """Also returns the command's exit status."""
    with (
        Sampler() as sampler,
        tempfile.TemporaryDirectory(prefix="stoker-doctor-", ignore_cleanup_errors=True) as folder,
    ):
        job = _JobWatch(sampler.next())
        status = run_watched(command, sampler, job.see, environment(folder, steps), stdout)
        evidence = Evidence(sampler.readings(), job=job.result())
        if evidence.readings:
            evidence.readings.snapshot = sampler.with_faults(job.fullest)
        _collect(Path(folder), evidence)
    return evidence, status


def environment(folder: str, steps: int | None = None) -> dict[str, str]:
    """In which each Python process that imports torch leaves its profile in `folder`."""
    startup = str(Path(stoker.profiler.__file__).with_name("startup"))
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        "KINETO_LOG_LEVEL": os.environ.get("KINETO_LOG_LEVEL", "6"),  # or the window logs itself
        "STOKER_DOCTOR_FOLDER": folder,
        "STOKER_DOCTOR_NATIVE": str(
            Path(telemetry.__file__).parent
        ),  # an editable build's is apart
        "STOKER_DOCTOR_STEPS": str(steps or ""),
    }


def _collect(folder: Path, evidence: Evidence) -> None:
    """One profile for each rank: launchers and helpers import torch too, and train less."""
    found = {
        path: build(Profile, json.loads(path.read_text()), "a profile")
        for path in folder.glob("*.profile")
    }
    ranks: dict[int, Path] = {}
    for path in sorted(
        found, key=lambda p: (found[p].steps, bool(found[p].model_device), bool(found[p].error))
    ):
        ranks[found[path].timing.rank] = path
    for rank, path in sorted(ranks.items()):
        evidence.profiles.append(found[path])
        with suppress(FileNotFoundError):  # the process was killed
            spans = json.loads(path.with_suffix(".spans").read_text())
            evidence.spans[rank] = [Span(*span) for span in spans]
        with suppress(FileNotFoundError, InputError):  # it had no window, or one that saw nothing
            evidence.traces += read_evidence(path.with_suffix(".trace")).traces


class _JobWatch:
    """Finds the job's GPUs by its PIDs or, where the driver's are the host's, by new memory."""

    def __init__(self, before: Snapshot) -> None:
        self.fullest = before
        """The last snapshot in which the GPUs had the most processes, so one from mid-run."""
        self._earlier = {p.pid for gpu in before.gpus for p in gpu.processes or []}
        self._memory = {gpu.index: gpu.values.get("memory.used", 0) for gpu in before.gpus}
        self._pids: set[int] = set()
        self._gpus: set[int] = set()

    def see(self, snapshot: Snapshot) -> None:
        self._pids |= {process.pid for process in snapshot.host.job} if snapshot.host else set()
        for gpu in snapshot.gpus:
            new = [p for p in gpu.processes or [] if p.pid not in self._earlier]
            grown = gpu.values.get("memory.used", 0) - self._memory.get(gpu.index, 0)
            unexplained = not gpu.processes or any(not process.arguments for process in new)
            if any(p.pid in self._pids for p in new) or (
                unexplained and grown > _CONTEXT_MEBIBYTES
            ):
                self._gpus.add(gpu.index)
        if _process_count(snapshot) >= _process_count(self.fullest):
            self.fullest = snapshot

    def result(self) -> Job:
        return Job(sorted(self._pids), sorted(self._earlier), sorted(self._gpus))


def _process_count(snapshot: Snapshot) -> int:
    return sum(len(gpu.processes or []) for gpu in snapshot.gpus)
