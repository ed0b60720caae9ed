"""Which runs to make, and what they show.

Two runs of one script can differ by 10% or more, and the best of several fixes is lucky more often
than not. So a fix that looks faster is run again, in turns with the script as it is, and it wins
only if its slowest run beats the fastest of those.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from statistics import fmean, median, stdev

from stoker.doctor.evidence import Evidence
from stoker.doctor.trying.fixes import AS_IT_IS, Fix, fixes_for, stoker_fixes, together
from stoker.doctor.trying.runner import Run, Stopped
from stoker.monitor.history import Readings
from stoker.monitor.live import glance

LEAST_SPEEDUP = 1.15
_LEAST_MARGIN = 1.05
_ROUNDS = ((1.5, 2), (1.2, 3), (0, 5))  # the margin, and the runs of each that it needs
_WIDEST_PAIR = 1.2  # two runs further apart than this need a third, for a median
_SAME_LOSS = 1e-4  # relative: the order of a sum may differ
_PATIENCE_FACTOR, _PATIENCE_SECONDS = 3, 45

MakeRun = Callable[[Fix, float, float], Run]
"""Takes the seconds that a run is expected to need, and those after which it has hung."""


@dataclass(eq=False)
class Entrant:
    fix: Fix
    runs: list[Run] = field(default_factory=list)

    @property
    def failed(self) -> Run | None:
        return next((run for run in self.runs if run.failure), None)

    @property
    def times(self) -> list[float]:
        """Seconds for a sample of the whole job, in each run. None count if one has failed."""
        return [] if self.failed else [_time(run) for run in self.runs]

    @property
    def seconds(self) -> float | None:
        return median(self.times) if self.times else None

    @property
    def startup(self) -> float | None:
        return min((run.startup for run in self.runs if run.startup), default=None)

    @property
    def noise(self) -> float | None:
        """Half the range of the runs or, if larger, twice the standard error within them."""
        if not self.seconds:
            return None
        within = fmean(map(_error, self.runs)) / math.sqrt(len(self.runs))
        return max((max(self.times) - min(self.times)) / 2 / self.seconds, 2 * within)


class Contest:
    def __init__(self, make_run: MakeRun, cores: float) -> None:
        self._make_run, self._cores = make_run, cores
        self.baseline = Entrant(AS_IT_IS)
        self.entrants: list[Entrant] = []
        self.stopped: str | None = None

    def hold(self) -> None:
        try:
            self.baseline.runs.append(first := self._make_run(AS_IT_IS, 0, math.inf))
            if not first.failure:
                fixes = fixes_for(first.record, max(1, int(self._cores / first.ranks)))
            else:  # PyG's sampler needs a library that Stoker's does not
                lacks_it = first.record.profile.error == "ImportError"
                fixes = list(stoker_fixes(first.record))[:1] * lacks_it
            self.entrants = [Entrant(fix) for fix in fixes]
            self._compare(self.entrants)
            best = {one.fix.rivals: one.fix for one in self._winners()[::-1]}
            if len(best) > 1:
                self.entrants.append(Entrant(together(list(best.values())[::-1])))
                self._compare(self.entrants[-1:])
        except Stopped as stop:
            self.stopped = str(stop)

    @property
    def unit(self) -> str:
        runs = (run for entrant in (self.baseline, *self.entrants) for run in entrant.runs)
        return next((run.record.unit for run in runs if not run.failure), "sample")

    @property
    def repeats(self) -> bool:
        """Whether the script as it is gave the same losses each time."""
        return all(starmap(_have_the_same_losses, pairwise(self.baseline.runs)))

    def speedup(self, entrant: Entrant) -> float | None:
        before, after = self.baseline.seconds, entrant.seconds
        return before / after if before and after else None

    def verdict(self, entrant: Entrant) -> str:
        if not entrant.times:
            return "failed" if entrant.failed else "not tried"
        if not self.baseline.times:
            return "runs"
        if _beats(entrant, self.baseline):
            return "faster" if self._is_settled(entrant) else "unconfirmed"
        if _beats(self.baseline, entrant):
            return "slower"
        return "within noise" if (self.speedup(entrant) or 0) >= LEAST_SPEEDUP else "no gain"

    def numbers(self, entrant: Entrant) -> str:
        """How the fix changes the results, as far as that is known or was seen."""
        if entrant.fix.numbers or not (entrant.times and self.baseline.times and self.repeats):
            return entrant.fix.numbers
        same = _have_the_same_losses(self.baseline.runs[0], entrant.runs[0])
        return "" if same else "gives other losses from the same seeds"

    def choice(self) -> Entrant | None:
        """The fastest winner, unless one that asks for less is as good."""
        if not (winners := self._winners()):
            return None
        least = (winners[0].seconds or 0) * _LEAST_MARGIN
        return next(e for e in self.entrants if e in winners and (e.seconds or 0) <= least)

    def _winners(self) -> list[Entrant]:
        winners = [entrant for entrant in self.entrants if self.verdict(entrant) == "faster"]
        return sorted(winners, key=lambda entrant: entrant.seconds or 0)

    def _compare(self, entrants: list[Entrant]) -> None:
        for entrant in entrants:
            self._run(entrant)
        while self.baseline.times and not _has_a_median(self.baseline.times):
            self._run(self.baseline)  # its first run may have had cold caches
        while open_ := [entrant for entrant in entrants if self.verdict(entrant) == "unconfirmed"]:
            # Of those that have run least, the fastest: the time may not last for all.
            self._run(min([*open_, self.baseline], key=lambda one: (len(one.runs), one.seconds)))

    def _run(self, entrant: Entrant) -> None:
        first = self.baseline.runs[0]
        usual = min(run.seconds for run in self.baseline.runs)
        patience = math.inf if first.failure else _PATIENCE_FACTOR * first.seconds
        run = self._make_run(entrant.fix, usual, patience + _PATIENCE_SECONDS)
        if not (run.failure or first.failure) and run.record.unit != first.record.unit:
            run.failure = f"its {first.record.unit}s could not be counted"
        entrant.runs.append(run)

    def _is_settled(self, entrant: Entrant) -> bool:
        ours, theirs = entrant.times, self.baseline.times
        needed = next(runs for margin, runs in _ROUNDS if min(theirs) / max(ours) >= margin)
        return all(len(times) >= needed and _has_a_median(times) for times in (ours, theirs))


def allowed_cores() -> float:
    return Evidence(Readings.from_snapshots([glance(rates=False)])).allowed_cores() or 1


def _has_a_median(times: list[float]) -> bool:
    return len(times) > 2 or (len(times) == 2 and max(times) / min(times) <= _WIDEST_PAIR)


def _beats(one: Entrant, other: Entrant) -> bool:
    return (
        median(other.times) / median(one.times) >= LEAST_SPEEDUP
        and min(other.times) / max(one.times) >= _LEAST_MARGIN
    )


def _time(run: Run) -> float:
    samples, seconds = map(sum, zip(*run.record.blocks(), strict=True))
    return float(seconds / samples / (run.ranks if run.record.unit == "sample" else 1))


def _error(run: Run) -> float:
    """Relative."""
    times = [block.seconds / block.samples for block in run.record.blocks()]
    return stdev(times) / fmean(times) / math.sqrt(len(times)) if len(times) > 1 else 0


def _have_the_same_losses(one: Run, other: Run) -> bool:
    pairs = zip(one.record.losses, other.record.losses, strict=False)
    return all(math.isclose(*pair, rel_tol=_SAME_LOSS) for pair in pairs)
