"""Sets of moments."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Intervals:
    """The union of some intervals, held as sorted ones that do not touch."""

    def __init__(self, starts: ArrayLike, ends: ArrayLike) -> None:
        starts, ends = np.asarray(starts, np.float64), np.asarray(ends, np.float64)
        order = np.flatnonzero(ends > starts)
        order = order[np.argsort(starts[order], kind="stable")]
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        apart = starts[1:] > reach[:-1]
        self.starts: NDArray[np.float64] = np.r_[starts[:1], starts[1:][apart]]
        self.ends: NDArray[np.float64] = np.r_[reach[:-1][apart], reach[-1:]]

    @property
    def length(self) -> float:
        return float((self.ends - self.starts).sum())

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals(np.r_[self.starts, other.starts], np.r_[self.ends, other.ends])

    def __invert__(self) -> "Intervals":
        return Intervals(np.r_[-np.inf, self.ends], np.r_[self.starts, np.inf])

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other)
