"""The stages of a step, and readings over time with a column for each run, as one figure."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from stoker.doctor.evidence import Evidence
from stoker.monitor.history import Column, Readings, Series
from stoker.monitor.text import printable
from stoker.profiler.breakdown import LABELS, stages_of
from stoker.profiler.summary import Timing

_MOST_POINTS = 1000
_MOST_DEVICES = 64  # 8 GPUs with 7 instances each
_MOST_RANKS = 64
_LONGEST_NAME = 40
_PAUSE_RATIO = 10  # a gap this many times the usual one breaks the line
_STAGE_COLOURS = {  # work is cool, and waiting is warm
    "loader": "#d1495b",
    "copy": "#edae49",
    "forward": "#4c9f70",
    "backward": "#00798c",
    "optimizer": "#30638e",
    "communication": "#9b5de5",
    "compute": "#00798c",
    "sync": "#e07a3f",
    "launch": "#f2cc8f",
    "other": "#b8bec6",
}


class Panel(NamedTuple):
    title: str
    metrics: dict[str, str]
    """Each with the name of its line, where that is not the device's."""
    limit: str | None = None
    scale: float = 1


PANELS = [
    Panel("Utilisation (%)", {"utilization.gpu": ""}),
    Panel("SM activity (%)", {"activity.sm": ""}),
    Panel("Memory (GiB)", {"memory.used": ""}, "memory.total", 1 / 1024),
    Panel("Power (W)", {"power.draw": ""}, "enforced.power.limit"),
    Panel("SM clock (MHz)", {"clocks.current.sm": ""}, "clocks.max.sm"),
    Panel("Temperature (°C)", {"temperature.gpu": ""}, "temperature.slowdown"),
    Panel(
        "CPU (%)",
        {"cpu.utilization": "busy", "cpu.iowait": "disk wait", "cpu.throttled": "throttled"},
    ),
]


def _fitted(name: str) -> str:
    """A long one would squeeze the plots out of the figure."""
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}"


def _device_label(device: str, labels: dict[str, str]) -> str:
    index, _, instance = device.partition(":")
    gpu = labels.get(index, index)
    return _fitted(f"GPU {gpu} instance {instance}" if instance else f"GPU {gpu}")


# Names are not formulas, whatever they hold.
@rc_context({"text.parse_math": False, "text.usetex": False})
def plot(runs: Sequence[tuple[str, Evidence]]) -> Figure | None:
    """None if no run has anything to plot."""
    read = [(label, run.readings) for label, run in runs if run.readings]
    every = [series for _, readings in read for series in readings.series.values()]
    panels = [p for p in PANELS if any(p.metrics.keys() & series.columns for series in every)]
    bars = [
        (f"{label}, rank {timing.rank}" if len(run.timings) > 1 else label, timing)
        for label, run in runs
        for timing in run.timings[:_MOST_RANKS]
    ]
    heights = [1.3 + 0.3 * len(bars)] * bool(bars) + [1 + 1.55 * len(panels)] * bool(panels)
    if not heights:
        return None
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    if bars:
        _plot_steps(parts[0], bars)
    if panels:
        _plot_readings(parts[-1], read, panels)
    return figure


def _plot_steps(figure: SubFigure, bars: list[tuple[str, Timing]]) -> None:
    axes = figure.subplots()
    ends = np.zeros(len(bars))
    for stage in stages_of([timing for _, timing in bars]):
        widths = [timing.milliseconds(stage) for _, timing in bars]
        label, colour = LABELS.get(stage, stage), _STAGE_COLOURS[stage]
        axes.barh(range(len(bars)), widths, left=ends, label=label, color=colour)
        ends += widths
    axes.set_yticks(range(len(bars)), [_fitted(label) for label, _ in bars])
    axes.invert_yaxis()
    _style(axes, "One step (ms)")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)


def _plot_readings(
    figure: SubFigure, runs: list[tuple[str, Readings]], panels: list[Panel]
) -> None:
    devices = list(dict.fromkeys(d for _, run in runs for d in run.series if d != "host"))
    del devices[_MOST_DEVICES:]
    palette = colormaps["tab10" if len(devices) <= 10 else "tab20"]
    colours = {device: palette(i % palette.N) for i, device in enumerate(devices)}
    grid = figure.subplots(len(panels), len(runs), sharex="col", sharey="row", squeeze=False)
    for (label, readings), column in zip(runs, grid.T, strict=True):
        clock = _Clock(readings)
        for panel, axes in zip(panels, column, strict=True):
            _draw(axes, panel, readings, clock, colours)
        name = f"{_fitted(label)}: " if len(runs) > 1 else ""
        column[-1].set_xlabel(name + clock.label)
    for panel, axes in zip(panels, grid[:, 0], strict=True):
        axes.set_ylim(0, 104 if "%" in panel.title else 1.05 * axes.get_ylim()[1])
    if colours:
        labels = {str(gpu.index): gpu.label for _, run in runs for gpu in run.snapshot.gpus}
        keys = [Line2D([], [], color=c, label=_device_label(d, labels)) for d, c in colours.items()]
        figure.legend(handles=keys, loc="outside upper center", ncols=8, frameon=False)


def _style(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)


class _Clock:
    """The horizontal axis: time since the first reading, or a count where there are no times."""

    def __init__(self, readings: Readings) -> None:
        times = [series.time for series in readings.series.values()]
        self._start = min((float(time.min()) for time in times), default=np.nan)
        span = max((float(time.max()) for time in times), default=np.nan) - self._start
        units = [("hours", 3600), ("minutes", 60), ("seconds", 1)]
        unit, self._seconds = next((u for u in units if span >= 3 * u[1]), units[-1])
        self.label = "reading"
        if not np.isnan(span):
            self.label = f"{unit} since {datetime.fromtimestamp(self._start):%Y-%m-%d %H:%M:%S}"

    def positions(self, series: Series) -> NDArray[np.float64]:
        if self.label == "reading":
            return np.arange(1.0, len(series) + 1)
        return (series.time - self._start) / self._seconds


def _draw(
    axes: Axes,
    panel: Panel,
    readings: Readings,
    clock: _Clock,
    colours: dict[str, tuple[float, float, float, float]],
) -> None:
    shown = {d: series for d, series in readings.series.items() if d in colours or d == "host"}
    for device, series, metric in _lines(panel, shown):
        x, y = reduced(clock.positions(series), series[metric] * panel.scale)
        marker = "o" if len(x) < 30 else ""
        label = panel.metrics[metric]
        axes.plot(x, y, marker=marker, ms=3, lw=1.1, color=colours.get(device), label=label)
    limits = {series.peak(panel.limit or "") for series in shown.values()}
    for limit in filter(None, limits):
        axes.axhline(limit * panel.scale, color="0.5", lw=0.8, ls="--")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.94), ncols=3, frameon=False)
    _style(axes, panel.title)
    axes.grid(axis="y", color="0.92")


def _lines(panel: Panel, devices: dict[str, Series]) -> Iterator[tuple[str, Series, str]]:
    for device, series in devices.items():
        yield from ((device, series, name) for name in panel.metrics if name in series.columns)


def reduced(x: NDArray[np.float64], y: Column) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Means over runs of readings, few enough to draw. Pauses and unknown runs become gaps."""
    gaps = np.diff(x)
    pauses = np.flatnonzero(gaps > _PAUSE_RATIO * np.median(gaps)) + 1 if len(gaps) else gaps
    pauses = pauses[:_MOST_POINTS].astype(np.intp)
    starts = np.union1d(np.arange(0, len(x), -(-len(x) // _MOST_POINTS)), pauses)
    known = ~np.isnan(y)
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(np.where(known, y, 0), starts, dtype=np.float64)
        means = sums / np.add.reduceat(known, starts, dtype=np.intp)
    breaks = np.searchsorted(starts, pauses)
    return np.insert(x[starts], breaks, np.nan), np.insert(means, breaks, np.nan)
