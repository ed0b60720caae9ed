"""The plot of a run's loss and accuracy."""

from typing import TYPE_CHECKING

from stoker.training.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_curves(history: History) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    panels = history.epochs[0].PANELS
    figure = Figure(figsize=(5 * len(panels), 4))
    # A layout engine would draw the figure twice, and a small run spends half its time here.
    figure.subplots_adjust(0.14 / len(panels), 0.13, 0.98, 0.92)
    numbers = range(1, len(history.epochs) + 1)
    for axes, (title, curves) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for label, key in curves.items():
            values = [getattr(epoch, key) for epoch in history.epochs]
            if None not in values:
                axes.plot(numbers, values, marker=".", label=label)
        axes.axvline(history.best, color="grey", linestyle=":", label="chosen epoch")
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
