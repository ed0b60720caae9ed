"""What readings alone can say of an idle GPU."""

import numpy as np
from numpy.typing import NDArray

from stoker.doctor.evidence import Evidence
from stoker.doctor.finding import Finding, Severity
from stoker.monitor.history import Series
from stoker.monitor.readings import Gpu
from stoker.monitor.text import figure, gpu_list

_FEWEST_READINGS = 10  # to say more than `info` about utilisation
_IN_USE_MEBIBYTES = 300
_HELD_SHARE = 0.7
IDLE_PERCENT = 5
_LOW_PERCENT = 40
_LOAD_PERCENT = 50


def severity_of(series: Series) -> Severity:
    return "warning" if len(series) >= _FEWEST_READINGS else "info"


def under_load(series: Series) -> NDArray[np.bool_]:
    """Some idle GPUs read 100%, but then no memory is in use."""
    return np.asarray((series["utilization.gpu"] >= _LOAD_PERCENT) & (series["memory.used"] != 0))


def in_use(gpu: Gpu, series: Series) -> Series:
    """The readings in which something may have been computing on it."""
    if gpu.processes and not any(process.compute for process in gpu.processes):
        return Series.empty()  # a desktop
    used, busy = series["memory.used"], series["utilization.gpu"]
    if "memory.used" not in series.columns:
        return series.rows(~np.isnan(busy) & bool(series.peak("utilization.gpu")))
    return series.rows((used >= _IN_USE_MEBIBYTES) & ~np.isnan(busy))


def memory_held_idle(evidence: Evidence) -> Finding | None:
    held = []
    for gpu, rows in _working_gpus(evidence):
        total = np.fmax(rows["memory.total"], rows["memory.used"] + rows["memory.free"])
        is_full = np.median(rows["memory.used"] - _HELD_SHARE * total) >= 0
        if is_full and (rows.mean("utilization.gpu") or 0) < IDLE_PERCENT:
            held.append((gpu, rows, float(total[-1])))
    if not held:
        return None
    gpu, rows, total_mebibytes = held[0]
    pids = [str(p.pid) for one, _, _ in held for p in one.processes or [] if p.compute]
    return Finding(
        "memory-held-idle",
        severity_of(rows),
        f"Memory is full but idle on {gpu_list([one.label for one, _, _ in held])}. "
        f"GPU {gpu.label} holds {figure(rows.mean('memory.used'))} of {total_mebibytes:.0f} MiB "
        f"at {_load(rows)}.",
        (f"If `ps -fp {','.join(pids)}` shows a forgotten process, end it. " if pids else "")
        + _next_step(evidence, rows),
    )


def low_utilization(evidence: Evidence) -> Finding | None:
    low = [
        (gpu, rows)
        for gpu, rows in _working_gpus(evidence)
        if (rows.mean("utilization.gpu") or 0) < _LOW_PERCENT
        and (len(rows) > 1 or gpu.processes)  # one glance at an unknown user says nothing
    ]
    if not low:
        return _idle_in_a_trace(evidence)
    gpu, rows = low[0]
    text = f"While in use, GPU {gpu.label} is at {_load(rows)}."
    if len(rows) < len(whole := evidence.history(gpu)):
        text += f" Over all {len(whole):,} readings it is at {whole.mean('utilization.gpu'):.1f}%."
    if len(low) > 1:
        text += f" It is as low on {gpu_list([other.label for other, _ in low[1:]])}."
    return Finding("low-utilization", severity_of(rows), text, _next_step(evidence, rows))


def _idle_in_a_trace(evidence: Evidence) -> Finding | None:
    if evidence.profiles or not (timings := [t for t in evidence.timings if t.on_gpu]):
        return None
    timing = timings[0]
    busy = sum(timing.stages.get(stage, 0) for stage in ("compute", "copy", "communication"))
    if busy >= timing.seconds * _LOW_PERCENT / 100:
        return None
    unmarked = "" if timing.steps else " The trace marks no steps, so this may be start-up."
    return Finding(
        "low-utilization",
        "warning" if timing.steps else "info",
        f"The GPU works for {busy * 1e6:,.0f} of {timing.seconds * 1e6:,.0f} µs "
        f"({busy / timing.seconds:.1%}), copies included.{unmarked}",
        "Run `stoker doctor -- python train.py` to see what the host does meanwhile.",
    )


def _working_gpus(evidence: Evidence) -> list[tuple[Gpu, Series]]:
    """None during the machine check, in which the GPUs are meant to be mostly idle."""
    used = [] if evidence.machine else evidence.used_gpus()
    return [(gpu, rows) for gpu, series in used if len(rows := in_use(gpu, series))]


def _load(rows: Series) -> str:
    text = f"{rows.mean('utilization.gpu'):.0f}% utilisation"
    if (power := rows.mean("power.draw")) is not None:
        limit = rows.peak("enforced.power.limit") or rows.peak("power.limit")
        text += f" and {power:.0f} W" + (f" of its {limit:.0f} W limit" if limit else "")
    return f"{text}, in {'1 reading' if len(rows) == 1 else f'{len(rows):,} readings'}"


def _next_step(evidence: Evidence, rows: Series) -> str:
    if evidence.profiles and evidence.timings:
        return (
            f"{evidence.timings[0].share('other'):.0%} of the step is outside every stage: "
            'wrap its parts in `with stoker.scope("name"):` and run this again.'
        )
    if evidence.job:
        busy = figure(evidence.host.mean("job.cpu"), "%")
        return (
            f"The command uses {busy} of a core, so look at its input pipeline with its own "
            "profiler; in TensorFlow, end it with `.prefetch(tf.data.AUTOTUNE)`."
        )
    watch = "One look is no verdict: `stoker record --out run.csv` shows whether it lasts. "
    return (
        watch * (len(rows) < _FEWEST_READINGS)
        + "`stoker doctor -- python train.py` finds the cause."
    )
