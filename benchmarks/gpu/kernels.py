"""Where a step's time goes on the GPU, kernel by kernel, and how much of it the GPU is busy."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity

from benchmarks.gpu.size import Size
from benchmarks.gpu.step import CAPTURED, EAGER, GOAL_BUSY, PYG, training
from benchmarks.table import Row

_PROFILED = [("SAGE", CAPTURED), ("GAT", CAPTURED), ("SAGE", EAGER), ("SAGE", PYG)]
_MOST_STEPS = 40
_LONGEST_NAME = 240


class Kernel(NamedTuple):
    """Or a copy. Times are in microseconds."""

    start: float
    end: float
    name: str


def profile_rows(size: Size, path: Path, activity: ProfilerActivity) -> Iterator[Row]:
    """Writes a table of kernels for each row to `path`. The profiler slows the host a little."""
    with path.open("w") as file:
        for model_name, way in _PROFILED:
            kernels, seconds, steps = _profile(model_name, way, size, activity)
            name = f"{model_name}, {way}"
            print(f"## {name}\n", *_table(kernels, steps), "", sep="\n", file=file, flush=True)
            busy = busy_microseconds(kernels) / 1e6
            share = busy / seconds
            result = f"{share:.0%}; {len(kernels) / steps:.0f} kernels and copies"
            result += f" in {1000 * busy / steps:.2f} ms a step"
            goal: tuple[str, bool | None] = "", None
            if (model_name, way) == ("SAGE", CAPTURED):
                goal = f"{GOAL_BUSY:.0%}", share >= GOAL_BUSY
            yield Row(f"GPU busy, {name}", result, *goal)


def busy_microseconds(kernels: Iterable[Kernel]) -> float:
    """How long something runs on any stream."""
    busy = reached = 0.0
    for start, end, _ in sorted(kernels):
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy


def _profile(
    model_name: str, way: str, size: Size, activity: ProfilerActivity
) -> tuple[list[Kernel], float, int]:
    """The kernels, seconds and number of some steps from the middle of a second epoch."""
    step, loader = training(model_name, way, size)
    for batch in loader:
        step(batch)
    batches, steps = iter(loader), min(_MOST_STEPS, len(loader) - 2)
    step(next(batches))
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[activity]) as profile:
        start = time.perf_counter()
        for batch in islice(batches, steps):
            step(batch)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    kernels = [
        Kernel(event.time_range.start, event.time_range.end, event.name)
        for event in profile.events()
        # An annotation, such as the optimiser's, spans its kernels and the gaps between them.
        if event.device_type.name == activity.name and not event.is_user_annotation
    ]
    if not kernels:
        raise RuntimeError("torch's profiler saw no kernel; it needs CUPTI")
    return kernels, seconds, steps


def _table(kernels: list[Kernel], steps: int) -> Iterator[str]:
    calls = Counter(kernel.name for kernel in kernels)
    spent = dict.fromkeys(calls, 0.0)
    for start, end, name in kernels:
        spent[name] += end - start
    yield "| µs a step | Calls a step | Kernel |\n|--:|--:|---|"
    for name in sorted(spent, key=lambda name: -spent[name]):
        figures = f"{spent[name] / steps:.1f} | {calls[name] / steps:.1f}"
        yield f"| {figures} | `{name[:_LONGEST_NAME]}` |"
