"""Named metrics. A pass gathers what batches observe, on their device, and is read at its end."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.runtime.ranks import Ranks, job_ranks

Observed = Mapping[str, Tensor]
"""What a batch contributes: a sum, under its metric's name, or `paired` rows."""
Measure = Callable[[NDArray[Any], NDArray[Any]], float | None]
"""Of the truth and the answers, a row per example. None where they do not define it.

It must pickle, since ranks send each other a run's history."""
Values = dict[str, float | None]

SCORES = "scores"
"""The usual name of paired rows."""


def paired(truth: Tensor, answers: Tensor) -> Tensor:
    """An observation of [examples, 2, columns], from a value or a row of each per example."""
    rows = torch.stack([truth.to(answers.dtype), answers], dim=1)
    return rows if rows.dim() == 3 else rows[:, :, None]


@dataclass(frozen=True)
class Metric:
    """The mean of a number per example, unless it has a `measure` of the observed `rows`."""

    name: str
    """As in a run's JSON, after `train_`, `val_` or `test_`."""
    title: str
    measure: Measure | None = None
    rows: str = SCORES
    lower_is_better: bool = False
    style: str = ".3f"

    def key(self, split: str) -> str:
        """Its name among an epoch's results, where the training loss is plain `loss`."""
        return self.name if (split, self.name) == ("train", "loss") else f"{split}_{self.name}"

    @property
    def word(self) -> str:
        """Its title inside a sentence."""
        return self.title if self.title.isupper() else self.title.lower()

    def merit(self, value: float) -> float:
        """The value, with the sign that makes more of it better."""
        return -value if self.lower_is_better else value

    def format(self, value: float | None) -> str:
        return "unknown" if value is None else format(value, self.style)


def from_sklearn(name: str, **options: Any) -> Measure:
    """A function of `sklearn.metrics`, which takes a second to import."""
    return partial(_by_sklearn, name, **options)


def macro(measure: Measure) -> Measure:
    """The mean over the columns whose truth has both 0 and 1. A negative truth is unknown."""
    return partial(_over_columns, measure)


def _by_sklearn(name: str, truth: NDArray[Any], answers: NDArray[Any], **options: Any) -> float:
    from sklearn import metrics

    return float(getattr(metrics, name)(truth, answers, **options))


def _over_columns(measure: Measure, truth: NDArray[Any], answers: NDArray[Any]) -> float | None:
    found = [
        measure(wanted[wanted >= 0], given[wanted >= 0]) or 0
        for wanted, given in zip(truth.T, answers.T, strict=True)
        if (wanted == 0).any() and (wanted == 1).any()
    ]
    return sum(found) / len(found) if found else None


LOSS = Metric("loss", "Loss", lower_is_better=True, style=".4f")
AUROC = Metric("auroc", "AUROC", macro(from_sklearn("roc_auc_score")))
AP = Metric("ap", "AP", macro(from_sklearn("average_precision_score")))


@dataclass(frozen=True)
class Scorecard:
    """What a task measures in training and on held-out examples, and what it is judged by."""

    training: tuple[Metric, ...]
    held_out: tuple[Metric, ...]
    score: Metric
    """Chooses the best epoch."""
    progress: Metric
    """Breaks ties, and keeps a run going, since it moves before any answer changes."""
    final: tuple[Metric, ...] = ()
    """Measured on held-out examples for the best epoch alone."""

    @property
    def by_split(self) -> dict[str, tuple[Metric, ...]]:
        """What each epoch measures."""
        return {"train": self.training, "val": self.held_out}

    @property
    def keys(self) -> list[str]:
        return [metric.key(split) for split, metrics in self.by_split.items() for metric in metrics]

    @property
    def reported(self) -> tuple[Metric, ...]:
        """Those that have keys of their own in a run's result, such as `test_accuracy`."""
        return tuple(metric for metric in self.held_out if metric != LOSS)

    @property
    def results(self) -> tuple[Metric, ...]:
        """Those of `test_metrics` and `val_metrics`."""
        return self.reported + self.final


class Tally:
    """The metrics of one pass, over the examples of all `ranks`: by default, the job's."""

    def __init__(self, metrics: Iterable[Metric], ranks: Ranks | None = None) -> None:
        self._metrics, self._ranks = tuple(metrics), ranks or job_ranks()
        self._totals: dict[str, Tensor] = {}
        self._counts: dict[str, int] = defaultdict(int)
        self._pieces: dict[str, list[Tensor]] = {m.rows: [] for m in self._metrics if m.measure}
        self.rows: dict[str, NDArray[Any]] = {}
        """After `values`, all the paired rows that it measured, by name."""

    def add(self, observed: Observed, count: int) -> None:
        """Never waits for the device. What the pass does not measure is left out."""
        for name in (m.name for m in self._metrics if not m.measure and m.name in observed):
            total = self._totals.get(name)
            self._totals[name] = (
                observed[name].double() if total is None else total + observed[name]
            )
            self._counts[name] += count
        for name in self._pieces.keys() & observed.keys():
            self._pieces[name].append(observed[name])

    def values(self) -> Values:
        """NaN for answers that are not finite. Collective, and it waits for the device."""
        for name, pieces in self._pieces.items():
            pieces[:] = [torch.cat(pieces)] if pieces else []
            own = [piece.numpy(force=True) for piece in pieces]
            found = [rows for each in self._ranks.gather("adding up a pass", own) for rows in each]
            self.rows[name] = found[0] if len(found) == 1 else np.concatenate(found)
        return {metric.name: self._value(metric) for metric in self._metrics}

    def _value(self, metric: Metric) -> float | None:
        if metric.measure:
            rows = self.rows[metric.rows]
            return metric.measure(rows[:, 0], rows[:, 1]) if math.isfinite(rows.sum()) else math.nan
        own = float(self._totals.get(metric.name, 0)), self._counts[metric.name]
        totals, counts = zip(*self._ranks.gather("adding up a pass", own), strict=True)
        return float(sum(totals) / sum(counts))
