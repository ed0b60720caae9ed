"""What the doctor tells the processes of a run, and what each tells it."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from stoker.profiler.summary import Profile

ORDER = "STOKER_DOCTOR_TRIAL"
"""The variable that holds an `Order`, as JSON."""
FEWEST_TIMED_STEPS = 3
_BLOCKS = 4


@dataclass
class Order:
    doctor: int
    """Its PID: a run does not outlive it."""
    steps: int | None
    changes: dict[str, Any]
    """Functions of `changes.py`, each with its argument."""
    accelerate: dict[str, Any] | None
    """The arguments of `stoker.accelerate`, if it is to be called."""


@dataclass
class Habits:
    """What decides whether a fix could do anything for the script."""

    uses_pyg: bool = False
    accelerated: bool = False
    has_stoker: bool = True
    sets_threads: bool = False
    lacks_tf32: bool = False
    unfused: str | None = None
    """The class of an optimiser that could be fused."""
    system_share: float = 0
    """Of the steps' CPU time, what the kernel took, which is mostly for fresh pages."""


class Block(NamedTuple):
    samples: float
    seconds: float


@dataclass
class Record:
    profile: Profile = field(default_factory=Profile)
    habits: Habits = field(default_factory=Habits)
    laps: list[list[float]] = field(default_factory=list)
    """The training steps, samples and seconds so far, at some moments after the warm-up."""
    losses: list[float] = field(default_factory=list)
    """The first few."""
    first_step: float | None = None
    """When it ended, in seconds since the epoch."""

    @property
    def unit(self) -> str:
        return "sample" if self.laps and self.laps[-1][1] else "step"

    def blocks(self) -> list[Block]:
        """Without the first third, in which a loader hands out what it made during the warm-up."""
        if not self.laps or self.laps[-1][0] < FEWEST_TIMED_STEPS:
            return []
        first = max(at for at, lap in enumerate(self.laps) if lap[0] <= self.laps[-1][0] / 3)
        laps, column = self.laps[first:], int(self.unit == "sample")
        ends = [laps[round(block * (len(laps) - 1) / _BLOCKS)] for block in range(_BLOCKS + 1)]
        blocks = (Block(b[column] - a[column], b[2] - a[2]) for a, b in pairwise(ends))
        return [block for block in blocks if block.samples > 0]
