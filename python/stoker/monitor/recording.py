"""Writes recordings: CSV that only ever grows, so that a kill loses at most the last reading.

The first line gives the format's version. A header follows, and then a row for each device
and reading. Lines that start with `#{` hold a whole snapshot as JSON, for what is not a number.
"""

import fcntl
import json
import mmap
import os
from pathlib import Path
from typing import Self

from stoker.errors import InputError
from stoker.monitor.fields import UNITS
from stoker.monitor.live import Sampler
from stoker.monitor.readings import Snapshot

SIGNATURE = "# stoker recording, format "
VERSION = 1

_HEADER = ",".join(["timestamp", "index", *UNITS])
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
        self._described_at = 0.0
        try:
            self._resume(path)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._write(self._sampler.drain_rows())

    def append(self, snapshot: Snapshot) -> None:
        """Writes the readings since the last call, and `snapshot` if it tells of a change."""
        state = [
            (gpu.error, gpu.licensed, list(gpu.instances), [p.pid for p in gpu.processes or []])
            for gpu in snapshot.gpus
        ]
        age = (snapshot.time or 0) - self._described_at
        description = ""
        if age >= (_LONGEST_SNAPSHOT_GAP if state == self._described else _SHORTEST_SNAPSHOT_GAP):
            self._described, self._described_at = state, snapshot.time or 0
            description = f"#{json.dumps(snapshot.to_dict(), separators=(',', ':'))}\n"
        self._write(description + self._sampler.drain_rows())

    def _resume(self, path: Path) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another `stoker record` is writing {path}") from None
        first_line = f"{SIGNATURE}{VERSION}\n"
        if os.fstat(self._file.fileno()).st_size == 0:
            self._write(f"{first_line}{_HEADER}\n")
            return
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as old:
            start = f"{first_line}{_HEADER}\n".encode()
            if old[: len(start)] != start:
                raise InputError(
                    f"{path} exists and is not a recording of this version of Stoker, "
                    "so it was left as it is; choose another --out"
                )
            whole_lines = old.rfind(b"\n") + 1
        self._file.truncate(whole_lines)  # a kill may have left half a row

    def _write(self, text: str) -> None:
        self._file.write(text.encode())
        self._file.flush()
