"""The facts that go above the findings."""

from collections.abc import Iterator

from stoker.doctor.evidence import Evidence
from stoker.doctor.machine import checks
from stoker.monitor.text import figure, sentence
from stoker.profiler.breakdown import detail_lines, timing_lines

_MOST_RANKS_SHOWN = 4


def overview(evidence: Evidence) -> Iterator[str]:
    yield from (f"{sentence(note)}." for note in evidence.notes)
    if evidence.machine:
        yield from (f"{name:22}{seen}" for name, seen in checks(evidence).items())
        return
    timings = evidence.timings
    if len(timings) > _MOST_RANKS_SHOWN:  # then the slowest rank, and the one that waits longest
        ordered = sorted(timings, key=lambda timing: timing.share("communication"))
        timings = [ordered[0], ordered[-1]]
    for timing in timings:
        yield from timing_lines(timing, show_rank=len(timings) > 1)
    for profile in evidence.profiles[:1]:
        yield from detail_lines(profile)
    for gpu in evidence.gpus:
        series = evidence.history(gpu)
        yield (
            f"GPU {gpu.index}{f' ({gpu.name})' if gpu.name else ''}: "
            f"utilisation {figure(series.mean('utilization.gpu'), '%')}, "
            f"peak memory {figure(series.peak('memory.used'), ' MiB')}, "
            f"power {figure(series.mean('power.draw'), ' W')}"
        )
