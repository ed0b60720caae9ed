"""Readings of this machine, taken by a native thread that never holds the GIL."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from stoker._native import telemetry
from stoker.monitor.readings import Snapshot

if TYPE_CHECKING:
    from stoker.monitor.history import Readings

_SIGNAL_CHECK_SECONDS = 0.1
_RATE_SECONDS = 0.15  # GPM needs two samples over 100 ms apart
_GLANCE_WINDOW_SECONDS = 2.0


class Sampler:
    """Reads every `interval` seconds until it is stopped. Rates come with the second reading.

    Utilisation is the mean since the reading before, or over `window` seconds if that is longer.
    With `details`, each GPU's are read too, which costs the driver more.
    """

    def __init__(self, interval: float = 0.5, window: float = 0, *, details: bool = False) -> None:
        self._native = telemetry.Sampler(interval, window, details)
        self._seen = 0
        self._faults: dict[int, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __iter__(self) -> Iterator[Snapshot]:
        while True:
            yield self.next()

    def next(self) -> Snapshot:
        """Waits for a snapshot that has not been given out yet."""
        while (snapshot := self.poll(_SIGNAL_CHECK_SECONDS)) is None:
            pass
        return snapshot

    def poll(self, seconds: float) -> Snapshot | None:
        """Like `next`, but gives up after `seconds`."""
        return self._take(self._seen, seconds)

    def latest(self) -> Snapshot | None:
        return self._take(0, 0)

    def follow(self, pid: int) -> None:
        """Reports this process and its descendants as the job."""
        self._native.follow(pid)

    def readings(self) -> "Readings | None":
        """The history so far; None before the first reading."""
        from stoker.monitor.history import Readings, Series

        if (snapshot := self.latest()) is None:
            return None
        series = {
            device: Series.from_columns(time, telemetry.UNITS, columns)
            for device, time, columns in self._native.history()
        }
        return Readings(self.with_faults(snapshot), series)

    def with_faults(self, snapshot: Snapshot) -> Snapshot:
        """`snapshot`, with an `error` for each GPU that has failed at any reading so far."""
        return snapshot.with_earlier_errors(self._faults)

    def drain_rows(self, metrics: int) -> str:
        """Empties the history into CSV rows: time, device, then the first `metrics` of `UNITS`."""
        return self._native.drain_rows(metrics)

    def stop(self) -> None:
        self._native.stop()

    def _take(self, after: int, seconds: float) -> Snapshot | None:
        if (data := self._native.wait(after, seconds)) is None:
            return None
        self._seen = data.pop("sequence")
        for gpu in data["gpus"]:
            if fault := gpu.pop("last_fault"):
                self._faults[gpu["index"]] = fault
        return Snapshot.from_dict(data | {"hostname": os.uname().nodename})


def glance(*, rates: bool, details: bool = False) -> Snapshot:
    """One snapshot, with or without GPUs. CPU use, traffic and activity cost a second look."""
    with Sampler(_RATE_SECONDS, _GLANCE_WINDOW_SECONDS, details=details) as sampler:
        first = sampler.next()
        return sampler.next() if rates and first.gpus else first


def read_once(*, rates: bool, details: bool = False) -> Snapshot:
    return glance(rates=rates, details=details).require_gpus()
