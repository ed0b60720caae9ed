"""A number for each example, or several. The model learns them in standard units."""

from typing import TYPE_CHECKING, Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.training.labels import plots
from stoker.training.labels.base import Columns, Labels, Rows, Target
from stoker.training.metrics import LOSS, SCORES, Metric, Observed, from_sklearn, paired
from stoker.training.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Squares of larger ones, summed, would overflow.
_LARGEST = 1e100


def _r2(truth: NDArray[Any], answers: NDArray[Any]) -> float | None:
    return from_sklearn("r2_score")(truth, answers) if (truth != truth[0]).any() else None


_ERROR: dict[str, Any] = {"lower_is_better": True, "style": ",.5g"}
RMSE = Metric("rmse", "RMSE", from_sklearn("root_mean_squared_error"), **_ERROR)
MAE = Metric("mae", "MAE", from_sklearn("mean_absolute_error"), **_ERROR)
R2 = Metric("r2", "R²", _r2)


class Numbers(Labels):
    """The loss is the squared error, which seeks the mean; for MAE, the absolute one."""

    kind, noun = "number", "numbers"

    def __init__(self, count: int, names: list[str] | None, target: Target) -> None:
        super().__init__(count, names, target)
        if not len(target.centre) == len(target.scale) == count:
            raise ValueError("each number needs a centre and a scale")

    def __str__(self) -> str:
        return f"{'a number' if self.count == 1 else super().__str__()} to predict"

    @classmethod
    def read(cls, y: Tensor, names: list[str] | None) -> tuple[Self, Tensor]:
        values, count = y.double(), y.size(1)
        if len(beyond := values[values.abs() > _LARGEST]):
            raise InputError(
                f"y holds {float(beyond[0]):g}, but numbers must be within ±{_LARGEST:g}; mark a "
                "missing one with NaN"
            )
        return cls(count, None, Target(cls.kind, RMSE.name, [0] * count, [1] * count)), values

    @staticmethod
    def known(values: Tensor) -> Tensor:
        return ~values.isnan().any(1)

    def _target(self, training: Tensor, settings: Settings) -> Target:
        settings.require("class_weights", not settings.class_weights, "left out for numbers")
        if (constant := (training == training[0]).all(0)).any():
            value = float(training[0, constant][0])
            raise InputError(
                f"y is {value:g} for every training node, so there is nothing to learn"
            )
        metric = settings.metric or RMSE.name
        if metric == MAE.name:
            centre = training.median(0).values
            scale = (training - centre).abs().mean(0)
        else:
            scale, centre = torch.std_mean(training, dim=0, correction=0)
        return Target(self.kind, metric, centre.tolist(), scale.tolist())

    def metrics(self, examples: int = 0) -> tuple[Metric, ...]:
        return RMSE, MAE, R2

    def encode(self, values: Tensor) -> tuple[Tensor, None]:
        centre, scale = values.new_tensor([self.target.centre, self.target.scale])
        return ((values - centre) / scale).float(), None

    def observe(self, output: Tensor, truth: Tensor, weights: Tensor | None) -> Observed:
        errors = output - truth
        losses = errors.abs() if self.target.metric == MAE.name else errors.square()
        return {LOSS.name: losses.sum()}

    def pair(self, output: Tensor, values: Tensor) -> Observed:
        return {SCORES: paired(values, self._in_users_units(output))}

    def constant(self) -> Tensor:
        return torch.zeros(self.count)

    def decode(self, output: Tensor) -> Tensor:
        """A single number has no axis of its own."""
        return self._in_users_units(output).squeeze(1)

    def decide(self, output: Tensor) -> Tensor:
        return self.decode(output)

    def columns(self, output: Tensor, probabilities: bool) -> Columns:
        names = ["value"] if self.count == 1 else [f"value_{title}" for title in self.titles]
        return dict(zip(names, self._in_users_units(output).T.contiguous().numpy(), strict=True))

    def plot(self, figure: "Figure", rows: Rows) -> None:
        plots.residuals(figure, rows[SCORES])

    def _in_users_units(self, output: Tensor) -> Tensor:
        output = output.double()
        return output * output.new_tensor(self.target.scale) + output.new_tensor(self.target.centre)
