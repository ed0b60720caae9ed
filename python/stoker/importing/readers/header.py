"""Tells a text table's titles and header from its data, or asks."""

import re
from collections.abc import Collection
from enum import Enum, auto
from itertools import takewhile
from pathlib import Path

from stoker.importing.faults import quoted
from stoker.importing.readers.dialect import Sample, fits, holds_numbers, is_missing, is_number
from stoker.runtime.errors import InputError

_MOST_TITLES = 30
_USUAL_NAME = re.compile(
    r"(source|src|target|tgt|dst|dest|destination|from|to|start|end|head|tail|node|vertex)"
    r"[ _]?(node)?[ _]?(id)?[ _]?[12ab]?|id[ _]?[12ab]?|\w+_id|name|label|class|split|weight"
    r"|subject|predicate|object|relation|rel|type|user|item|follower|followee|citing|cited"
    r"|sender|receiver|recipient|unnamed: \d+"
)
_CAMEL_CASE_ID = re.compile(r"[A-Za-z]*[a-z]I[dD]")


class Kind(Enum):
    DATA = auto()
    TITLE = auto()  # does not fill the table's columns
    NAMES = auto()  # has the usual column names, or those that the user asked for
    WORDS = auto()  # has words above columns of numbers
    UNCLEAR = auto()


def find_start(
    path: Path, sample: Sample, header: bool | None, asked: Collection[str]
) -> tuple[int, bool]:
    """Return the index of the first row that is not a title, and whether it is a header."""
    judge = _Judge(sample, asked)
    rows = sample.rows[:_MOST_TITLES]
    kinds = list(takewhile(lambda kind: kind is not Kind.DATA, map(judge.kind_of, rows)))
    if header is not False and Kind.NAMES in kinds:
        named = [index for index, kind in enumerate(kinds) if kind is Kind.NAMES]
        return max(named, key=lambda index: (judge.count_names(rows[index]), index)), True
    clear = list(takewhile(lambda kind: kind is not Kind.UNCLEAR, kinds))
    if header is not False and Kind.WORDS in clear:
        return max(index for index, kind in enumerate(clear) if kind is Kind.WORDS), True

    start = next((i for i, kind in enumerate(kinds) if kind is not Kind.TITLE), len(kinds))
    if header is None and Kind.UNCLEAR in kinds:
        row = quoted(sample.delimiter.join(rows[kinds.index(Kind.UNCLEAR)]))
        raise InputError(
            f"{path}: {row} could be a header or data; say which with --header or --no-header, "
            "or pass over a title with --skip"
            + (". If it is more than one column, give --delimiter" if sample.width == 1 else "")
        )
    # With no header below it, a line that does not fit may be a broken row or a broken header.
    doubtful = not judge.ids_are_numbers or any(judge.count_names(row) > 1 for row in rows[:start])
    if start == len(rows) or (doubtful and not header):
        start = 0
    return start, bool(header)


class _Judge:
    """Compares a row with the rows below it."""

    def __init__(self, sample: Sample, asked: Collection[str]) -> None:
        self._width = sample.width
        self._asked = {name.strip().casefold() for name in asked if not is_number(name)}
        self._rows = [row for row in sample.rows if fits(row, sample.width)]
        self._later = self._rows[len(self._rows) // 2 :]
        filled = [c for c in range(sample.width) if any(row[c] for row in self._later)]
        self._ids = filled[:2]
        self._numeric = [c for c in filled if holds_numbers(row[c] for row in self._later)]
        self.ids_are_numbers = bool(filled) and filled[0] in self._numeric

    def count_names(self, row: list[str]) -> int:
        return sum(map(self._is_name, row))

    def kind_of(self, row: list[str]) -> Kind:
        values = [value for value in row if value]
        if not values:
            return Kind.DATA
        if not fits(row, self._width) or len(values) < len(self._ids):
            broken_row = self._recurs(row) or all(map(is_number, values))
            return Kind.DATA if broken_row or self._like_an_id(values[0]) else Kind.TITLE
        words = [row[c] for c in self._numeric if not (is_number(row[c]) or is_missing(row[c]))]
        numbers = [row[c] for c in self._numeric if is_number(row[c])]
        has_names = self._has_names(row, words)
        if self._recurs(row) and not (has_names and words):  # id,spam above 7,spam is a header
            return Kind.DATA
        if has_names:
            return Kind.NAMES
        if row[1:] == [str(n) for n in range(self._width - 1)] != [] and (words or not row[0]):
            return Kind.WORDS  # pandas numbers columns that have no names
        if self._numeric and (words or numbers):
            return Kind.UNCLEAR if words and numbers else Kind.WORDS if words else Kind.DATA
        if is_number(values[0]) or self._like_an_id(values[0]):
            return Kind.DATA
        if not _has_digit("".join(values)) and all(
            _has_digit(other[self._ids[0]]) for other in self._later
        ):
            return Kind.WORDS
        return Kind.UNCLEAR

    def _is_name(self, value: str) -> bool:
        name = value.casefold()
        is_usual = _USUAL_NAME.fullmatch(name) or _CAMEL_CASE_ID.fullmatch(value)
        return name in self._asked or bool(is_usual)

    def _has_names(self, row: list[str], words: list[str]) -> bool:
        if self._like_an_id(row[0]):  # node1,node2 above node7,node9
            return False
        if self.count_names(row) >= min(2, self._width):
            return True
        return self.count_names(row) == 1 and (
            bool(words) or any(value.casefold() in {"id", *self._asked} for value in row)
        )

    def _recurs(self, row: list[str]) -> bool:
        """Whether a word in the row's first two columns is also a value there in another row."""
        words = {row[c] for c in self._ids if c < len(row) and row[c] and not is_number(row[c])}
        others = (other for other in self._rows if other != row and self.count_names(other) < 2)
        return any(other[c] in words for other in others for c in self._ids)

    def _like_an_id(self, value: str) -> bool:
        """Whether the value has digits, and differs from ids below only in them."""
        if not _has_digit(value) or is_number(value) or not self._ids:
            return False
        ids = {other[self._ids[0]] for other in self._later} - {value}
        return _without_digits(value) in set(map(_without_digits, ids))


def _has_digit(value: str) -> bool:
    return any(map(str.isdigit, value))


def _without_digits(value: str) -> str:
    return re.sub(r"\d+", "0", value)
