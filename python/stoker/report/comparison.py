"""Two runs, side by side."""

from statistics import fmean
from typing import NamedTuple

from stoker.doctor.evidence import Evidence
from stoker.doctor.rules import diagnose
from stoker.profiler.breakdown import LABELS, stages_of


class Row(NamedTuple):
    measure: str
    before: str
    after: str
    change: str


def compare(before: Evidence, after: Evidence) -> list[Row]:
    stages = stages_of(before.timings + after.timings)
    old, new = _measures(before, stages), _measures(after, stages)
    rows = []
    for name, unit in old | new:
        a, b = old.get((name, unit)), new.get((name, unit))
        texts = ["n/a" if value is None else f"{value:,.1f} {unit}" for value in (a, b)]
        rows.append(
            Row(name, texts[0], texts[1], f"{b / a - 1:+.0%}" if a and b is not None else "")
        )
    was, now = ({found.id: found.severity for found in diagnose(run)} for run in (before, after))
    for id_ in was | now:
        change = "new" if id_ not in was else "gone" if id_ not in now else ""
        rows.append(Row(id_, was.get(id_, "-"), now.get(id_, "-"), change))
    return rows


def _measures(evidence: Evidence, stages: list[str]) -> dict[tuple[str, str], float]:
    """Means over the ranks, and over the GPUs that the job used."""
    timings = [timing for timing in evidence.timings if timing.steps]
    gpus = [series for _, series in evidence.used_gpus()]
    samples: dict[tuple[str, str], list[float | None]] = {
        ("Step", "ms"): [timing.milliseconds() for timing in timings]
    }
    for stage in stages:
        samples[f"  {LABELS.get(stage, stage)}", "ms"] = [t.milliseconds(stage) for t in timings]
    samples["GPU utilisation", "%"] = [series.mean("utilization.gpu") for series in gpus]
    samples["GPU power", "W"] = [series.mean("power.draw") for series in gpus]
    samples["Peak GPU memory", "MiB"] = [series.peak("memory.used") for series in gpus]
    samples["CPU", "%"] = [evidence.host.mean("cpu.utilization")]
    known = {key: [v for v in values if v is not None] for key, values in samples.items()}
    return {key: fmean(values) for key, values in known.items() if values}
