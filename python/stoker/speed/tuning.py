"""The tuner: first the settings that may change the result, if asked, then those that cannot."""

import json
import math
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import torch

from stoker.graph import Graph
from stoker.runtime.errors import InputError
from stoker.speed.knobs import accuracy_knobs, speed_knobs
from stoker.speed.search import Search, Trial
from stoker.speed.trials import Trials
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodePrediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ACCURACY_SHARE = 0.8  # Of the budget.
# An automatic target is nearly what the given settings reach in this share of the budget.
_AIMING_SHARE, _NEARLY = 0.15, 0.99


@dataclass
class Tuning:
    start: Settings
    best: Trial
    speed_trials: list[Trial]
    accuracy_trials: list[Trial]
    complete: bool
    target: float | None


def tune(
    graph: Graph,
    start: Settings,
    device: torch.device,
    budget: float,
    target: float | Literal["auto"] | None = None,
    report: Callable[[Trial], None] = lambda trial: None,
) -> Tuning:
    deadline = time.monotonic() + budget
    task = NodePrediction(graph, start)
    trials, settings = Trials(task, device), start
    aim, tried, complete = None, [], True
    if target is not None:
        if not len(task.splits["val"]):
            raise InputError("--target-accuracy needs validation nodes, but val_mask has none")
        if task.shape.target.kind != "class":
            raise InputError(f"--target-accuracy needs classes, but the graph has {task.labels}")
        trials.step_time(replace(start, steps=1))  # A process's first steps are slow.
        aim = _automatic_target(trials, start, budget) if target == "auto" else target
        left = deadline - time.monotonic() - (1 - _ACCURACY_SHARE) * budget
        accuracy = Search(partial(trials.time_to, aim), left, report)
        reached = _working(accuracy.descend(start, accuracy_knobs(task, device, budget), False))
        if math.isinf(reached.seconds):
            raise InputError(
                f"no setting reached a validation accuracy of {aim:g}; the best in the time "
                f"allowed was {reached.accuracy:.3f}, so lower --target-accuracy or raise --budget"
            )
        settings, complete = reached.settings, accuracy.complete
        tried = list(accuracy.trials.values())

    knobs = speed_knobs(task.graph, settings, device)
    speed = Search(trials.step_time, deadline - time.monotonic(), report)
    best = _working(speed.descend(settings, knobs, confirm=True))
    found = list(speed.trials.values()), tried
    return Tuning(start, best, *found, speed.complete and complete, aim)


def _automatic_target(trials: Trials, start: Settings, budget: float) -> float:
    reached = _working(trials.time_to(math.inf, start, budget * _AIMING_SHARE)).accuracy or 0
    return math.floor(1000 * _NEARLY * reached) / 1000


def _working(best: Trial) -> Trial:
    if best.problem:
        raise InputError(best.problem)
    return best


def changes(settings: Settings, start: Settings) -> dict[str, Any]:
    """The settings that differ from `start`, by the names of their flags."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {
        name.replace("_", "-"): ",".join(map(str, value)) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value != getattr(start, name)
    }


def describe(settings: Settings, start: Settings) -> str:
    def words(value: Any) -> Any:
        return ("off", "on")[value] if isinstance(value, bool) else value or "automatic"

    changed = changes(settings, start).items()
    return ", ".join(f"{name} {words(value)}" for name, value in changed) or "as given"


def as_command(settings: Settings) -> str:
    """For a shell."""
    graph = settings.graph
    words = ["stoker", "train", f"./{graph}" if graph.startswith("-") else graph]
    for name, value in changes(settings, Settings(graph)).items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        else:
            words += [f"--{name}", str(value)]
    return shlex.join(words)


def as_toml(settings: Settings) -> str:
    """All that differs from the defaults, for `stoker train --config`."""
    chosen = changes(settings, Settings(settings.graph))
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in chosen.items()]
    return "\n".join(
        ["# Chosen by `stoker tune`. What is not set here is at its default.", *lines, ""]
    )


def plot_trade_off(tuning: Tuning) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5), layout="constrained")
    axes = figure.subplots()
    trials = sorted(
        (trial for trial in tuning.accuracy_trials if trial.curve), key=lambda t: t.seconds
    )
    for rank, trial in enumerate(trials):
        seconds, accuracies = zip(*trial.curve, strict=True)
        style = "-" if rank < 10 else "--"  # There are ten colours.
        label = describe(trial.settings, tuning.start)
        axes.plot(seconds, accuracies, style, marker=".", linewidth=1 if rank else 3, label=label)
    axes.axhline(tuning.target or 0, color="grey", linestyle=":", label="target")
    axes.set(xlabel="Seconds of training", ylabel="Validation accuracy", xlim=(0, None))
    figure.legend(loc="outside right upper", fontsize="small", title="Quickest first")
    return figure
