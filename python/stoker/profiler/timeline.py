"""One thread's time, cut into stages and steps.

The thread is always in exactly one stage, so a single mark ends one interval and starts the next.
On a GPU each mark is also a CUDA event, which is read some steps later, once it has been reached.
A mark runs just after the model's arithmetic has emptied the caches, where a Python call costs
microseconds. So it only appends, and the sums are made for many steps at once.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter, sleep, time
from typing import Any, NamedTuple, Protocol

from stoker.profiler.summary import Loader, Timing

_MOST_SPANS = 100_000
STEPS_IN_A_TALLY = 16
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
    loaders: dict[int, Loader] = field(default_factory=dict)

    def best(self) -> Timing:
        return self.gpu if self.gpu.steps else self.host


_Interval = tuple[str, tuple[str, ...], float, float, Event | None]
"""A stage, the open scopes, its start and end on the host, and the event at its end."""
_Entry = tuple[Callable[..., None], tuple[Any, ...]]
"""A function that adds something to totals, and its arguments after those."""
_Step = tuple[list[_Interval], list[_Entry], Totals | None, int]
"""Its intervals and entries, the totals that they go to, and how many steps they count for."""


class Timeline:
    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()
        self.stage = "other"
        self.since = perf_counter()
        """When the last switch was."""
        self.totals = Totals()
        """Steps are added here as they end. Swap it to keep some apart."""
        self.gpu_clock: GpuClock | None = None
        self.on_leave: Callable[[str], None] | None = None
        self.scopes: dict[str, float] = defaultdict(float)
        self.gpu_scopes: dict[str, float] = defaultdict(float)
        self.spans: list[tuple[str, str, float, float]] = []
        self.entries: list[_Entry] = []
        """For the totals that the present step turns out to belong to."""
        self._open_scopes: tuple[str, ...] = ()
        self._step: list[_Interval] = []
        self._ended: list[_Step] = []
        self._unread: deque[_Step] = deque()
        self._last_event: Event | None = None
        self._gpu_time = 0.0

    def switch(self, stage: str) -> str:
        """Returns the stage that it leaves."""
        left, now = self.stage, perf_counter()
        event = self.gpu_clock.mark() if self.gpu_clock else None
        self._step.append((left, self._open_scopes, self.since, now, event))
        self.stage, self.since = stage, now
        if self.on_leave:
            self.on_leave(left)
        if len(self._step) > _MOST_MARKS_IN_A_STEP:
            self._close(self.totals, steps=0)
        return left

    def rename(self, stage: str) -> None:
        """For a stage that turns out to have been another."""
        self.stage = stage

    def open_scope(self, name: str) -> float:
        if self.gpu_clock:
            self.switch(self.stage)
        self._open_scopes += (name,)
        return perf_counter()

    def close_scope(self, name: str, start: float) -> None:
        if self.gpu_clock:
            self.switch(self.stage)
        now, names = perf_counter(), self._open_scopes
        if names[-1] == name:
            self._open_scopes = names[:-1]
        else:  # as generators may
            at = names.index(name)
            self._open_scopes = names[:at] + names[at + 1 :]
        if name not in self._open_scopes:
            self.scopes[name] += now - start
        if len(self.spans) < _MOST_SPANS:
            self.spans.append(("scopes", name, start, now))

    def end_step(self, apart: Totals | None = None, steps: int = 1) -> None:
        """Ends the step at the last switch. A part of a step counts for 0."""
        self._close(apart or self.totals, steps)

    def skip(self) -> None:
        """Leaves the time since the last step out of the totals."""
        self.switch(self.stage)
        self._close(None, steps=0)

    def tally(self) -> None:
        """Adds the ended steps to their totals, and those that the GPU has finished to its own."""
        for step in self._ended:
            intervals, entries, totals, steps = step
            if (room := _MOST_SPANS - len(self.spans)) > 0:
                self.spans += [
                    ("stages", stage, start, end)
                    for stage, _, start, end, _ in intervals
                    if stage != "other"
                ][:room]
            if totals:
                stages = totals.host.stages
                for stage, _, start, end, _ in intervals:
                    stages[stage] = stages.get(stage, 0) + end - start
                totals.host.steps += steps
                for add, arguments in entries:
                    add(totals, *arguments)
            if intervals and intervals[-1][-1]:
                self._unread.append(step)
        self._ended.clear()
        while self._unread and self.can_read_events() and _is_reached(self._unread[0]):
            intervals, _, totals, steps = self._unread.popleft()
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
        self._ended.append((self._step, self.entries, totals, steps))
        self._step, self.entries = [], []
        if len(self._ended) >= STEPS_IN_A_TALLY:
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
        if stage != "other" and len(self.spans) < _MOST_SPANS:
            self.spans.append(("GPU", stage, start, self._gpu_time))


def _is_reached(step: _Step) -> bool:
    """Asks the last event first, as it is the likeliest not to have been."""
    return all(event.query() for *_, event in reversed(step[0]) if event)
