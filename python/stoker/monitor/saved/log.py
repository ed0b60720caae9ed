"""Reads `nvidia-smi --query-gpu` logs, and files that hold only nvidia-smi's complaints."""

from typing import TYPE_CHECKING, NamedTuple, TextIO

import numpy as np

from stoker.monitor.fields import details_in
from stoker.monitor.history import Readings, Series
from stoker.monitor.readings import Gpu, Snapshot
from stoker.monitor.saved import roster
from stoker.monitor.saved.faults import Complaints, Fault, fault_in, gravest, is_excuse
from stoker.monitor.saved.rows import Layout, delimiter_of, find_header, whole_lines
from stoker.runtime.errors import InputError

if TYPE_CHECKING:
    from stoker._native.telemetry import LogText, Remark, _Log

_MOST_GPUS = 16
_SWEEP_GAP_RATIO = 4
_MISSED_SWEEPS = 2  # a log that is cut off can lack a GPU's row in its last sweep


class _Track(NamedTuple):
    gpu: Gpu
    series: Series


def read_log(head: str, rest: TextIO, columns: str | None) -> Readings:
    first = _first_row(head)
    named = find_header(head)
    if named is None and columns is not None:
        named = Layout(delimiter_of(first), [name.strip() for name in columns.split(",")], False)
    width = first.count(delimiter_of(first)) + 1
    layout = named or Layout(delimiter_of(first), [f"column {n + 1}" for n in range(width)], False)
    log = layout.parse(whole_lines(head, rest, keep_unfinished=True))
    readings = _readings(layout, log)
    snapshot = readings.snapshot
    is_sick = any(gpu.error for gpu in snapshot.gpus) or _complaints(log)
    if named is None and log["series"] and _is_a_row(first):
        advice = (
            f"this log has no header; name its {width} columns as they were given to "
            "--query-gpu, such as --columns timestamp,utilization.gpu,memory.used"
        )
        if not is_sick:
            raise InputError(advice)
        readings.notes = [advice]
    elif named is None:
        if not is_sick:
            raise InputError(
                "this is not a file that Stoker reads; it takes the output of `nvidia-smi -q -x`, "
                "`nvidia-smi -q`, `nvidia-smi --query-gpu=... --format=csv` and `stoker record`, "
                "and to diagnose, traces from torch.profiler"
            )
        readings.notes = []
    elif not is_sick and not layout.values:
        raise InputError("no column holds a reading, such as utilization.gpu or memory.used")
    elif not is_sick and not log["series"]:
        raise layout.why_empty(log)
    return readings


def _first_row(head: str) -> str:
    lines = [line.strip() for line in head.splitlines() if line.strip()]
    return next((line for line in lines if not Complaints.among([line])), lines[0])


def _is_a_row(line: str) -> bool:
    cells = [cell.strip() for cell in line.split(delimiter_of(line))]
    return line.isprintable() and any(cell[:1].isdigit() or is_excuse(cell) for cell in cells)


def _complaints(log: "_Log", after_line: int = 0) -> Complaints:
    return Complaints.among(one.text for one in log["messages"] if one.last_line > after_line)


def _readings(layout: Layout, log: "_Log") -> Readings:
    notes = layout.notes(log)
    rows = [dict(zip(layout.names, text.last_cells, strict=True)) for text in log["texts"]]
    if layout.device_column is None and rows:
        tracks = _unnamed_tracks(layout, log, rows[0], notes)
    else:
        tracks = _named_tracks(layout, log, rows)
    listed = [track.gpu for track in tracks]

    last_row = max(text.last_line for text in log["texts"]) if listed else 0
    complaints, at_the_end = _complaints(log), _complaints(log, last_row)
    roster.mark_outage(listed, complaints, at_the_end)
    counts = [int(n) for row in rows if (n := row.get("count", "")).isdecimal() and len(n) < 6]
    # A lone GPU may have been chosen with -i, so a name that is surely its own is better than 0.
    is_all = len(listed) > 1 or any(not (gpu.error or gpu.bus_id or gpu.uuid) for gpu in listed)
    attached = max(counts, default=len(listed) if is_all else None)
    gpus = roster.complete(listed, complaints.unreachable, attached)

    time = max((float(series.time[-1]) for _, series in tracks if len(series)), default=np.nan)
    snapshot = Snapshot(
        gpus=gpus,
        time=None if np.isnan(time) else time,
        driver_state=at_the_end.driver_state,
        driver_version=next((_known(row.get("driver_version")) for row in rows), None),
    )
    series = {str(gpu.index): series for gpu, series in tracks if len(series)}
    return Readings(snapshot, series, notes)


def _named_tracks(layout: Layout, log: "_Log", rows: list[dict[str, str]]) -> list[_Track]:
    tracks: list[tuple[_Track, LogText]] = []
    nameless = []
    for (device, time, values), text, row in zip(log["series"], log["texts"], rows, strict=True):
        fault = _fault(layout, text)
        if is_excuse(device):  # a sick GPU may not even tell its name
            nameless.append(str(fault))
            continue
        series = layout.series(time, values)
        tracks.append((_Track(_gpu(row, series, fault, len(tracks)), series), text))
    gone = [track.gpu for track, text in tracks if _has_vanished(track.series, text, tracks)]
    for gpu in gone:
        gpu.error = gpu.error or (nameless[0] if nameless else roster.VANISHED)
    unexplained = [] if gone else nameless[:1]
    return [track for track, _ in tracks] + [_nameless(error) for error in unexplained]


def _unnamed_tracks(
    layout: Layout, log: "_Log", row: dict[str, str], notes: list[str]
) -> list[_Track]:
    whole, fault = layout.series(*log["series"][0][1:]), _fault(layout, log["texts"][0])
    if not layout.values:
        return [_nameless(str(fault))] if fault else []
    if (count := _gpus_per_sweep(whole, log["headers"])) == 1:
        if len(whole) > 1 and log["headers"] < len(whole) and np.isnan(whole.time[0]):
            notes.append("there is no index or timestamp column, so all rows are read as one GPU's")
        return [_Track(_gpu(row, whole, fault, 0), whole)]
    notes.append(f"there is no index column; its rows come in groups, so {count} GPUs")
    each = [whole.rows(slice(first, None, count)) for first in range(count)]
    tracks = [_Track(_gpu({}, series, None, place), series) for place, series in enumerate(each)]
    if fault:
        first_row = min(word.first_row for word, _ in _faults(layout, log["texts"][0]))
        tracks[first_row % count].gpu.error = str(fault)
    return tracks


def _nameless(error: str) -> _Track:
    return _Track(Gpu(0, indexed=False, error=error), Series.empty())


def _faults(layout: Layout, text: "LogText") -> list[tuple["Remark", Fault]]:
    return [
        (word, fault)
        for name, words in zip(layout.names, text.words, strict=True)
        for word in words
        if (fault := fault_in(name, word.text))
    ]


def _fault(layout: Layout, text: "LogText") -> Fault | None:
    """The gravest that any row shows, even if the GPU has answered since."""
    dated = []
    for word, fault in sorted(_faults(layout, text), key=lambda pair: pair[0].first_line):
        until = f" to line {word.last_line}" if word.last_line < text.last_line else ""
        dated.append(fault._replace(sign=f"{fault.sign}, from line {word.first_line}{until}"))
    return gravest(dated)


def _has_vanished(series: Series, text: "LogText", tracks: list[tuple[_Track, "LogText"]]) -> bool:
    """Whether a GPU that was read beside this one went on being read without it."""
    for (_, other), lines in tracks:
        if lines.last_line <= text.last_line:
            continue
        if np.isnan(end := series.time[-1]):
            beside = lines.first_line < text.last_line or len(series) == 1
            missed = len(other) - len(series)
        else:
            beside = other.time[0] <= end + 1
            missed = len(other) - int(np.searchsorted(other.time, end, "right")) - 1
        if beside and missed >= _MISSED_SWEEPS:
            return True
    return False


def _gpus_per_sweep(series: Series, headers: int) -> int:
    """How many GPUs share a log that does not name them: nvidia-smi writes them in one burst."""
    if headers > 1 and len(series) % headers == 0 and np.isnan(series.time[0]):
        return count if (count := len(series) // headers) <= _MOST_GPUS else 1
    gaps = np.diff(series.time)
    for count in range(2, min(_MOST_GPUS, len(gaps)) + 1):
        between = np.arange(len(gaps)) % count == count - 1
        if np.min(gaps[between]) > _SWEEP_GAP_RATIO * np.median(gaps[~between]) and (
            between.sum() > 1 or len(series) == 2 * count
        ):
            return count
    return 1


def _gpu(row: dict[str, str], series: Series, fault: Fault | None, place: int) -> Gpu:
    index = row.get("index", str(place))
    if not (index.isascii() and index.isdecimal() and len(index) < 6):
        raise InputError(f"a GPU's index is {index[:40]!r}; are the columns named rightly?")
    mig = _known(row.get("mig.mode.current"))
    return Gpu(
        int(index),
        indexed="index" in row,
        name=_known(row.get("name")),
        uuid=_known(row.get("uuid")),
        bus_id=_known(row.get("pci.bus_id")),
        error=str(fault) if fault else None,
        mig_enabled=None if mig is None else mig == "Enabled",
        values=series.last(),
        details=details_in(row),
    )


def _known(cell: str | None) -> str | None:
    return None if not cell or cell == "N/A" or cell.startswith("[") or is_excuse(cell) else cell
