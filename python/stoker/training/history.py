"""The epochs so far, which are all that early stopping needs to know."""

import math
from dataclasses import asdict, dataclass, field
from typing import ClassVar, Self

from torch import Tensor

# Progress, in nats of loss or in AUC, counts as a gain once it adds up to this.
_LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class RankWork:
    """One rank's training steps in an epoch. Its waits for the loader include its exchanges."""

    seeds: int
    forward_seconds: float
    loader_wait_seconds: float
    exchange_seconds: float
    exchanged_bytes: int


@dataclass(frozen=True)
class Epoch:
    """`seconds` covers the training steps, and `loader_wait_seconds` their waits for a batch."""

    loss: float
    train_accuracy: float
    val_loss: float | None
    val_accuracy: float | None
    seconds: float
    loader_wait_seconds: float
    ranks: list[RankWork]

    REPORTED: ClassVar = ("accuracy",)
    """What is reported for validation and the test. The last one is the score."""
    PANELS: ClassVar = {
        "Loss": {"training": "loss", "validation": "val_loss"},
        "Accuracy": {"training": "train_accuracy", "validation": "val_accuracy"},
    }

    @property
    def score(self) -> float | None:
        return self.val_accuracy

    @property
    def progress(self) -> float:
        """A measure that, unlike the score, moves before any answer changes."""
        return -(self.val_loss or 0)


@dataclass(frozen=True)
class LinkEpoch:
    """The same for link prediction."""

    loss: float
    train_auc: float
    val_auc: float | None
    val_recall_at_20: float | None
    seconds: float
    loader_wait_seconds: float
    ranks: list[RankWork]

    REPORTED: ClassVar = ("auc", "recall_at_20")
    PANELS: ClassVar = {
        "Loss": {"training": "loss"},
        "AUC": {"training": "train_auc", "validation": "val_auc"},
        "Recall@20": {"validation": "val_recall_at_20"},
    }

    @property
    def score(self) -> float | None:
        return self.val_recall_at_20

    @property
    def progress(self) -> float:
        return self.val_auc or 0


@dataclass(frozen=True)
class Baseline:
    """The most that the validation nodes can give a model whose answer is always the same."""

    loss: float
    accuracy: float  # with one standard error of luck

    @classmethod
    def of(cls, labels: Tensor) -> Self:
        shares = labels.bincount().double() / len(labels)
        majority = float(shares.max())
        luck = math.sqrt(majority * (1 - majority) / len(labels))
        return cls(-float(shares.xlogy(shares).sum()), majority + luck)


@dataclass
class History:
    epochs: list[Epoch | LinkEpoch] = field(default_factory=list)
    watches_progress: bool = False
    """Whether more than the score counts. Not so without validation, nor in a run of format 1."""
    baseline: Baseline | None = None

    @property
    def best(self) -> int:
        """The first epoch, from 1, that does best in validation; the last if there is none."""
        if not self.epochs or self.epochs[0].score is None:
            return len(self.epochs)
        merits = list(map(self._merit, self.epochs))
        return merits.index(max(merits)) + 1

    @property
    def last_gain(self) -> int:
        """The last epoch, from 1, that set a record in its score or in its progress."""
        if not self.watches_progress:
            return self.best
        last, score, progress = 0, -math.inf, -math.inf
        for number, epoch in enumerate(self.epochs, 1):
            if (now := epoch.score or 0) > score:
                last, score = number, now
            if epoch.progress >= progress + _LEAST_GAIN:
                last, progress = number, epoch.progress
        return last

    def summary(self, test: dict[str, float | None]) -> dict[str, object]:
        """The document of `--json` and of a run's metrics. `test` is empty until the end."""
        best = self.epochs[self.best - 1]
        return {
            **{f"test_{name}": None for name in best.REPORTED} | test,
            **{f"val_{name}": getattr(best, f"val_{name}") for name in best.REPORTED},
            "best_epoch": self.best,
            "epochs": [asdict(epoch) for epoch in self.epochs],
        }

    def _merit(self, epoch: Epoch | LinkEpoch) -> tuple[float, float]:
        """The score, and then the progress.

        Where one class prevails, accuracy stays about the baseline's while the model learns. Such
        accuracies count as equal, once the loss shows that something was learnt.
        """
        score = epoch.score or 0
        if self.baseline and -epoch.progress < self.baseline.loss:
            score = max(score, self.baseline.accuracy)
        return score, epoch.progress if self.watches_progress else 0
