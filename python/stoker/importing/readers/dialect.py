"""Works out a text table's delimiter and decimal mark from its first lines, or asks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from stoker._native.engine.importing import Dialect, TextRow
from stoker.importing.faults import quoted
from stoker.importing.readers.base import FEWEST_SAMPLE_ROWS, SAMPLE_ROWS
from stoker.importing.readers.lines import WHITESPACE, TextOptions
from stoker.runtime.errors import InputError

_SAMPLE_BYTES = 1 << 18
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d+)*\.?|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.I | re.A)
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = frozenset(("", "na", "n/a", "#n/a", "null", "none", "?", "-", "\\n"))


class Sample(NamedTuple):
    """The first rows, as one delimiter splits them."""

    delimiter: str
    found: list[TextRow]
    rows: list[list[str]]  # their values, trimmed
    width: int
    fitting: int  # how many rows have that width

    @property
    def merit(self) -> tuple[int, int]:
        return self.fitting, -sum(row.is_misquoted for row in self.found)


def is_number(value: str) -> bool:
    return _NUMBER.fullmatch(value) is not None


def is_missing(value: str) -> bool:
    return value.lower() in _MISSING


def holds_numbers(values: Iterable[str]) -> bool:
    """Whether a column is numeric but for a few mistakes."""
    votes = [is_number(value) for value in values if not is_missing(value)]
    return 2 * sum(votes) >= len(votes) > 0


def fits(row: Sequence[str], width: int) -> bool:
    return len(row) >= width and not any(row[width:])


def first_rows(text: bytes, dialect: Dialect) -> list[TextRow]:
    return dialect.first_rows(text, FEWEST_SAMPLE_ROWS, SAMPLE_ROWS, _SAMPLE_BYTES)


def take_sample(path: Path, text: bytes, options: TextOptions, most_values: int = 0) -> Sample:
    """Split the start of `text` at the delimiter that suits it."""
    if options.delimiter:
        return _split(text, options.dialect(options.delimiter, most_values))
    samples = {d: _split(text, options.dialect(d)) for d in ("\t", ";", "|", ",", WHITESPACE)}
    best = max((sample.fitting for sample in samples.values() if sample.width > 1), default=0)
    rivals = {
        delimiter: sample
        for delimiter, sample in samples.items()
        if sample.width > 1 and 2 * sample.fitting >= best
    }
    if any(_commas_are_in_numbers(sample) for d, sample in rivals.items() if d != ","):
        rivals.pop(",", None)
    if "\t" in rivals and any(_end_values(rivals["\t"], mark) for mark in ",;"):
        del rivals["\t"]
    if len(rivals) > 1:  # values often hold spaces
        rivals.pop(WHITESPACE, None)
    ranked = sorted(rivals.values(), key=lambda sample: sample.merit, reverse=True)
    first = ranked[0] if ranked else samples[","]
    if len(ranked) > 1 and first.merit == ranked[1].merit and first.delimiter != "\t":
        raise InputError(
            f"{path} could be split at {first.delimiter!r} or at {ranked[1].delimiter!r}; "
            "say which with --delimiter"
        )
    return first


def decimal_mark(path: Path, values: Iterable[str]) -> str:
    """Tell the decimal mark from a sample of numbers."""
    numbers = [value for value in values if is_number(value)]
    with_comma = [value for value in numbers if "," in value]
    if not with_comma:
        return "."
    dotted = next((value for value in numbers if "." in value), None)
    if dotted or all(_THOUSANDS_OR_DECIMAL.fullmatch(value) for value in with_comma):
        raise InputError(
            f"{path} has numbers like {quoted(with_comma[0])}"
            f"{f' and {quoted(dotted)}' if dotted else ''}, whose comma could mark decimals or "
            "thousands; give the decimal mark with --decimal , or --decimal ."
        )
    return ","


def _split(text: bytes, dialect: Dialect) -> Sample:
    found = first_rows(text, dialect)
    rows = [[value.strip() for value in row.values] for row in found]
    # Titles are narrow and come first, so in a short file they must not outvote the rows.
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    if 3 * count < len(rows):
        width = 1
    # Delimiters may end every line.
    width = 1 + max((c for row in rows for c, value in enumerate(row[:width]) if value), default=0)
    return Sample(dialect.delimiter, found, rows, width, sum(fits(row, width) for row in rows))


def _end_values(sample: Sample, mark: str) -> bool:
    """Whether `mark` comes before every delimiter, which is then only padding."""
    return all(value.endswith(mark) for row in sample.rows for value in row[:-1])


def _commas_are_in_numbers(sample: Sample) -> bool:
    later_rows = sample.rows[len(sample.rows) // 2 :]
    return any(fits(row, sample.width) for row in later_rows) and all(
        is_number(value) for row in later_rows for value in row if "," in value
    )
