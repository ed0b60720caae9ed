"""The plot of a run's loss and accuracy."""

from typing import TYPE_CHECKING

from stoker.training.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = {
    "Loss": {"training": "loss", "validation": "val_loss"},
    "Accuracy": {"training": "train_accuracy", "validation": "val_accuracy"},
}


def plot_curves(history: History) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(10, 4), layout="constrained")
    numbers = range(1, len(history.epochs) + 1)
    for axes, (title, curves) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        for label, key in curves.items():
            values = [getattr(epoch, key) for epoch in history.epochs]
            if None not in values:
                axes.plot(numbers, values, marker=".", label=label)
        axes.axvline(history.best, color="grey", linestyle=":", label="chosen epoch")
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
