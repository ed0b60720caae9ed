"""The plot of a run's metrics."""

from typing import TYPE_CHECKING, Any

from stoker.training.run.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LABELS = {"train": "training", "val": "validation"}
_COLOURS = {"training": "C0", "validation": "C1"}


def plot_curves(history: History) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    panels: dict[str, dict[str, list[Any]]] = {}
    for split, metrics in history.scorecard.by_split.items():
        for metric in metrics:
            values = [epoch.metrics[metric.key(split)] for epoch in history.epochs]
            if None not in values:
                panels.setdefault(metric.title, {})[_LABELS[split]] = values
    figure = Figure(figsize=(5 * len(panels), 4))
    # A layout engine would draw the figure twice, and a small run spends half its time here.
    figure.subplots_adjust(0.14 / len(panels), 0.13, 0.98, 0.92)
    numbers = range(1, len(history.epochs) + 1)
    for place, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place, title=title, xlabel="Epoch")
        for label, curve in curves.items():
            axes.plot(numbers, curve, marker=".", label=label, color=_COLOURS[label])
        axes.axvline(history.best, color="grey", linestyle=":", label="chosen epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
