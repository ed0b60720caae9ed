"""Works out a text table's delimiter and decimal mark from its first lines, or asks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.tables.lines import WHITESPACE, TextOptions, even_spacing, split_rows

_SAMPLE_ROWS = 1000
_SAMPLE_CHARACTERS = 1 << 18
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d+)*\.?|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.I | re.A)
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = frozenset(("", "na", "n/a", "#n/a", "null", "none", "?", "-", "\\n"))


class Sample(NamedTuple):
    """The first rows, as one delimiter splits them."""

    delimiter: str
    lines: list[int]
    rows: list[list[str]]
    width: int
    fitting: int  # how many rows have that width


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


def take_sample(path: Path, text: str, options: TextOptions) -> Sample:
    """Split the start of `text`, whose comments are blank, at the delimiter that suits it."""
    if options.delimiter:
        return _split(text, options.delimiter, options.quote)
    samples = {d: _split(text, d, options.quote) for d in ("\t", ";", "|", ",", WHITESPACE)}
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
    ranked = sorted(rivals.values(), key=lambda sample: -sample.fitting) or [samples[","]]
    first = ranked[0]
    if len(ranked) > 1 and first.fitting == ranked[1].fitting and first.delimiter != "\t":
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


def _split(text: str, delimiter: str, quote: str) -> Sample:
    end = 0
    for count in range(_SAMPLE_ROWS):
        if end > _SAMPLE_CHARACTERS and count > 30:
            break
        found = re.compile(r"\S.*\n").search(text, end)
        end = found.end() if found else len(text)
    found_rows = list(split_rows(even_spacing(text[:end], delimiter, quote), delimiter, quote))
    lines, rows = [line for line, _ in found_rows], [row for _, row in found_rows]
    # Titles are narrow and come first, so in a short file they must not outvote the rows.
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    if 3 * count < len(rows):
        width = 1
    while width > 1 and not any(any(row[width - 1 : width]) for row in rows):
        width -= 1  # a delimiter ends every line
    return Sample(delimiter, lines, rows, width, sum(fits(row, width) for row in rows))


def _end_values(sample: Sample, mark: str) -> bool:
    """Whether `mark` comes before every delimiter, which is then only padding."""
    return all(value.endswith(mark) for row in sample.rows for value in row[:-1])


def _commas_are_in_numbers(sample: Sample) -> bool:
    later_rows = islice(sample.rows, len(sample.rows) // 2, None)
    return all(is_number(value) for row in later_rows for value in row if "," in value)
