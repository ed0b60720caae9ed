"""The epochs so far, which are all that early stopping needs to know."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Epoch:
    """`seconds` covers the training steps, and `loader_wait_seconds` their waits for a batch."""

    loss: float
    train_accuracy: float
    val_loss: float | None
    val_accuracy: float | None
    seconds: float
    loader_wait_seconds: float


@dataclass
class History:
    epochs: list[Epoch] = field(default_factory=list)

    @property
    def best(self) -> int:
        """The first epoch, from 1, of highest validation accuracy; the last if there is none."""
        accuracies = [e.val_accuracy for e in self.epochs if e.val_accuracy is not None]
        return accuracies.index(max(accuracies)) + 1 if accuracies else len(self.epochs)

    def has_stalled(self, patience: int) -> bool:
        return len(self.epochs) - self.best >= patience

    def summary(self, test_accuracy: float | None) -> dict[str, object]:
        """The document of `--json` and of a run's metrics."""
        return {
            "test_accuracy": test_accuracy,
            "val_accuracy": self.epochs[self.best - 1].val_accuracy,
            "best_epoch": self.best,
            "epochs": [vars(epoch) for epoch in self.epochs],
        }
