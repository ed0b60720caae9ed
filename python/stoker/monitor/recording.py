"""Writes recordings: CSV that only ever grows, so that a kill loses at most the last reading.

The first line gives the format's version. A header follows, and then a row for each device
and reading. Lines that start with `#{` hold a whole snapshot as JSON, for what is not a number.
The header may lack the newest columns, and rows that are added later then lack them too.
"""

import fcntl
import json
import mmap
import os
import re
from pathlib import Path
from typing import Self

from stoker.monitor.fields import UNITS
from stoker.monitor.live import Sampler
from stoker.monitor.readings import EARLIER, Snapshot
from stoker.runtime.errors import InputError

SIGNATURE = "# stoker recording, format "
VERSION = 1

_FIRST_LINE = f"{SIGNATURE}{VERSION}\n"
_COLUMNS = ["timestamp", "index", *UNITS]
_LONGEST_START = 1 << 16  # bytes, for the first line and the header
_UNFINISHED_LINE = re.compile(rb"\0*(#(\{.*)?|\d[-\d.,:host]*)?\0*")  # a crash can leave zeros
_SHORTEST_SNAPSHOT_GAP = 10  # seconds
_LONGEST_SNAPSHOT_GAP = 300


def snapshot_in(line: str) -> Snapshot:
    """The snapshot in one of a recording's `#{` lines."""
    try:
        return Snapshot.from_json(json.loads(line.removeprefix("#")))
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(
            f"the recording is damaged: a `#` line is no snapshot ({reason}); delete that line"
        ) from None


class Recording:
    def __init__(self, path: Path, sampler: Sampler) -> None:
        self._sampler = sampler
        self._file = path.open("a+b")
        self._described: object = None
        self._described_errors: object = None
        self._described_at = 0.0
        try:
            self._metrics = self._resume(path) - 2
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            if snapshot := self._sampler.latest():
                self.append(snapshot)

    def append(self, snapshot: Snapshot) -> None:
        """Writes the readings since the last call, and `snapshot` if it tells of a change."""
        snapshot = self._sampler.with_faults(snapshot)
        errors = [(gpu.error or "").removeprefix(EARLIER) for gpu in snapshot.gpus]
        state = [
            (gpu.error, gpu.licensed, list(gpu.instances), [p.pid for p in gpu.processes or []])
            for gpu in snapshot.gpus
        ]
        gap = _LONGEST_SNAPSHOT_GAP if state == self._described else _SHORTEST_SNAPSHOT_GAP
        time = snapshot.time or 0
        description = ""
        # A GPU that fails tends to end the recording, so news of it cannot wait.
        if errors != self._described_errors or time - self._described_at >= gap:
            self._described, self._described_errors, self._described_at = state, errors, time
            description = f"#{json.dumps(snapshot.to_dict(), separators=(',', ':'))}\n"
        self._write(description + self._sampler.drain_rows(self._metrics))

    def _resume(self, path: Path) -> int:
        """Makes the file ready for more rows, and returns the number of its columns."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another `stoker record` is writing {path}") from None
        if os.fstat(self._file.fileno()).st_size == 0:
            self._write(f"{_FIRST_LINE}{','.join(_COLUMNS)}\n")
            return len(_COLUMNS)
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as old:
            columns = _columns_in(old[:_LONGEST_START].decode(errors="replace"))
            whole_lines = old.rfind(b"\n") + 1
            if not (columns and _UNFINISHED_LINE.fullmatch(old, whole_lines)):
                raise InputError(
                    f"{path} exists and is not a recording that this version of Stoker can add to, "
                    "so it was left as it is; choose another --out"
                )
        self._file.truncate(whole_lines)  # a kill may have left half a row
        return columns

    def _write(self, text: str) -> None:
        self._file.write(text.encode())
        self._file.flush()


def _columns_in(start: str) -> int | None:
    """How many columns a recording that starts so has, if they are the first of today's."""
    header, newline, _ = start.removeprefix(_FIRST_LINE).partition("\n")
    names = header.split(",")
    ours = start.startswith(_FIRST_LINE) and newline and names == _COLUMNS[: max(3, len(names))]
    return len(names) if ours else None
