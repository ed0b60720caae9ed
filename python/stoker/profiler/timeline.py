"""One thread's time, cut into stages and steps.

The thread is always in exactly one stage, so a single mark ends one interval and starts the next.
On a GPU each mark is also a CUDA event, which is read some steps later, once it has been reached.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter, sleep, time
from typing import Any, NamedTuple, Protocol

from stoker.profiler.summary import Timing

_MOST_SPANS = 100_000
_STEPS_IN_A_TALLY = 8  # after each step this code would run from cold caches
_MOST_MARKS_IN_A_STEP = 2_000  # bounds the memory of a loop whose steps are not recognised
_PATIENCE_SECONDS = 10  # a stream that waits for a dead rank never drains
_POLL_SECONDS = 0.002


class Event(Protocol):
    def query(self) -> bool: ...
    def elapsed_time(self, end_event: Any) -> float: ...


class GpuClock(Protocol):
    def paused(self) -> bool:
        """As while a CUDA graph is captured, which even the query of an event would spoil."""

    def mark(self) -> Event | None:
        """None while it is paused."""

    def release(self, event: Any) -> None: ...


class Span(NamedTuple):
    track: str
    name: str
    start: float
    end: float


@dataclass
class Totals:
    host: Timing = field(default_factory=Timing)
    gpu: Timing = field(default_factory=lambda: Timing(on_gpu=True))

    def best(self) -> Timing:
        return self.gpu if self.gpu.steps else self.host


_Interval = tuple[str, tuple[str, ...], float, float, Event | None]
"""A stage, the open scopes, its start and end on the host, and the event at its end."""
_Step = tuple[list[_Interval], Totals | None, int]
"""Its intervals, the totals that they go to, and how many steps they count for."""


class Timeline:
    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()
        self.stage = "other"
        self.totals = Totals()
        """Steps are added here as they end. Swap it to keep some apart."""
        self.gpu_clock: GpuClock | None = None
        self.on_leave: Callable[[str], None] | None = None
        self.scopes: dict[str, float] = defaultdict(float)
        self.gpu_scopes: dict[str, float] = defaultdict(float)
        self.spans: list[tuple[str, str, float, float]] = []
        self._open_scopes: tuple[str, ...] = ()
        self._since = perf_counter()
        self._step: list[_Interval] = []
        self._ended: list[_Step] = []
        self._unread: deque[_Step] = deque()
        self._last_event: Event | None = None
        self._gpu_time = 0.0

    def switch(self, stage: str) -> str:
        """Returns the stage that it leaves."""
        left, now = self.stage, perf_counter()
        event = self.gpu_clock.mark() if self.gpu_clock else None
        self._step.append((left, self._open_scopes, self._since, now, event))
        self.stage, self._since = stage, now
        if self.on_leave:
            self.on_leave(left)
        if len(self._step) > _MOST_MARKS_IN_A_STEP:
            self._close(self.totals, steps=0)
        return left

    def rename(self, stage: str) -> None:
        """For a stage that turns out to have been another."""
        self.stage = stage

    def open_scope(self, name: str) -> float:
        self.switch(self.stage)
        self._open_scopes += (name,)
        return self._since

    def close_scope(self, name: str, start: float) -> None:
        self.switch(self.stage)
        at = len(self._open_scopes) - 1 - self._open_scopes[::-1].index(name)
        self._open_scopes = self._open_scopes[:at] + self._open_scopes[at + 1 :]
        if name not in self._open_scopes:
            self.scopes[name] += self._since - start
        self._add_span("scopes", name, start, self._since)

    def end_step(self) -> None:
        """Ends the step at the last switch."""
        self._close(self.totals, steps=1)

    def skip(self) -> None:
        """Leaves the time since the last step out of the totals."""
        self.switch(self.stage)
        self._close(None, steps=0)

    def tally(self) -> None:
        """Adds the ended steps to their totals, and those that the GPU has finished to its own."""
        for step in self._ended:
            intervals, totals, steps = step
            for stage, _, start, end, _ in intervals:
                if totals:
                    totals.host.stages[stage] = totals.host.stages.get(stage, 0) + end - start
                self._add_span("stages", stage, start, end)
            if totals:
                totals.host.steps += steps
            if intervals and intervals[-1][-1]:
                self._unread.append(step)
        self._ended.clear()
        while self._unread and self.can_read_events() and _is_reached(self._unread[0]):
            intervals, totals, steps = self._unread.popleft()
            for interval in intervals:
                self._read_event(interval, totals)
            if totals:
                totals.gpu.steps += steps

    def can_read_events(self) -> bool:
        return self.gpu_clock is None or not self.gpu_clock.paused()

    def finish(self, *, keep_rest: bool) -> None:
        """Waits a while for the GPU. With `keep_rest`, the time since the last step counts."""
        self.thread = None
        self.switch("other")
        self._close(self.totals if keep_rest else None, steps=0)
        self.tally()
        deadline = perf_counter() + _PATIENCE_SECONDS
        while self._unread and self.can_read_events() and perf_counter() < deadline:
            sleep(_POLL_SECONDS)
            self.tally()

    def spans_since_epoch(self) -> list[Span]:
        """On the clock that the readings and other ranks use."""
        shift = time() - perf_counter()
        return [
            Span(track, name, start + shift, end + shift) for track, name, start, end in self.spans
        ]

    def _close(self, totals: Totals | None, steps: int) -> None:
        intervals, self._step = self._step, []
        self._ended.append((intervals, totals, steps))
        if len(self._ended) >= _STEPS_IN_A_TALLY:
            with suppress(RuntimeError):  # from a failed kernel, which the script will hear of
                self.tally()

    def _read_event(self, interval: _Interval, totals: Totals | None) -> None:
        stage, scopes, host_start, _, event = interval
        before, self._last_event = self._last_event, event
        if before is None or event is None or self.gpu_clock is None:
            return
        seconds = max(0.0, before.elapsed_time(event) / 1000)
        self.gpu_clock.release(before)
        start = max(self._gpu_time, host_start)
        self._gpu_time = start + seconds
        if totals:
            totals.gpu.stages[stage] = totals.gpu.stages.get(stage, 0) + seconds
        for name in set(scopes):
            self.gpu_scopes[name] += seconds
        self._add_span("GPU", stage, start, self._gpu_time)

    def _add_span(self, track: str, name: str, start: float, end: float) -> None:
        if name != "other" and len(self.spans) < _MOST_SPANS:
            self.spans.append((track, name, start, end))


def _is_reached(step: _Step) -> bool:
    """Asks the last event first, as it is the likeliest not to have been."""
    return all(event.query() for *_, event in reversed(step[0]) if event)
