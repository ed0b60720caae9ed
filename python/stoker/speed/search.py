"""Coordinate descent over settings, within a time budget."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from stoker.runtime.ranks import job_ranks
from stoker.training.settings import Settings

Change = dict[str, Any]
Knob = Callable[[Settings], list[Change]]
"""The alternatives to one aspect of some settings, most promising first."""

# Timings are noisy, so a change must gain this much to be kept.
_LEAST_GAIN = 0.03


@dataclass
class Trial:
    settings: Settings
    seconds: float
    """What is to be made least; infinite for settings that failed."""
    accuracy: float | None = None
    curve: list[tuple[float, float]] = field(default_factory=list)
    """Seconds of training and validation accuracy."""
    problem: str = ""


class Search:
    """Among ranks it is collective, and `measure` must give all of them the same trial."""

    def __init__(
        self,
        measure: Callable[[Settings, float], Trial],
        budget: float,
        report: Callable[[Trial], None],
    ) -> None:
        """`measure` also takes the seconds after which a trial is of no more interest."""
        self._measure = measure
        self._report = report
        self._deadline = time.monotonic() + budget
        self._durations: list[float] = []
        self.trials: dict[Settings, Trial] = {}
        self.complete = True
        """False if time ran out with settings left to try."""

    def descend(self, start: Settings, knobs: list[Knob], confirm: bool) -> Trial:
        """With `confirm`, a winner is measured again beside the settings that it would replace."""
        best = self._try(start, math.inf)
        changed = True
        while changed and self.complete:
            changed = False
            for knob in knobs:
                for change in knob(best.settings):
                    settings = replace(best.settings, **change)
                    if settings in self.trials or not self._has_time():
                        continue
                    trial = self._try(settings, best.seconds)
                    if confirm and _beats(trial, best) and self._has_time(trials=2):
                        best = self._try(best.settings, math.inf)
                        trial = self._try(settings, math.inf)
                    if _beats(trial, best):
                        best, changed = trial, True
        return best

    def _try(self, settings: Settings, to_beat: float) -> Trial:
        began = time.monotonic()
        trial = self._measure(settings, min(to_beat, (self._deadline - began) / 3))
        self._durations.append(time.monotonic() - began)
        if earlier := self.trials.get(settings):  # Noise only ever adds time.
            trial.seconds = min(trial.seconds, earlier.seconds)
        self.trials[settings] = trial
        self._report(trial)
        return trial

    def _has_time(self, trials: int = 1) -> bool:
        left = self._deadline - time.monotonic()
        typical = statistics.median(self._durations)
        enough = all(job_ranks().tell("tuning", left > trials * typical))
        self.complete &= enough or trials > 1
        return enough


def _beats(trial: Trial, best: Trial) -> bool:
    if math.isinf(best.seconds) and math.isinf(trial.seconds):
        return (trial.accuracy or 0) > (best.accuracy or 0)
    return trial.seconds < (1 - _LEAST_GAIN) * best.seconds
