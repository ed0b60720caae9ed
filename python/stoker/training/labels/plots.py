"""How answers compare with the truth. Each takes a pass's paired rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker.monitor.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CLASSES, _MOST_CURVES, _MOST_POINTS = 20, 10, 5000
_MOST_CLASSES_COUNTED = 12
_LONGEST_NAME = 24


def confusion(axes: "Axes", rows: NDArray[Any], names: list[str]) -> None:
    """Of many classes, the commonest, and the others as one."""
    from sklearn.metrics import confusion_matrix

    truth, chosen = rows[:, :, 0].T
    sizes = np.bincount(truth, minlength=len(names))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
    places = np.full(len(names), len(shown))
    places[shown] = range(len(shown))
    titles = [_short(names[each]) for each in shown] + ["others"] * (len(names) > len(shown))
    counts = confusion_matrix(places[truth], places[chosen], labels=range(len(titles)))
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        if count and len(titles) <= _MOST_CLASSES_COUNTED:
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(titles)), titles, rotation=45, ha="right")
    axes.set_yticks(range(len(titles)), titles)
    axes.set(title="Confusion matrix", xlabel="Predicted", ylabel="True")


def precision_recall(axes: "Axes", rows: NDArray[Any], names: list[str]) -> None:
    """A curve for each of the commonest labels. A constant guess has their share as precision."""
    from sklearn.metrics import precision_recall_curve

    positives, curves = (rows[:, 0] == 1).sum(0), {}
    for column in np.argsort(-positives, kind="stable")[:_MOST_CURVES]:
        if positives[column]:
            truth, chances = rows[rows[:, 0, column] >= 0, :, column].T
            precision, recall, _ = precision_recall_curve(truth, chances)
            step = -(-len(recall) // _MOST_POINTS)
            (line,) = axes.plot(recall[::step], precision[::step], drawstyle="steps-post")
            axes.axhline(truth.mean(), color=line.get_color(), linestyle=":", linewidth=1)
            curves[line] = _short(names[column])
    axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", ylim=(0, 1.02))
    axes.legend(list(curves), list(curves.values()), loc="upper right", fontsize="small")


def residuals(figure: "Figure", rows: NDArray[Any]) -> None:
    """Of many examples, an even sample."""
    truth, answers = rows[:: -(-len(rows) // _MOST_POINTS)].swapaxes(0, 1)
    fit, errors = figure.subplots(1, 2)
    dots: dict[str, Any] = {"linestyle": "", "marker": ".", "markersize": 4, "alpha": 0.5}
    fit.plot(answers, truth, **dots)
    fit.plot(*[[truth.min(), truth.max()]] * 2, color="grey", linestyle=":")
    fit.set(title="True against predicted", xlabel="Predicted", ylabel="True")
    errors.plot(answers, truth - answers, **dots)
    errors.axhline(0, color="grey", linestyle=":")
    errors.set(title="Residuals", xlabel="Predicted", ylabel="True less predicted")


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
