"""Improves a partition of one level: fewer cut edges, and even loads."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import partition as native
from stoker.partitioning.job import Job
from stoker.partitioning.levels import Level

# A node with more of a fair share of the edges is placed once, since no single move could trade it.
HUB = 0.25

_TOLERANCE = 0.02  # How far beyond its slack a load may end.
# At a price of 1, each 1% beyond the slack is worth 2% of an average node's edges.
_LEAST_PRICE, _MOST_FIRST_PRICE, _MOST_PRICE = 2, 16, 1024
_SETTLED = 0.002  # A round that gains a smaller share of the cut is the last.
_ROUNDS, _MOST_ROUNDS = 12, 60  # More than the first only for balance, or if rounds are cheap.
_CHEAP_EDGES = 1 << 22


@dataclass(frozen=True)
class Goal:
    parts: int
    slack: NDArray[np.float64]
    """By kind of load."""


@dataclass(frozen=True)
class Refined:
    owners: NDArray[np.uint8]
    excess: float
    """How far the worst load is beyond what is tolerated."""
    cut: int
    price: float
    """At which to go on, on a finer level."""


def refine(
    level: Level, owners: NDArray[np.uint8], goal: Goal, job: Job, price: float = _LEAST_PRICE
) -> Refined:
    """Move nodes in rounds, and raise the price of imbalance for as long as there is too much."""
    lists = level.lists
    totals = np.zeros((goal.parts, len(goal.slack)))
    for span in lists.spans:
        for total, column in zip(totals.T, level.loads(span.start, span.stop).T, strict=True):
            total += np.bincount(owners[span], column, goal.parts)
    rounds = _MOST_ROUNDS if lists.num_edges < _CHEAP_EDGES else _ROUNDS
    for done in range(1, _MOST_ROUNDS + 1):
        seed, gain, cut = job.seed(), 0, 0
        balance = totals, goal.slack, price * max(1, level.weight) / goal.parts, HUB
        before = _excess(totals, goal)
        for window in lists.windows(job.progress, "Refining"):
            loads = level.loads(window.first, window.end)
            counts = native.refine(window, loads, owners, *balance, seed, job.threads)
            gain, cut = gain + counts[0], cut + counts[1]
        excess = _excess(totals, goal)
        stuck = price >= _MOST_PRICE and excess >= 0.99 * before
        if (not excess or stuck) and (abs(gain) <= _SETTLED * cut or done >= rounds):
            break
        if excess:
            price = min(_MOST_PRICE, 2 * price)
    return Refined(owners, excess, cut, min(_MOST_FIRST_PRICE, max(_LEAST_PRICE, price / 2)))


def _excess(totals: NDArray[np.float64], goal: Goal) -> float:
    beyond = np.abs(totals - totals.mean(axis=0)) - goal.slack - _TOLERANCE
    return max(0.0, float(beyond.max()))
