"""What each batch cost to make, for whoever is measuring."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch


@dataclass
class Stage:
    """Work on a loader thread, in `seconds`, or on the GPU, between `events`."""

    nbytes: int
    seconds: float = 0.0
    events: tuple[torch.cuda.Event, torch.cuda.Event] | None = None

    def duration(self) -> float:
        """Seconds. It waits for the GPU, so call it after the step and not in it."""
        if self.events is None:
            return self.seconds
        self.events[1].synchronize()
        return float(self.events[0].elapsed_time(self.events[1])) / 1000


@dataclass
class BatchStages:
    stages: dict[str, Stage] = field(default_factory=dict)
    """Some of sample, deduplicate (part of sample on a GPU), gather, hops, exchange and copy."""
    queue_depth: int = 0
    """Batches that were ready when this one was asked for."""
    waited: float = 0.0
    """Seconds that the consumer spent getting it."""


class Staged:
    """Marks the iterators whose batches' stages the `observers` are told."""


class StagedLoader:
    """Marks the loaders that make such iterators, for a profiler that must not import them."""

    @property
    def backend(self) -> str:
        raise NotImplementedError


observers: list[Callable[[BatchStages], None]] = []
"""Each is called, on the consumer's thread, as a batch is delivered."""
