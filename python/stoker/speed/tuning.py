"""The tuner: first the settings that may change the result, if asked, then those that cannot."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from stoker.graph import Graph
from stoker.runtime.errors import InputError
from stoker.speed.knobs import accuracy_knobs, speed_knobs
from stoker.speed.search import Search, Trial
from stoker.speed.trials import Trials
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodeClassification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ACCURACY_SHARE = 0.8  # Of the budget.


@dataclass
class Tuning:
    start: Settings
    best: Trial
    speed_trials: list[Trial]
    accuracy_trials: list[Trial]
    complete: bool


def tune(
    graph: Graph,
    start: Settings,
    device: torch.device,
    budget: float,
    target: float | None = None,
    report: Callable[[Trial], None] = lambda trial: None,
) -> Tuning:
    deadline = time.monotonic() + budget
    task = NodeClassification(graph, start)
    trials, settings = Trials(task, device), start
    accuracy = Search(partial(trials.time_to, target or 0), budget * _ACCURACY_SHARE, report)
    if target is not None:
        if not len(task.splits["val"]):
            raise InputError("--target-accuracy needs validation nodes, but val_mask has none")
        trials.step_time(replace(start, steps=1))  # A process's first steps are slow.
        reached = _working(
            accuracy.descend(start, accuracy_knobs(len(task.splits["train"])), False)
        )
        if math.isinf(reached.seconds):
            raise InputError(
                f"no setting reached a validation accuracy of {target:g}; the best in the time "
                f"allowed was {reached.accuracy:.3f}, so lower --target-accuracy or raise --budget"
            )
        settings = reached.settings

    knobs = speed_knobs(graph, settings, device)
    speed = Search(trials.step_time, deadline - time.monotonic(), report)
    best = _working(speed.descend(settings, knobs, confirm=True))
    found = list(speed.trials.values()), list(accuracy.trials.values())
    return Tuning(start, best, *found, speed.complete and accuracy.complete)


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
    changed = changes(settings, start).items()
    return ", ".join(f"{name} {value or 'automatic'}" for name, value in changed) or "as given"


def as_toml(settings: Settings) -> str:
    """All that differs from the defaults, for `stoker train --config`."""
    chosen = changes(settings, Settings(settings.graph))
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in chosen.items()]
    return "\n".join(
        ["# Chosen by `stoker tune`. What is not set here is at its default.", *lines, ""]
    )


def plot_trade_off(tuning: Tuning, target: float) -> "Figure":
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
    axes.axhline(target, color="grey", linestyle=":", label="target")
    axes.set(xlabel="Seconds of training", ylabel="Validation accuracy", xlim=(0, None))
    figure.legend(loc="outside right upper", fontsize="small", title="Quickest first")
    return figure
