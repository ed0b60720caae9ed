"""What a `torch.profiler` trace says of the GPU's time."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from stoker.doctor.intervals import Intervals
from stoker.doctor.trace_events import Events, Track
from stoker.profiler.summary import Timing
from stoker.runtime.errors import InputError

_LAUNCH_GAP = 250  # µs; a longer gap is the host doing something other than launching
_REFILL = 1000  # µs; the most idleness that one synchronisation is blamed for
_MOST_SYNCS_TRACED = 300


@dataclass
class Trace:
    timing: Timing
    """Each moment goes to the first of these that holds: a kernel runs ("compute"), a collective
    runs, a copy runs, the host waits for the loader, the GPU is idle after a synchronisation
    ("sync") or briefly between two launches ("launch")."""
    kernels: int = 0
    median_kernel_microseconds: float = 0
    syncs: int = 0
    sync_lines: list[str] = field(default_factory=list)
    """The source lines that synchronise, the most frequent first."""
    pageable_bytes: int = 0
    pinned_bytes: int = 0
    loader_has_workers: bool | None = None


def summarise(events: Events, rank: int) -> Trace:
    """Of the busiest GPU, from the first step's start until the last step's work is done."""
    if not events.devices and not events.host:
        raise InputError("this is a Chrome trace, but not one from torch.profiler")
    device = max(events.devices.values(), key=lambda d: _union(d["kernel"]).length, default=None)
    work = _union(*device.values()) if device else _union(events.host)
    marks = _union(events.steps) if events.steps else work
    if not marks.length:
        raise InputError("the trace's events take no time")
    last = max(marks.ends[-1], *work.ends[-1:]) if device and work.length else marks.ends[-1]
    left = Intervals([marks.starts[0]], [last])

    claims = {"loader": _union(events.loader)}
    if device:
        claims = {
            "compute": _union(device["kernel"], device["fill"]),
            "communication": _union(device["communication"]),
            "copy": _union(device["copy"]),
            **claims,
            **_gaps(work, events.syncs),
        }
    stages = {}
    for stage, claim in claims.items():
        before, left = left.length, left - claim
        stages[stage] = (before - left.length) / 1e6
    stages["other"] = left.length / 1e6

    timing = Timing(rank, len(events.steps) or events.updates, stages, on_gpu=device is not None)
    kernels = device["kernel"] if device else Track()
    median = float(np.median(kernels.ends - kernels.starts)) if kernels else 0
    return Trace(
        timing,
        kernels=len(kernels),
        median_kernel_microseconds=median,
        syncs=len(events.syncs),
        sync_lines=_lines_of_syncs(events),
        pageable_bytes=events.copied["pageable"],
        pinned_bytes=events.copied["pinned"],
        loader_has_workers=events.loader_has_workers,
    )


def _union(*tracks: Track) -> Intervals:
    return Intervals(
        np.concatenate([track.starts for track in tracks]),
        np.concatenate([track.ends for track in tracks]),
    )


def _gaps(work: Intervals, syncs: Track) -> dict[str, Intervals]:
    starts, ends = work.ends[:-1], work.starts[1:]
    returns = np.sort(syncs.ends)
    drained = np.searchsorted(returns, ends) > np.searchsorted(returns, starts)
    short = ends - starts < _LAUNCH_GAP
    return {
        "sync": Intervals(starts[drained], np.minimum(ends, starts + _REFILL)[drained]),
        "launch": Intervals(starts[short], ends[short]),
    }


def _lines_of_syncs(events: Events) -> list[str]:
    """The innermost line of the user's own code around each of a sample of the calls."""
    starts, ends = events.user_code.starts, events.user_code.ends
    lines: Counter[str] = Counter()
    moments = np.random.default_rng(0).permutation(events.syncs.starts)[:_MOST_SYNCS_TRACED]
    for moment in moments:
        around = np.flatnonzero((starts <= moment) & (moment <= ends))
        if len(around):
            lines[events.user_lines[around[np.argmin(ends[around] - starts[around])]]] += 1
    return [line for line, _ in lines.most_common(3)]
