"""The epochs so far, which are all that early stopping needs to know."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from stoker.runtime.schema import build
from stoker.training.metrics import Metric, Scorecard

# Progress, in nats of loss or in AUC, counts as a gain once it adds up to this.
_LEAST_GAIN = 1e-3

RESULTS = ("test_metrics", "val_metrics", "baseline")
"""The keys of a finished run's summary that each hold every metric."""


@dataclass(frozen=True)
class RankWork:
    """One rank's training steps in an epoch. Its waits for the loader include its exchanges."""

    seeds: int
    forward_seconds: float
    """In the model, the way back included, since a replayed step cannot be timed in parts."""
    loader_wait_seconds: float
    exchange_seconds: float
    exchanged_bytes: int


@dataclass(frozen=True)
class Epoch:
    """`seconds` covers the training steps, and `loader_wait_seconds` their waits for a batch."""

    metrics: dict[str, float | None]
    """By `Metric.key`. Those of validation are None if there is nothing to validate on."""
    seconds: float
    loader_wait_seconds: float
    ranks: list[RankWork]

    def document(self) -> dict[str, Any]:
        own = asdict(self)
        return {**own.pop("metrics"), **own}

    @classmethod
    def from_document(cls, document: Any) -> Self:
        metrics = build(dict[str, Any], document, "an epoch")
        own = {each.name: metrics.pop(each.name) for each in fields(cls)[1:]}
        epoch: Self = build(cls, own | {"metrics": metrics}, "an epoch")
        return epoch


@dataclass
class History:
    scorecard: Scorecard
    epochs: list[Epoch] = field(default_factory=list)
    watches_progress: bool = False
    """Whether more than the score counts. Not so without validation, nor in a run of format 1."""
    floor: dict[str, float] | None = None
    """The best score and progress of a model whose answer is always the same, by their names."""

    def document(self) -> dict[str, Any]:
        return {
            "epochs": [epoch.document() for epoch in self.epochs],
            "watches_progress": self.watches_progress,
            "baseline": self.floor,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], scorecard: Scorecard) -> Self:
        epochs = list(map(Epoch.from_document, document["epochs"]))
        if not epochs or any(epoch.metrics.keys() != set(scorecard.keys) for epoch in epochs):
            raise ValueError(f"it needs epochs that measure {', '.join(scorecard.keys)}")
        baseline = build(dict[str, float] | None, document.get("baseline"), "baseline")
        if baseline and not baseline.keys() >= {scorecard.score.name, scorecard.progress.name}:
            raise ValueError("its baseline is of other metrics")
        watches = build(bool, document.get("watches_progress", False), "watches_progress")
        return cls(scorecard, epochs, watches, baseline)

    @property
    def best(self) -> int:
        """The first epoch, from 1, that does best in validation; the last if there is none."""
        if not self.epochs or self.epochs[0].metrics[self.scorecard.score.key("val")] is None:
            return len(self.epochs)
        standings = list(map(self._standing, self.epochs))
        return standings.index(max(standings)) + 1

    @property
    def last_gain(self) -> int:
        """The last epoch, from 1, that set a record in its score or in its progress."""
        if not self.watches_progress:
            return self.best
        last, score, progress = 0, -math.inf, -math.inf
        for number, epoch in enumerate(self.epochs, 1):
            if (now := _merit(epoch, self.scorecard.score)) > score:
                last, score = number, now
            if (now := _merit(epoch, self.scorecard.progress)) >= progress + _LEAST_GAIN:
                last, progress = number, now
        return last

    def summary(self, test: dict[str, Any]) -> dict[str, Any]:
        """The document of `--json` and of a run's metrics. `test` is empty until the end."""
        best, reported = self.epochs[self.best - 1], self.scorecard.reported
        return {
            **{metric.key("test"): None for metric in reported},
            **{metric.key("val"): best.metrics[metric.key("val")] for metric in reported},
            **dict.fromkeys(RESULTS) | test,
            "best_epoch": self.best,
            "epochs": [epoch.document() for epoch in self.epochs],
        }

    def _standing(self, epoch: Epoch) -> tuple[float, float]:
        """The score, and then the progress.

        Where one class prevails, accuracy stays about the baseline's while the model learns. Such
        scores count as equal, once the progress shows that something was learnt.
        """
        judges = self.scorecard.score, self.scorecard.progress
        score, progress = (_merit(epoch, metric) for metric in judges)
        if self.floor:
            floor, start = (metric.merit(self.floor[metric.name]) for metric in judges)
            score = max(score, floor) if progress > start else score
        return score, progress if self.watches_progress else 0


def _merit(epoch: Epoch, metric: Metric) -> float:
    return metric.merit(epoch.metrics[metric.key("val")] or 0)
