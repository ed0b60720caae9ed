"""Reads `nvidia-smi --query-gpu` logs, and recordings, which have the same shape."""

import csv
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

import numpy as np

from stoker._native.telemetry import LogReader
from stoker.errors import InputError
from stoker.monitor.fields import IDENTITY, REASONS, UNITS, canonical
from stoker.monitor.history import Readings, Series
from stoker.monitor.readings import Gpu, Snapshot
from stoker.monitor.recording import SIGNATURE, VERSION

if TYPE_CHECKING:
    from stoker._native.telemetry import _Log

_CHUNK_CHARACTERS = 1 << 22
_HEADER_WITHIN_LINES = 20
_MOST_GPUS = 16
_SWEEP_GAP_RATIO = 4


@dataclass
class _Layout:
    delimiter: str
    titles: list[str]
    has_header: bool

    def __post_init__(self) -> None:
        self.names = [canonical(title) for title in self.titles]
        self.values = [name for name in dict.fromkeys(self.names) if name in UNITS | REASONS]

    def column(self, *names: str) -> int | None:
        return next((self.names.index(name) for name in names if name in self.names), None)


def read_log(head: str, rest: TextIO, columns: str | None) -> Readings:
    layout = _find_header(head) or _named_layout(head, columns)
    if not layout.values:
        raise InputError("no column holds a reading, such as utilization.gpu or memory.used")
    log = _parse(layout, head, rest, keep_unfinished_line=True)
    notes = _skipped(log, layout)
    tracks = [_series(layout, time, values) for _, time, values in log["series"]]
    rows = [dict(zip(layout.names, cells, strict=True)) for cells in log["last_cells"]]
    if layout.column("index", "uuid", "pci.bus_id") is None:
        whole, row = tracks[0], rows[0]
        count = _gpus_per_sweep(whole, log["headers"])
        tracks = [whole.rows(slice(first, None, count)) for first in range(count)]
        rows = [row] if count == 1 else [{}] * count
        if count > 1:
            notes.append(f"there is no index column; its rows come in groups, so {count} GPUs")
        elif len(whole) > 1 and log["headers"] < len(whole) and np.isnan(whole.time[0]):
            notes.append("there is no index or timestamp column, so all rows are read as one GPU's")

    pairs = enumerate(zip(rows, tracks, strict=True))
    gpus = [_gpu(position, row, series) for position, (row, series) in pairs]
    time = max(float(series.time[-1]) for series in tracks)
    snapshot = Snapshot(
        gpus=sorted(gpus, key=lambda gpu: gpu.index),
        time=None if np.isnan(time) else time,
        driver_version=_known(rows[0].get("driver_version")),
    )
    series = {str(gpu.index): track for gpu, track in zip(gpus, tracks, strict=True)}
    return Readings(snapshot, series, notes)


def read_recording(head: str, rest: TextIO) -> Readings:
    version = head.partition("\n")[0].removeprefix(SIGNATURE).strip(" ,")
    if version != str(VERSION):
        raise InputError(f"this recording has format {version[:20]!r}; upgrade Stoker to read it")
    if (layout := _find_header(head)) is None:
        raise InputError("the recording is damaged: it has no header")
    log = _parse(layout, head, rest, keep_unfinished_line=False)
    series = {device: _series(layout, time, values) for device, time, values in log["series"]}
    try:
        snapshot = Snapshot.from_dict(json.loads(log["last_comment"][1:]))
    except (ValueError, TypeError, KeyError):
        raise InputError("the recording is damaged: its last `#` line is no snapshot") from None
    # Rows are written more often than snapshots.
    snapshot.time = max(float(track.time[-1]) for track in series.values())
    for device, values in snapshot.devices().items():
        if device in series:
            values.clear()
            values.update(series[device].last())
    return Readings(snapshot, series, _skipped(log, layout))


def _delimiter(line: str) -> str:
    return max(",;\t", key=line.count)


def _find_header(head: str) -> _Layout | None:
    for line in head.replace("\0", "").splitlines()[:_HEADER_WITHIN_LINES]:
        if line.startswith("#") or "--query-gpu" in line:
            continue
        [cells] = csv.reader([line], delimiter=_delimiter(line), skipinitialspace=True)
        titles = [cell.strip() for cell in cells]
        while titles and not titles[-1]:
            titles.pop()
        if any(canonical(title) in (*IDENTITY, *UNITS, *REASONS) for title in titles):
            return _Layout(_delimiter(line), titles, has_header=True)
    return None


def _named_layout(head: str, columns: str | None) -> _Layout:
    line = head.strip().splitlines()[0]
    if columns is not None:
        return _Layout(_delimiter(line), [name.strip() for name in columns.split(",")], False)
    cells = line.split(_delimiter(line))
    if line.isprintable() and any(cell.strip()[:1].isdigit() for cell in cells):
        raise InputError(
            f"this log has no header; name its {len(cells)} columns as they were given to "
            "--query-gpu, such as --columns timestamp,utilization.gpu,memory.used"
        )
    raise InputError(
        "this is not a file that Stoker reads; it takes the output of `nvidia-smi -q -x`, "
        "`nvidia-smi -q`, `nvidia-smi --query-gpu=... --format=csv` and `stoker record`, "
        "and to diagnose, traces from torch.profiler"
    )


def _parse(layout: _Layout, head: str, rest: TextIO, *, keep_unfinished_line: bool) -> "_Log":
    reader = LogReader(
        layout.delimiter,
        layout.titles,
        header=layout.titles[0] if layout.has_header else "",
        time=layout.column("timestamp"),
        device=layout.column("index", "uuid", "pci.bus_id"),
        values=[layout.names.index(name) for name in layout.values],
    )
    unfinished, chunk = "", head
    while chunk:
        lines, newline, unfinished = (unfinished + chunk).rpartition("\n")
        reader.feed(lines + newline)
        if len(unfinished) > _CHUNK_CHARACTERS:
            raise InputError(f"a line is longer than {_CHUNK_CHARACTERS:,} characters")
        chunk = rest.read(_CHUNK_CHARACTERS)
    if keep_unfinished_line:
        reader.feed(unfinished)
    log = reader.finish()
    if not log["series"]:
        raise InputError(_skipped(log, layout)[0] if log["skipped"] else "it holds no readings")
    return log


def _skipped(log: "_Log", layout: _Layout) -> list[str]:
    if not log["skipped"]:
        return []
    others = f" and {log['skipped'] - 1:,} more" if log["skipped"] > 1 else ""
    return [
        f"line {log['first_skipped']}{others} could not be read: "
        f"incomplete, or not of the {len(layout.titles)} columns named"
    ]


def _series(layout: _Layout, time: np.ndarray, values: list[np.ndarray | None]) -> Series:
    series = Series.from_columns(time, layout.values, values)
    flags = [series.columns.pop(name) * REASONS[name] for name in REASONS if name in series.columns]
    if flags:
        series.columns.setdefault("clocks_event_reasons.active", np.nansum(flags, axis=0))
    return series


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


def _gpu(position: int, row: dict[str, str], series: Series) -> Gpu:
    index = row.get("index", str(position))
    if not index.isdecimal():
        raise InputError(f"a GPU's index is {index[:40]!r}; are the columns named rightly?")
    mig = _known(row.get("mig.mode.current"))
    return Gpu(
        int(index),
        name=_known(row.get("name")),
        uuid=_known(row.get("uuid")),
        bus_id=_known(row.get("pci.bus_id")),
        mig_enabled=None if mig is None else mig == "Enabled",
        values=series.last(),
    )


def _known(cell: str | None) -> str | None:
    return None if not cell or cell == "N/A" or cell.startswith("[") else cell
