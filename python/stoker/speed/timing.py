"""Medians of work that may run on a GPU, or on several ranks at once."""

import math
import statistics
import time
from collections.abc import Callable

from stoker.runtime.gpu import Gpu
from stoker.runtime.ranks import ALONE, Ranks

_LEAST_SECONDS = 0.02


def median_seconds(
    work: Callable[[], object], gpu: Gpu | None = None, ranks: Ranks = ALONE, repeats: int = 5
) -> float:
    """After two calls that fill pools. A repeat lasts until the slowest rank has finished."""
    calls = 1
    seconds: list[float] = []
    for repeat in range(2 + repeats):
        if repeat == 2 and gpu:  # A kernel is too short to time singly.
            calls = min(ranks.tell("timing", min(20, math.ceil(_LEAST_SECONDS / seconds[1]))))
        ranks.tell("timing")
        began = time.perf_counter()
        for _ in range(calls):
            work()
        if gpu:
            gpu.synchronize()
        ranks.tell("timing")
        seconds.append((time.perf_counter() - began) / calls)
    return statistics.median(seconds[2:])
