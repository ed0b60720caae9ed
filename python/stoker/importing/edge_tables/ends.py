"""Doubts that two columns, taken by their position, are the ends of the edges.

Each rule looks at the header or at the first rows, and gives a reason or None.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from stoker.importing.missing import is_marker
from stoker.importing.names import counts_rows, integers_of, names_row_index, words_of
from stoker.importing.readers import Table
from stoker.importing.readers.dialect import is_number

_SOURCES = frozenset(words_of("source src from origin orig start sender head subject subj"))
_TARGETS = frozenset(
    words_of("target tgt trg dst dest destination to end receiver recipient tail object obj")
)
_OF_TRIPLES = frozenset(words_of("head subject subj"))
# What tells twins apart, as in id_1 and id_2. With the third as well they are only a series.
_TWINS = (*map(tuple, ("012", "123", "abc", "uvw", "ijk", "xyz")), ("left", "right", "middle"))
SIDES = _SOURCES | _TARGETS | {word for twins in _TWINS for word in twins}

_RELATION = re.compile(r"(r|rel|relation|relationship|predicate|e(dge )?type)( (id|type|name))?")
_MEASURES = frozenset(
    words_of(
        "weight weights rating score value count amount cost distance length duration sign label "
        "probability capacity time timestamp ts date datetime year"
    )
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{4}.*")
_SHORTENED_ID = re.compile(r"[eE]\+[1-9]\d$")  # as spreadsheets write long integers
_UNIX_SECONDS = range(8 * 10**8, 22 * 10**8)  # 1995 to 2039
_MANY_ROWS = 8  # fewer may rise, or be sorted, by chance
_UNLIKELY_REPEATS = 5  # where so many are expected, there is none in under 1% of tables
_FAR_MORE = 4  # times as many values, or as large


class Doubt(NamedTuple):
    reason: str
    relation: int | None = None  # the column that may hold the edges' types


@dataclass(frozen=True)
class _Column:
    table: Table
    position: int

    def __str__(self) -> str:
        return self.table.title(self.position)

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.table.names[self.position])

    @cached_property
    def values(self) -> list[str]:
        cells = (row[self.position] for row in self.table.sample)
        return [cell for cell in cells if cell and not is_marker(cell)]

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.values)

    @cached_property
    def integers(self) -> list[int]:
        return integers_of(self.values) or []

    @property
    def named_as_id(self) -> bool:
        return "id" in self.words

    @property
    def is_key(self) -> bool:
        return len(self.distinct) == len(self.values)

    @property
    def is_sorted(self) -> bool:
        return self.integers == sorted(self.integers)

    @cached_property
    def holds_amounts(self) -> bool:
        """Whether its values are fractions, dates or lists."""
        if self.named_as_id or self.integers or all(map(str.isdecimal, self.values)):
            return False
        if any(_SHORTENED_ID.search(value) for value in self.values):
            return False  # the reader has a better message
        return all(is_number(v) or _DATE.fullmatch(v) or v == "[...]" for v in self.values)

    @cached_property
    def is_measure(self) -> bool:
        """Whether its name or its values suggest amounts or times, as against ids."""
        if self.named_as_id:
            return False
        times = bool(self.integers) and any(
            all(number // unit in _UNIX_SECONDS for number in self.integers)
            for unit in (1, 10**3, 10**6, 10**9)
        )
        return times or self.holds_amounts or not _MEASURES.isdisjoint(self.words)

    @property
    def is_flag(self) -> bool:
        """Whether it holds only signs or bits, which rival no column of ids."""
        return len(self.integers) > 2 and set(self.integers) <= {-1, 0, 1}


@dataclass(frozen=True)
class _Reading:
    source: _Column
    target: _Column
    unused: list[_Column]
    two_types: bool

    @cached_property
    def ends(self) -> list[_Column]:
        return sorted((self.source, self.target), key=lambda column: column.position)

    @cached_property
    def rivals(self) -> list[_Column]:
        """The unused columns that could hold ids."""
        return [c for c in self.unused if c.values and not (c.is_measure or c.is_flag)]


def named_as_ends(table: Table, source: int, target: int) -> bool:
    """Whether the header makes a pair of these two, like src and dst, or id_1 and id_2."""
    columns = [_Column(table, position) for position in range(len(table.names))]
    pair = columns[source], columns[target]
    return _directed(*pair) or _twins(*pair, columns)


def doubt_ends(
    table: Table, source: int, target: int, unused: Sequence[int], *, two_types: bool
) -> Doubt | None:
    """Say why the table may not be edges from `source` to `target`, if there is a reason."""
    columns = [_Column(table, position) for position in (source, target, *unused)]
    reading = _Reading(columns[0], columns[1], columns[2:], two_types)
    if _directed(reading.target, reading.source):
        return Doubt(f"the edges would go from {reading.source} to {reading.target}")
    directed = _directed(reading.source, reading.target)
    if directed and _OF_TRIPLES.isdisjoint(reading.source.words):
        return None
    if directed or _twins(reading.source, reading.target, columns):
        return _named_relation(reading)
    if not unused:
        return _measure(reading)
    return next(filter(None, (rule(reading) for rule in _RULES)), None)


def _named_relation(reading: _Reading) -> Doubt | None:
    for column in (*reading.ends, *reading.unused):
        # A last column named r is as often a rating or a correlation.
        last_r = column.words == ["r"] and column in reading.unused
        if _RELATION.fullmatch(" ".join(column.words)) and not last_r:
            return Doubt(f"it looks like triples, with the relation in {column}", column.position)
    return None


def _named_row_index(reading: _Reading) -> Doubt | None:
    first, table = reading.ends[0], reading.source.table
    if len(table.index) > 1 and any(column.position in table.index for column in reading.unused):
        return Doubt(f"the ends may be its index, {table.listing(table.index)}")
    if any(table.names) and names_row_index(table.names[first.position]):
        return Doubt(f"{first} may be a row index")
    if first.named_as_id and set(first.words) <= {"id", "edge", "link"} and reading.rivals:
        return Doubt(f"{first} may number the edges")
    return None


def _named_pair(reading: _Reading) -> Doubt | None:
    columns = [*reading.ends, *reading.rivals]
    sided = [column for column in columns if (_SOURCES | _TARGETS).intersection(column.words)]
    pairs = [(a, b) for a in sided for b in sided if _directed(a, b)]
    pairs += [(reading.ends[1], c) for c in reading.rivals if _twins(reading.ends[1], c, columns)]
    ids = [c for c in columns if c.named_as_id or {"node", "vertex"}.intersection(c.words)]
    if pairs:
        return Doubt("{} and {} are named like ends".format(*pairs[0]))
    if len(ids) > 1 and ids != reading.ends:
        listing = reading.source.table.listing([column.position for column in ids])
        return Doubt(f"the ends could be any two of {listing}")
    return None


def _measure(reading: _Reading) -> Doubt | None:
    # Where both ends look like amounts they may be ids all the same, as arXiv's 1609.02907 is.
    measures = [column for column in reading.ends if column.is_measure]
    lone = len(measures) == 1 and measures[0].holds_amounts
    if lone or (measures and len(reading.rivals) >= len(measures)):
        return Doubt(f"{measures[0]} seems to hold amounts or times, not ids")
    return None


def _row_counter(reading: _Reading) -> Doubt | None:
    first, second = reading.ends
    if not reading.rivals or not _numbers_rows(first, second):
        return None
    # In a path or a ring, both ends visit each node once.
    rival = max(_shared(second.distinct, column.distinct) for column in reading.rivals)
    own = _shared(first.distinct, second.distinct)
    if second.is_key and own > 0 and own >= rival:
        return None
    return Doubt(f"{first} may number the rows")


def _odd_one_out(reading: _Reading) -> Doubt | None:
    """Ends are of one kind, so a third column must not be more like either than its partner is."""
    first, second = reading.ends
    # There may be any number of items per user, but a relation would have the smaller numbers.
    if reading.two_types and first.integers and second.integers and _size(second) > _size(first):
        return None
    others = [
        (end, rival, odd)
        for end, odd in ((first, second), (second, first))
        for rival in reading.rivals
        if _outdoes(rival, odd, end)
    ]
    if not others:
        return None
    end, rival, odd = max(others, key=lambda other: _shared(other[0].distinct, other[1].distinct))
    relation = None if odd is first and odd.is_key else odd.position
    return Doubt(f"the ends could as well be {end} and {rival}", relation)


_RULES: tuple[Callable[[_Reading], Doubt | None], ...] = (
    _named_relation,
    _named_row_index,
    _named_pair,
    _measure,
    _row_counter,
    _odd_one_out,
)


def _numbers_rows(first: _Column, second: _Column) -> bool:
    """Whether the column counts the rows, even if they have since been filtered or shuffled."""
    count = len(first.integers)
    if count == 1:  # a lone edge from node 0 would be to node 1
        return first.integers == [0] and second.integers != [1]
    if count < _MANY_ROWS:
        return counts_rows(first.values)
    # One hub's neighbours are all different too, but those of several nodes would repeat.
    repeats_due = count**2 / (2 * _size(first)) if len(second.distinct) >= _MANY_ROWS else 0
    rises = all(a < b for a, b in pairwise(first.integers))
    return rises or (first.is_key and repeats_due >= _UNLIKELY_REPEATS)


def _outdoes(rival: _Column, partner: _Column, end: _Column) -> bool:
    """Whether `rival` suits `end` as well as `partner` does."""
    if bool(rival.integers) != bool(end.integers):
        return False
    if end.integers and partner.integers:
        # The first rows of a sorted column say nothing of how large it gets.
        smaller = min(end, partner, key=_size)
        apart = _size_ratio(end, partner) > _FAR_MORE * _size_ratio(end, rival)
        varied = min(len(end.distinct), len(rival.distinct)) > 2
        partial = smaller.is_sorted and len(smaller.distinct) > 1
        return apart and varied and not partial and _size_ratio(end, rival) <= _FAR_MORE
    if bool(partner.integers) != bool(end.integers) and end.distinct & partner.distinct:
        return False  # a few of the ids are text
    if end.integers:
        return partner.position > end.position or _size_ratio(end, rival) <= _FAR_MORE
    if partner.integers:
        return True
    for view in (lambda column: column.distinct, _shapes):
        own, other = (_shared(view(end), view(column)) for column in (partner, rival))
        if own != other:
            return other > own
    return min(len(end.distinct), len(partner.distinct)) < _FAR_MORE * len(rival.distinct)


def _directed(source: _Column, target: _Column) -> bool:
    """Whether the names differ only as source and target do, like src_ip and dst_ip."""
    left, right = set(source.words), set(target.words)
    only_left, only_right = left - right, right - left
    return bool(only_left and only_right) and only_left <= _SOURCES and only_right <= _TARGETS


def _twins(first: _Column, second: _Column, columns: Sequence[_Column]) -> bool:
    stem = first.words[:-1]
    marks = [column.words[-1] for column in columns if column.words and column.words[:-1] == stem]
    return any(
        (first.words, second.words) == ([*stem, a], [*stem, b]) and third not in marks
        for a, b, third in _TWINS
    )


def _shared(left: set[str], right: set[str]) -> float:
    return len(left & right) / max(1, len(left | right))


def _shapes(column: _Column) -> set[str]:
    return {re.sub(r"\d+", "0", value) for value in column.distinct}


def _size(column: _Column) -> int:
    return max(1, *map(abs, column.integers))


def _size_ratio(left: _Column, right: _Column) -> float:
    return max(_size(left), _size(right)) / min(_size(left), _size(right))
