"""Readings from files: recordings, and nvidia-smi's output from any machine."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from stoker.monitor.history import Readings
from stoker.monitor.readings import Snapshot
from stoker.monitor.recording import SIGNATURE
from stoker.monitor.saved import roster
from stoker.monitor.saved.faults import Complaints
from stoker.monitor.saved.log import read_log
from stoker.monitor.saved.query import read_text, read_xml
from stoker.monitor.saved.recording import read_recording
from stoker.monitor.text import printable
from stoker.runtime.errors import InputError

__all__ = ["opened", "parse_readings", "read_readings"]

_HEAD_CHARACTERS = 1 << 16
_LARGEST_QUERY = 64 << 20

_OTHER_OUTPUTS = {
    r"\| NVIDIA-SMI \d": "nvidia-smi's default table",
    r"^[ \t]*Link \d+: ": "the output of `nvidia-smi nvlink`",
    r"GPU0\s.{0,999}CPU Affinity": "the output of `nvidia-smi topo`",
    r"^# gpu\s": "the output of `nvidia-smi dmon` or `pmon`",
}


def read_readings(path: Path, columns: str | None = None) -> Readings:
    """`columns` names the fields of a CSV log that has no header."""
    with opened(path) as (head, rest):
        return parse_readings(head, rest, columns)


@contextmanager
def opened(path: Path) -> Iterator[tuple[str, TextIO]]:
    """The start of a text file, gzipped or not, and a stream of the rest. Errors name the file."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            encoding = json.detect_encoding(stream.peek(4)[:4])
            text = io.TextIOWrapper(stream, encoding, "replace")
            yield text.read(_HEAD_CHARACTERS), text
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from None
    except InputError as error:
        raise InputError(printable(f"{path}: {error}")) from None


def parse_readings(head: str, rest: TextIO, columns: str | None) -> Readings:
    if not head.strip():
        raise InputError("the file is empty")
    if head.startswith(SIGNATURE):
        return read_recording(head, rest)
    if "<nvidia_smi_log" in head:
        return read_xml(_whole(head, rest))
    if re.search(r"=NVSMI\sLOG=|^Attached\sGPUs\s*:", head, re.MULTILINE):
        return read_text(_whole(head, rest))
    for pattern, kind in _OTHER_OUTPUTS.items():
        if not re.search(pattern, head, re.MULTILINE):
            continue
        advice = (
            f"this is {kind}, which Stoker does not read; "
            "save `nvidia-smi -q -x > gpus.xml` instead"
        )
        if lost := Complaints.among(head.splitlines()).unreachable:
            return Readings(Snapshot(roster.complete([], lost, None)), {}, [advice])
        raise InputError(advice)
    return read_log(head, rest, columns)


def _whole(head: str, rest: TextIO) -> str:
    text = head + rest.read(_LARGEST_QUERY)
    if len(text) > _LARGEST_QUERY:
        raise InputError(
            f"`nvidia-smi -q` output is read up to {_LARGEST_QUERY >> 20} MiB; "
            "log long runs with `stoker record` or `nvidia-smi --query-gpu`"
        )
    return text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
