"""The epochs so far, which are all that early stopping needs to know."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar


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
    """What is reported for validation and the test. The last one chooses the best epoch."""
    PANELS: ClassVar = {
        "Loss": {"training": "loss", "validation": "val_loss"},
        "Accuracy": {"training": "train_accuracy", "validation": "val_accuracy"},
    }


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


def read_epoch(saved: dict[str, Any]) -> Epoch | LinkEpoch:
    saved = saved | {"ranks": [RankWork(**work) for work in saved["ranks"]]}
    return LinkEpoch(**saved) if "val_auc" in saved else Epoch(**saved)


@dataclass
class History:
    epochs: list[Epoch | LinkEpoch] = field(default_factory=list)

    @property
    def best(self) -> int:
        """The first epoch, from 1, that does best in validation; the last if there is none."""
        scores = [getattr(epoch, f"val_{epoch.REPORTED[-1]}") for epoch in self.epochs]
        return scores.index(max(scores)) + 1 if scores and None not in scores else len(self.epochs)

    def has_stalled(self, patience: int) -> bool:
        return len(self.epochs) - self.best >= patience

    def summary(self, test: dict[str, float | None]) -> dict[str, object]:
        """The document of `--json` and of a run's metrics. `test` is empty until the end."""
        best = self.epochs[self.best - 1]
        return {
            **{f"test_{name}": None for name in best.REPORTED} | test,
            **{f"val_{name}": getattr(best, f"val_{name}") for name in best.REPORTED},
            "best_epoch": self.best,
            "epochs": [asdict(epoch) for epoch in self.epochs],
        }
