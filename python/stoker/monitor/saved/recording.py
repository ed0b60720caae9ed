"""Reads what `stoker record` writes."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from stoker.monitor.history import Readings
from stoker.monitor.recording import SIGNATURE, VERSION, snapshot_in
from stoker.monitor.saved.rows import find_header, whole_lines
from stoker.runtime.errors import InputError

_AN_ERROR = '"error":"'
_SNAPSHOT = re.compile(r"^#\{.*", re.MULTILINE)


def read_recording(head: str, rest: TextIO) -> Readings:
    version = head.partition("\n")[0].removeprefix(SIGNATURE).strip(" ,")
    if version != str(VERSION):
        raise InputError(f"this recording has format {version[:20]!r}; upgrade Stoker to read it")
    if (layout := find_header(head)) is None or layout.column("timestamp") is None:
        raise InputError("the recording is damaged: it has no header")
    errors: dict[int, str] = {}
    log = layout.parse(_noting(errors, whole_lines(head, rest, keep_unfinished=False)))
    if not log["series"]:
        raise layout.why_empty(log)
    series = {device: layout.series(time, values) for device, time, values in log["series"]}
    snapshot = snapshot_in(log["last_comment"]).with_earlier_errors(errors)
    # Rows are written more often than snapshots.
    snapshot.time = max(float(track.time[-1]) for track in series.values())
    for device, values in snapshot.devices().items():
        if device in series:
            values.clear()
            values.update(series[device].last())
    return Readings(snapshot, series, layout.notes(log))


def _noting(errors: dict[int, str], chunks: Iterable[str]) -> Iterator[str]:
    """Passes the chunks on, and adds each GPU's last error in them to `errors`."""
    for chunk in chunks:
        for line in _SNAPSHOT.findall(chunk) if _AN_ERROR in chunk else []:
            for gpu in snapshot_in(line).gpus if _AN_ERROR in line else []:
                # A healthy driver can hold its lock for seconds.
                if gpu.error and not gpu.error.startswith("not responding"):
                    errors[gpu.index] = gpu.error
        yield chunk
