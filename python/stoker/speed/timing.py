"""Medians of work that may run on a GPU, or on several ranks at once."""

import statistics
import time
from collections.abc import Callable

from stoker.gpu import Gpu
from stoker.ranks import ALONE, Ranks


def median_seconds(
    work: Callable[[], object], gpu: Gpu | None = None, ranks: Ranks = ALONE, repeats: int = 5
) -> float:
    """After two calls that fill pools. A repeat lasts until the slowest rank has finished."""
    calls = 20 if gpu else 1  # A GPU's are too short to time singly.
    seconds = []
    for _ in range(2 + repeats):
        ranks.tell("timing")
        began = time.perf_counter()
        for _ in range(calls):
            work()
        if gpu:
            gpu.synchronize()
        ranks.tell("timing")
        seconds.append((time.perf_counter() - began) / calls)
    return statistics.median(seconds[2:])
