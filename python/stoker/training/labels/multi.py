"""Any number of labels for each example. Its values are 1, 0, and -1 for a cell that is unknown."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.training.labels import plots
from stoker.training.labels.base import Columns, Labels, Rows, Target
from stoker.training.metrics import (
    AP,
    AUROC,
    LOSS,
    SCORES,
    Metric,
    Observed,
    from_sklearn,
    macro,
    paired,
)
from stoker.training.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_THRESHOLD = 0.5
# Keeps the odds of a label that training never or always has finite.
_RAREST = 1e-6


def _all_right(truth: NDArray[Any], chances: NDArray[Any]) -> float:
    return float(((truth == (chances > _THRESHOLD)) | (truth < 0)).all(1).mean())


def _f1(truth: NDArray[Any], chances: NDArray[Any]) -> float | None:
    return from_sklearn("f1_score")(truth, chances > _THRESHOLD)


_ACCURACY = Metric("accuracy", "Accuracy", _all_right, style=".1%")
_F1 = Metric("f1", "F1", macro(_f1))


class Multi(Labels):
    """Each label is a question of yes or no, with a loss of its own."""

    kind, noun = "multi", "labels"

    @classmethod
    def read(cls, y: Tensor, names: list[str] | None) -> tuple[Self, Tensor]:
        y = y.nan_to_num(-1, torch.inf, -torch.inf) if y.is_floating_point() else y
        values = y.to(torch.int8)
        if len(others := y[(values != y) | (values < -1) | (values > 1)]):
            raise InputError(
                f"y holds {others[0].item():g}, but each of several labels is 0 or 1, or else -1 "
                "or NaN where it is unknown"
            )
        if names and len(names) != y.size(1):
            raise InputError(f"y has {len(names):,} names, but shape {list(y.shape)}")
        return cls(y.size(1), names, Target(cls.kind, AP.name)), values

    @staticmethod
    def known(values: Tensor) -> Tensor:
        return (values >= 0).any(1)

    def _target(self, training: Tensor, settings: Settings) -> Target:
        rates = (training == 1).sum(0).double() / (training >= 0).sum(0).clamp(min=1)
        if not ((rates > 0) & (rates < 1)).any():
            raise InputError(
                "no column of y has both 0 and 1 among the training nodes, so there is nothing to "
                "learn; -1 means unknown, so write an absent label as 0"
            )
        balanced = settings.class_weights == "balanced"
        return Target(self.kind, settings.metric or AP.name, rates.tolist(), balanced=balanced)

    def metrics(self, examples: int = 0) -> tuple[Metric, ...]:
        return _ACCURACY, AUROC, AP, _F1

    def encode(self, values: Tensor) -> tuple[Tensor, Tensor | None]:
        weights = (values >= 0).float()
        if self.target.balanced:
            rates = torch.tensor(self.target.centre, device=values.device)
            shares = rates.where(values == 1, 1 - rates)
            weights *= (0.5 / shares).where(shares > 0, 1)
        return (values == 1).float(), None if weights.eq(1).all() else weights

    def observe(self, output: Tensor, truth: Tensor, weights: Tensor | None) -> Observed:
        loss = F.binary_cross_entropy_with_logits(output, truth, weights, reduction="sum")
        return {LOSS.name: loss}

    def pair(self, output: Tensor, values: Tensor) -> Observed:
        return {SCORES: paired(values, self.decode(output))}

    def constant(self) -> Tensor:
        return torch.tensor(self.target.centre).logit(_RAREST)

    def first_bias(self) -> Tensor | None:
        """Most labels are rare, and learning that first would cost the features their weights."""
        return None if self.target.balanced else self.constant()

    def decode(self, output: Tensor) -> Tensor:
        return output.sigmoid()

    def decide(self, output: Tensor) -> Tensor:
        return self.decode(output) > _THRESHOLD

    def columns(self, output: Tensor, probabilities: bool) -> Columns:
        sets, places = np.unique(self.decide(output).numpy(), axis=0, return_inverse=True)
        titles = np.array(self.titles, object)
        listed = np.array([";".join(titles[each]) for each in sets], object)[places.reshape(-1)]
        return {"labels": listed} | (self._probability_columns(output) if probabilities else {})

    def plot(self, figure: "Figure", rows: Rows) -> None:
        plots.precision_recall(figure.subplots(), rows[SCORES], self.titles)
