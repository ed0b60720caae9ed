"""The columns and rows that `nvidia-smi --query-gpu` logs and recordings have in common."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

import numpy as np

from stoker._native.telemetry import LogReader
from stoker.monitor.fields import IDENTITY, REASONS, UNITS, canonical
from stoker.monitor.history import Series
from stoker.runtime.errors import InputError

if TYPE_CHECKING:
    from stoker._native.telemetry import _Log

_CHUNK_CHARACTERS = 1 << 22
_HEADER_WITHIN_LINES = 20
_MOST_COLUMNS = 2000


@dataclass
class Layout:
    delimiter: str
    titles: list[str]
    has_header: bool

    def __post_init__(self) -> None:
        if len(self.titles) > _MOST_COLUMNS:
            raise InputError(
                f"it has {len(self.titles):,} columns, and a log has at most {_MOST_COLUMNS:,}; "
                "is it the output of `nvidia-smi --query-gpu`?"
            )
        self.names = [canonical(title) for title in self.titles]
        self.values = [name for name in dict.fromkeys(self.names) if name in UNITS | REASONS]

    def column(self, *names: str) -> int | None:
        return next((self.names.index(name) for name in names if name in self.names), None)

    @property
    def device_column(self) -> int | None:
        return self.column("index", "uuid", "pci.bus_id")

    def parse(self, chunks: Iterable[str]) -> "_Log":
        reader = LogReader(
            self.delimiter,
            self.titles,
            header=self.titles[0] if self.has_header else "",
            time=self.column("timestamp"),
            device=self.device_column,
            values=[self.names.index(name) for name in self.values],
        )
        for chunk in chunks:
            reader.feed(chunk)
        return reader.finish()

    def series(self, time: np.ndarray, values: list[np.ndarray | None]) -> Series:
        series = Series.from_columns(time, self.values, values)
        columns = series.columns
        if flags := [columns.pop(name) * REASONS[name] for name in REASONS if name in columns]:
            columns.setdefault("clocks_event_reasons.active", np.nansum(flags, axis=0))
        for name in filter(columns.__contains__, ("power.draw.average", "power.draw.instant")):
            columns.setdefault("power.draw", columns[name])
        return series

    def notes(self, log: "_Log") -> list[str]:
        if not log["skipped"]:
            return []
        others = f" and {log['skipped'] - 1:,} more" if log["skipped"] > 1 else ""
        return [
            f"line {log['first_skipped']}{others} could not be read: "
            f"incomplete, or not of the {len(self.titles)} columns named"
        ]

    def why_empty(self, log: "_Log") -> InputError:
        return InputError(next(iter(self.notes(log)), "it holds no readings"))


def delimiter_of(line: str) -> str:
    return max(",;\t", key=line.count)


def find_header(head: str) -> Layout | None:
    for line in head.replace("\0", "").splitlines()[:_HEADER_WITHIN_LINES]:
        if line.startswith("#") or "--query-gpu" in line:
            continue
        [cells] = csv.reader([line], delimiter=delimiter_of(line), skipinitialspace=True)
        titles = [cell.strip() for cell in cells]
        while titles and not titles[-1]:
            titles.pop()
        if any(canonical(title) in (*IDENTITY, *UNITS, *REASONS) for title in titles):
            return Layout(delimiter_of(line), titles, has_header=True)
    return None


def whole_lines(head: str, rest: TextIO, *, keep_unfinished: bool) -> Iterator[str]:
    """The text in pieces that end where a line does."""
    unfinished, chunk = "", head
    while chunk:
        lines, newline, unfinished = (unfinished + chunk).rpartition("\n")
        yield lines + newline
        if len(unfinished) > _CHUNK_CHARACTERS:
            raise InputError(f"a line is longer than {_CHUNK_CHARACTERS:,} characters")
        chunk = rest.read(_CHUNK_CHARACTERS)
    if keep_unfinished:
        yield unfinished
