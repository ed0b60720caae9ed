"""One class for each example. Its values are numbers from 0, and negative where there is none."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.training.labels import plots
from stoker.training.labels.base import Columns, Labels, Rows, Target
from stoker.training.metrics import AP, AUROC, LOSS, SCORES, Metric, Observed, paired
from stoker.training.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Labels that run past this and past the number of nodes are codes or ids, not class numbers.
_MOST_UNUSED_CLASSES = 10_000
# Where one class has more of the training examples, accuracy mostly measures its share.
_PREVAILING_SHARE = 0.7
# Ranking takes a sort for each class, so past so many scores it is done only for `--metric`.
_MOST_SCORES_RANKED = 1 << 22
_AFFIRMATIVE = {"1", "true", "t", "yes", "y", "positive"}
_CHOSEN = "chosen"

ACCURACY = Metric("accuracy", "Accuracy", style=".1%")


class Classes(Labels):
    kind, noun = "class", "classes"
    each_step = LOSS, ACCURACY

    @classmethod
    def read(cls, y: Tensor, names: list[str] | None) -> tuple[Self, Tensor]:
        values = _whole_numbers(y)
        least, largest = map(int, values.aminmax())
        if largest >= (len(names) if names else max(len(y), _MOST_UNUSED_CLASSES)):
            classes = f"one of its {len(names):,} named classes" if names else "classes"
            raise InputError(
                f"y holds {largest:,}, but training needs {classes}, numbered from 0, or "
                "--label-kind number"
            )
        if not names and (least, largest) == (-1, 1) and values.all():
            # With -1 as unlabelled, these would be one class.
            unlabelled = y.flatten().isnan()
            if (values[~unlabelled] < 0).any():
                values, names = values.clamp(min=0).masked_fill(unlabelled, -1), ["-1", "1"]
        if not names and least < -1 and (values == -2).any() and (y == -1).any():
            raise InputError(
                "y holds both -2 and -1, as a scale would, but negative labels mean unlabelled; "
                "number the classes from 0 and mark unlabelled nodes with -1 alone, or give "
                "--label-kind number"
            )
        return cls(len(names) if names else max(largest, 0) + 1, names, Target()), values

    @staticmethod
    def known(values: Tensor) -> Tensor:
        return values >= 0

    def _target(self, training: Tensor, settings: Settings) -> Target:
        shares = training.bincount(minlength=self.count).double() / len(training)
        if shares.max() == 1:
            only = int(shares.argmax())
            raise InputError(
                "every labelled training node is of class "
                f"{self.names[only] if self.names else only!r}, but training needs two classes or "
                "more; negative labels mean unlabelled, so number the classes from 0"
            )
        usual = "accuracy"
        if shares.max() > _PREVAILING_SHARE:
            usual = "auroc" if self.count == 2 else "f1"
        balanced = settings.class_weights == "balanced"
        return Target(self.kind, settings.metric or usual, shares.tolist(), balanced=balanced)

    def metrics(self, examples: int = 0) -> tuple[Metric, ...]:
        f1 = Metric("f1", "F1", self._f1, _CHOSEN)
        ranked = self.count == 2 or examples * self.count <= _MOST_SCORES_RANKED
        return (ACCURACY, AUROC, AP, f1) if ranked else (ACCURACY, f1)

    def encode(self, values: Tensor) -> tuple[Tensor, Tensor | None]:
        if not self.target.balanced:
            return values, None
        shares = torch.tensor(self.target.centre, device=values.device)
        return values, (1 / (shares.count_nonzero() * shares)).where(shares > 0, 1)[values]

    def observe(self, output: Tensor, truth: Tensor, weights: Tensor | None) -> Observed:
        if weights is None:
            loss = F.cross_entropy(output, truth, reduction="sum")
        else:
            loss = (F.cross_entropy(output, truth, reduction="none") * weights).sum()
        return {LOSS.name: loss, ACCURACY.name: (output.argmax(1) == truth).sum()}

    def pair(self, output: Tensor, values: Tensor) -> Observed:
        ranked = slice(self._positive, self._positive + 1) if self.count == 2 else slice(None)
        truth = values[:, None] == torch.arange(self.count, device=values.device)
        return {
            _CHOSEN: paired(values, output.argmax(1)),
            SCORES: paired(truth[:, ranked], self.decode(output)[:, ranked]),
        }

    def constant(self) -> Tensor:
        return torch.tensor(self.target.centre, dtype=torch.float64).clamp(min=1e-30).log()

    def floor(self, values: Tensor) -> dict[str, float] | None:
        """The labels' entropy, and the share of the largest class with a standard error of luck."""
        if not len(values) or self.target.metric != ACCURACY.name or self.target.balanced:
            return None
        shares = values.bincount().double() / len(values)
        majority = float(shares.max())
        luck = math.sqrt(majority * (1 - majority) / len(values))
        return {LOSS.name: -float(shares.xlogy(shares).sum()), ACCURACY.name: majority + luck}

    def decode(self, output: Tensor) -> Tensor:
        return output.softmax(1)

    def decide(self, output: Tensor) -> Tensor:
        return output.argmax(1)

    def columns(self, output: Tensor, probabilities: bool) -> Columns:
        classes = self.decide(output).numpy()
        chosen = {"class": np.array(self.names, object)[classes] if self.names else classes}
        if probabilities:
            return chosen | self._probability_columns(output)
        return chosen | {"probability": self.decode(output).amax(1).numpy()}

    def plot(self, figure: "Figure", rows: Rows) -> None:
        first, *others = figure.subplots(1, 2 if self.count == 2 else 1, squeeze=False)[0]
        plots.confusion(first, rows[_CHOSEN], self.titles)
        for axes in others:
            plots.precision_recall(axes, rows[SCORES], [self.titles[self._positive]])

    @property
    def _positive(self) -> int:
        """Of two classes, the one that is sought: the one that says yes, or else the rarer."""
        says_yes = [name.lower() in _AFFIRMATIVE for name in self.titles]
        if sum(says_yes) == 1:
            return says_yes.index(True)
        return int(self.target.centre[1] <= self.target.centre[0])

    def _f1(self, truth: NDArray[Any], chosen: NDArray[Any]) -> float | None:
        """From counts, since scikit-learn's takes a dozen copies of the examples."""
        truth, chosen = truth[:, 0], chosen[:, 0]
        given, guessed, right = (
            np.bincount(each, minlength=self.count)
            for each in (truth, chosen, truth[truth == chosen])
        )
        sought = [self._positive] if self.count == 2 else given.nonzero()[0]
        return float((2 * right / (given + guessed).clip(1))[sought].mean())


def _whole_numbers(y: Tensor) -> Tensor:
    """OGB marks unlabelled nodes with NaN."""
    if y.size(1) != 1:
        raise InputError(f"y has shape {list(y.shape)}, but must have one class for each node")
    y = y.flatten()
    if y.is_floating_point():
        y = y.masked_fill(y.isnan(), -1)
        if (y.frac() != 0).any():
            raise InputError("y holds fractions, but classes are numbered from 0")
        y = y.double().clamp(-(2**62), 2**62)
    return y.to(torch.int64)
