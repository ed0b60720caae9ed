"""This machine's limits, as the best that its libraries reach on work that suits them."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from stoker._native.engine.core import usable_cores

_REPEATS = 15


def _least_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(_REPEATS))


def bytes_per_second() -> float:
    """Read and written by `memcpy` on every core."""
    cores = usable_cores()
    source, target = np.ones((2, cores, (1 << 30) // cores), np.uint8)
    with ThreadPoolExecutor(cores) as threads:
        return (
            2 * source.nbytes / _least_seconds(lambda: list(threads.map(np.copyto, target, source)))
        )


def flops_per_second(dtype: torch.dtype) -> float:
    """Of a square product, by the better of torch's BLAS and its oneDNN."""
    size = 2048
    left, right = torch.randn(2, size, size).to(dtype)
    seconds = _least_seconds(lambda: left @ right)
    if torch.backends.mkldnn.is_available():
        left, right = left.to_mkldnn(), right.to_mkldnn()
        seconds = min(seconds, _least_seconds(lambda: torch.nn.functional.linear(left, right)))
    return 2 * size**3 / seconds
