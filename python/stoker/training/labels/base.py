"""What every kind of label provides, from the loss to the columns of a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.runtime.ranks import ALONE
from stoker.training.metrics import LOSS, Metric, Observed, Scorecard, Tally, Values
from stoker.training.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Columns = dict[str, NDArray[Any]]
Rows = Mapping[str, NDArray[Any]]
"""A pass's paired rows, by name."""

_VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Target:
    """What a run keeps of its training labels. The defaults are those of format 1."""

    kind: str = "class"
    metric: str = "accuracy"
    centre: list[float] = field(default_factory=list)
    """For each output, the best constant answer: a share of the examples, or a number."""
    scale: list[float] = field(default_factory=list)
    """For numbers, the unit that the model works in."""
    balanced: bool = False


class Labels(ABC):
    """One kind of label, for a model with `count` outputs. It holds no examples and no device.

    "Values" are labels as `read` gives them, in the user's units, with a row per example.
    """

    kind: ClassVar[str]
    noun: ClassVar[str]
    """For `count` of them, such as "classes"."""
    each_step: ClassVar[tuple[Metric, ...]] = (LOSS,)
    """The means that `observe` sums."""

    def __init__(self, count: int, names: list[str] | None, target: Target) -> None:
        self.count, self.names, self.target = count, names, target
        if not count or len(names or range(count)) != count:
            raise ValueError(f"a model needs {self.noun}, all named or none")
        if target.metric not in self._by_name or len(target.centre) not in (0, count):
            raise ValueError(f"its target is not one of {count:,} {self.noun}")

    def __str__(self) -> str:
        return f"{self.count:,} {self.noun}"

    @classmethod
    @abstractmethod
    def read(cls, y: Tensor, names: list[str] | None) -> tuple[Self, Tensor]:
        """Checks a matrix with a row per example, and gives labels to be `fitted`, and values."""

    @staticmethod
    @abstractmethod
    def known(values: Tensor) -> Tensor:
        """A mask of the examples that have a label."""

    def fitted(self, training: Tensor, validation: Tensor, settings: Settings) -> Self:
        """With the statistics of these known values, and a metric that validation can measure."""
        if not len(training):
            raise InputError("there is nothing to train on: no node in train_mask has a label in y")
        applies = settings.metric in (None, *self._by_name)
        settings.require("metric", applies, f"one of {', '.join(self._by_name)} for {self.noun}")
        target = self._target(training, settings)
        labels = type(self)(self.count, self.names, target)
        if not len(validation) or labels._can_measure(validation):
            return labels
        settings.require(
            "metric",
            settings.metric is None,
            "one that can be measured on validation labels that are all alike",
        )
        return type(self)(self.count, self.names, replace(target, metric=self.metrics()[0].name))

    @abstractmethod
    def _target(self, training: Tensor, settings: Settings) -> Target:
        """Refuses values with nothing to learn. Without `--metric`, it picks the usual one."""

    @abstractmethod
    def metrics(self, examples: int = 0) -> tuple[Metric, ...]:
        """All that apply to a split of this size. The first is defined for any labels."""

    def scorecard(self, examples: int = 0) -> Scorecard:
        """`examples` is the size of the larger held-out split."""
        score = self._by_name[self.target.metric]
        held_out = self.each_step + (score,) * (score not in self.each_step)
        final = tuple(each for each in self.metrics(examples) if each not in held_out)
        return Scorecard(self.each_step, held_out, score, LOSS, final)

    @abstractmethod
    def encode(self, values: Tensor) -> tuple[Tensor, Tensor | None]:
        """What `observe` takes: the truth, and the weight of each loss unless all are 1."""

    @abstractmethod
    def observe(self, output: Tensor, truth: Tensor, weights: Tensor | None) -> Observed:
        """The summed loss and the rest of `each_step`, by tensor work alone."""

    @abstractmethod
    def pair(self, output: Tensor, values: Tensor) -> Observed:
        """The paired rows that the other metrics and the plot take."""

    @abstractmethod
    def constant(self) -> Tensor:
        """The output of the best model that ignores its input."""

    def first_bias(self) -> Tensor | None:
        """Where the last layer's bias should start, if not at random."""
        return None

    def baseline(self, values: Tensor, metrics: tuple[Metric, ...]) -> Values:
        """These metrics of the constant answer, on these values."""
        if not len(values):
            return dict.fromkeys(metric.name for metric in metrics)
        tally, output = Tally(metrics, ALONE), self.constant().double()[None]
        first = self.pair(output, values[:1])
        for some in values.split(max(1, _VALUES_AT_ONCE // self.count)):
            answers = Answers(self, some, values.device)
            observed = answers.assess(output.expand(len(some), -1), torch.arange(len(some)))
            for name, rows in first.items():  # Vector instructions round some rows differently.
                observed[name][:, 1] = rows[:, 1]
            tally.add(observed, len(some))
        return tally.values()

    def floor(self, values: Tensor) -> dict[str, float] | None:
        """For `Task.floor`, on the values of validation."""
        return None

    @abstractmethod
    def decode(self, output: Tensor) -> Tensor:
        """Probabilities, or numbers in the user's units, a row per example."""

    @abstractmethod
    def decide(self, output: Tensor) -> Tensor:
        """The answer itself, for an array."""

    @abstractmethod
    def columns(self, output: Tensor, probabilities: bool) -> Columns:
        """The answer, for a table."""

    @abstractmethod
    def plot(self, figure: "Figure", rows: Rows) -> None:
        """Draws how the answers of a pass compare with the truth."""

    @property
    def titles(self) -> list[str]:
        return self.names or list(map(str, range(self.count)))

    def _probability_columns(self, output: Tensor) -> Columns:
        columns = self.decode(output).T.contiguous().numpy()
        return dict(zip((f"probability_{name}" for name in self.titles), columns, strict=True))

    @property
    def _by_name(self) -> dict[str, Metric]:
        return {metric.name: metric for metric in self.metrics()}

    def _can_measure(self, values: Tensor) -> bool:
        score = self._by_name[self.target.metric]
        return not score.measure or self.baseline(values, (score,))[score.name] is not None


class Answers:
    """Some examples' labels on a device. `which` says whose rows an output has."""

    def __init__(self, labels: Labels, values: Tensor, device: torch.device) -> None:
        self._labels, self._values = labels, values.to(device)
        self._truth, self._weights = labels.encode(self._values)

    def observe(self, output: Tensor, which: Tensor) -> Observed:
        """For a training step, which a CUDA graph may replay."""
        which = which.to(output.device, non_blocking=True)
        weights = None if self._weights is None else self._weights.index_select(0, which)
        return self._labels.observe(output.float(), self._truth.index_select(0, which), weights)

    def assess(self, output: Tensor, which: Tensor) -> Observed:
        """For held-out examples: the same, and what every other metric takes."""
        values = self._values.index_select(0, which.to(output.device, non_blocking=True))
        return {**self.observe(output, which), **self._labels.pair(output.double(), values)}
