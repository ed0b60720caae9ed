"""Everything that is known about one run or machine."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from stoker.doctor.trace import Trace
from stoker.monitor.history import Readings, Series
from stoker.monitor.readings import Gpu
from stoker.monitor.schema import build
from stoker.profiler.failure import without_message
from stoker.profiler.summary import Profile, Timing
from stoker.profiler.timeline import Span
from stoker.runtime.errors import InputError

_ROUNDING = 1e-6  # seconds
_LAST_TIME = 1e11  # the year 5138
_SOME_GPUS = (
    "the file does not account for all of its machine's GPUs, as when they are chosen with `-i`; "
    "it tells neither their indices nor the health of any others"
)


@dataclass
class Job:
    """The command that was watched, as the GPU readings saw it."""

    pids: list[int] = field(default_factory=list)
    earlier_pids: list[int] = field(default_factory=list)
    """On a GPU before it began, so not its own, even where PIDs are another namespace's."""
    gpus: list[int] = field(default_factory=list)


@dataclass
class Trial:
    """A short training run on one device."""

    device: str
    name: str = ""
    error: str | None = None
    teraflops: float = 0
    least_teraflops: float = 0
    """Below this, the device is not working as it should."""
    why_no_kernels: str | None = None


@dataclass
class Machine:
    """What `stoker doctor` finds out by itself."""

    torch_version: str = ""
    torch_cuda: str | None = None
    stoker_cuda: bool = False
    visible_devices: str | None = None
    threads: int = 1
    shared_memory_bytes: int | None = None
    error: str | None = None
    """Why torch could not start CUDA, or could not start at all."""
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        machine = cls(**data)
        machine.trials = [Trial(**trial) for trial in data["trials"]]
        return machine


@dataclass
class Evidence:
    readings: Readings | None = None
    profiles: list[Profile] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    machine: Machine | None = None
    job: Job | None = None
    spans: dict[int, list[Span]] = field(default_factory=dict)
    """Each rank's, for export only."""

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """From JSON that anyone may have written. Raises at what `to_dict` would not write."""
        evidence = cls(
            None if data["readings"] is None else _readings_in(data["readings"]),
            build(list[Profile], data["profiles"], "profiles"),
            build(list[Trace], data["traces"], "traces"),
            build(Machine | None, data["machine"], "machine"),
            build(Job | None, data["job"], "job"),
        )
        for profile in evidence.profiles:
            profile.error = profile.error and without_message(profile.error)
            if profile.period is not None and len(profile.period) != 2:
                raise InputError("the run is damaged: a profile's period is not a start and an end")
        timings = [part.timing for part in evidence.profiles] + [t.timing for t in evidence.traces]
        timings += [part.evaluation.timing for part in evidence.profiles if part.evaluation]
        if any(seconds < -_ROUNDING for timing in timings for seconds in timing.stages.values()):
            raise InputError("the run is damaged: a stage takes less than no time")
        return evidence

    def to_dict(self) -> dict[str, Any]:
        return {
            "readings": self.readings and self.readings.to_dict(),
            "profiles": [asdict(profile) for profile in self.profiles],
            "traces": [asdict(trace) for trace in self.traces],
            "machine": self.machine and asdict(self.machine),
            "job": self.job and asdict(self.job),
        }

    @property
    def notes(self) -> list[str]:
        notes = self.readings.notes if self.readings else []
        if any(not gpu.indexed for gpu in self.gpus) and not any(gpu.error for gpu in self.gpus):
            return [*notes, _SOME_GPUS]
        return notes

    @property
    def timings(self) -> list[Timing]:
        """One for each rank. A profile covers more steps than a trace, and disturbs them less."""
        timed = [profile.timing for profile in self.profiles if profile.timing.seconds]
        return timed or [trace.timing for trace in self.traces]

    @property
    def gpus(self) -> list[Gpu]:
        return self.readings.snapshot.gpus if self.readings else []

    @property
    def host(self) -> Series:
        return self.history("host")

    def used_gpus(self) -> Iterator[tuple[Gpu, Series]]:
        """The job's GPUs or, where no job was watched, all."""
        uuids = {profile.gpu_uuid for profile in self.profiles} - {None}
        indices = set(self.job.gpus if self.job else [])
        for gpu in self.gpus:
            if self.job is None or gpu.uuid in uuids or gpu.index in indices:
                yield gpu, self.history(gpu)

    def history(self, device: Gpu | str) -> Series:
        """While the steps ran, where that is known: not while the script loaded its data."""
        series = self.readings.of(device) if self.readings else Series.empty()
        for start, end in filter(None, (profile.period for profile in self.profiles)):
            during = series.rows((start <= series.time) & (series.time <= end))
            return during if len(during) else series
        return series

    def allowed_cores(self) -> float | None:
        """The fewer of the cores that the job may run on and its cgroup's quota."""
        affinity = len({core for profile in self.profiles for core in profile.cores})
        limits = [affinity or self.host.peak("cpu.cores"), self.host.peak("cpu.quota")]
        return min(filter(None, limits), default=None)


def _readings_in(data: dict[str, Any]) -> Readings:
    with np.errstate(over="raise"):
        readings = Readings.from_dict(data)
    for device, series in readings.series.items():
        arrays: list[np.ndarray] = [series.time, *series.columns.values()]
        if (
            not series.time.size
            or any(array.shape != (series.time.size,) or np.isinf(array).any() for array in arrays)
            or ((series.time < 0) | (series.time > _LAST_TIME)).any()
        ):
            raise InputError(
                f"the run is damaged: device {device!r:.40} lacks one number for each time"
            )
    return readings
