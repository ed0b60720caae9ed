"""Named metrics. Each gathers what batches observe, on their device, and is read once a pass."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from stoker.runtime.ranks import job_ranks

Observed = Mapping[str, Tensor]
"""What a batch contributes to each metric, by the metric's name."""


class Accumulator(Protocol):
    def add(self, observed: Tensor, count: int) -> None:
        """Takes in `count` examples, without waiting for their device."""

    def value(self) -> float:
        """Over the examples of all ranks. Collective."""


class Mean:
    """Of a number per example. A batch observes their sum."""

    def __init__(self) -> None:
        self._total: Tensor | None = None
        self._count = 0

    def add(self, observed: Tensor, count: int) -> None:
        self._total = observed.double() if self._total is None else self._total + observed
        self._count += count

    def value(self) -> float:
        own = 0.0 if self._total is None else float(self._total), self._count
        totals, counts = zip(*job_ranks().gather("adding up a pass", own), strict=True)
        return float(sum(totals) / sum(counts))


class Auroc:
    """The chance that a positive outscores a negative, with a tie as half; NaN if either is absent.

    A batch observes a row per example: its score, then 1 if it is a positive and 0 if not.
    """

    def __init__(self) -> None:
        self._rows: list[Tensor] = []

    def add(self, observed: Tensor, count: int) -> None:
        self._rows.append(observed)

    def value(self) -> float:
        own = torch.cat(self._rows).cpu() if self._rows else torch.empty(0, 2)
        scores, labels = torch.cat(job_ranks().gather("adding up a pass", own)).T
        positives, negatives = scores[labels == 1], scores[labels == 0].sort().values
        if not len(negatives) or scores.isnan().any():
            return math.nan
        below, up_to = (torch.searchsorted(negatives, positives, right=r) for r in (False, True))
        return float((below + up_to).double().mean()) / (2 * len(negatives))


@dataclass(frozen=True)
class Metric:
    name: str
    """As in a run's JSON, after `train_`, `val_` or `test_`."""
    title: str
    accumulator: type[Accumulator] = Mean
    lower_is_better: bool = False
    style: str = ".1%"

    def key(self, split: str) -> str:
        """Its name among an epoch's results, where the training loss is plain `loss`."""
        return self.name if (split, self.name) == ("train", "loss") else f"{split}_{self.name}"

    def merit(self, value: float) -> float:
        """The value, with the sign that makes more of it better."""
        return -value if self.lower_is_better else value

    def format(self, value: float | None) -> str:
        return "unknown" if value is None else format(value, self.style)


LOSS = Metric("loss", "Loss", lower_is_better=True, style=".4f")


@dataclass(frozen=True)
class Scorecard:
    """What a task measures in training and on held-out examples, and what it is judged by."""

    training: tuple[Metric, ...]
    held_out: tuple[Metric, ...]
    score: Metric
    """Chooses the best epoch."""
    progress: Metric
    """Breaks ties, and keeps a run going, since it moves before any answer changes."""

    @property
    def by_split(self) -> dict[str, tuple[Metric, ...]]:
        """What each epoch measures."""
        return {"train": self.training, "val": self.held_out}

    @property
    def keys(self) -> list[str]:
        return [metric.key(split) for split, metrics in self.by_split.items() for metric in metrics]

    @property
    def reported(self) -> tuple[Metric, ...]:
        """What a run's result gives for validation and the test."""
        return tuple(metric for metric in self.held_out if metric != LOSS)


class Tally:
    """The metrics of one pass."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._accumulators = {metric.name: metric.accumulator() for metric in metrics}

    def add(self, observed: Observed, count: int) -> None:
        """What is observed for a metric that the pass does not measure is left out."""
        for name in self._accumulators.keys() & observed.keys():
            self._accumulators[name].add(observed[name], count)

    def values(self) -> dict[str, float]:
        """Collective, and it waits for the device."""
        return {name: accumulator.value() for name, accumulator in self._accumulators.items()}
