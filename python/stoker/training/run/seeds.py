"""`--runs`: the results of several seeds together."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stoker.training.run.history import RESULTS
from stoker.training.run.report import Report


def over_seeds(reports: Sequence[Report]) -> Report:
    """The first one's, with each metric's mean and deviation as `runs`, and a headline of those."""
    first, score = reports[0], reports[0].scorecard.score
    runs: dict[str, Any] = {"seeds": [each.record.settings.seed for each in reports]}
    for key in RESULTS:
        found = [each.summary[key] for each in reports]
        runs[key] = {name: _spread([values[name] for values in found]) for name in found[0]}
    test, val, baseline = (runs[key][score.name] for key in RESULTS)
    headline = (
        f"Test {score.word} {score.format(test['mean'])} ± {score.format(test['std'])} over "
        f"{len(reports)} seeds, against {score.format(baseline['mean'])} for {first.baseline_is}; "
        f"validation {score.format(val['mean'])} ± {score.format(val['std'])}"
    )
    return replace(first, summary=first.summary | {"runs": runs}, headline=headline)


def _spread(values: list[Any]) -> dict[str, Any]:
    if None in values:
        return {"mean": None, "std": None, "values": values}
    return {"mean": statistics.fmean(values), "std": statistics.stdev(values), "values": values}
