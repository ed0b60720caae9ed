"""Tells which columns hold numbers, booleans or dates. Only the user can name categories."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.time_sql import DATE, by_pattern
from stoker.importing.faults import quoted
from stoker.importing.readers import Block, Table, TextTable
from stoker.importing.readers.dialect import holds_numbers
from stoker.importing.readers.spelling import FALSE, NUMBER, TRUE, Spelling
from stoker.store.columns import Kind

_PATTERNS = {Kind.NUMBER: NUMBER, Kind.BOOLEAN: f"{TRUE}|{FALSE}", Kind.DATE: DATE}
_MOST_HINTED = 8
_CODE = r"0[0-9]+|[0-9]{1,3}(\.[0-9]{1,3}){3}"  # postal codes, account numbers, IP addresses
# Numbers too, which reading the column then takes or reports.
_INFINITE = r"[+-]?(?i:inf|infinity)"
_WITH_MARKS = r"[+-]?([0-9]*,[0-9]+([eE][+-]?[0-9]+)?|[0-9]{1,3}([.,][0-9]{3})+([.,][0-9]*)?)"


def plain_kinds(
    table: Table,
    columns: Sequence[int],
    spelling: Spelling,
    *,
    by_content: bool = False,
) -> dict[int, Kind]:
    """The kinds of those of `columns` that plainly have one.

    A column that is mostly numbers in a text file counts as such, so that its slips stop the
    import. With `by_content`, the text of every format is numbers if all of it is, and no codes.
    """
    kinds: dict[int, Kind] = {}
    trials: dict[Kind, list[int]] = {}
    for column in columns:
        declared = table.declared_kind(column)
        if declared in _PATTERNS:
            kinds[column] = declared
        elif declared is None and not by_content and _is_numeric(table, column, spelling):
            kinds[column] = Kind.NUMBER
        else:
            for kind in _possible(table, column, spelling, by_content):
                if kind is not Kind.NUMBER or declared is None or by_content:
                    trials.setdefault(kind, []).append(column)
    found = _try(table, {kind: trials[kind] for kind in _PATTERNS if kind in trials}, spelling)
    for (column, kind), trial in found.items():
        if trial.fitting and not trial.others:
            kinds.setdefault(column, kind)
    for (column, kind), trial in found.items():
        is_near = kind is Kind.NUMBER and column not in kinds and trial.fitting > trial.others
        if is_near and not re.fullmatch(_CODE, trial.other):
            table.job.note(
                f"{table.path}: {table.title(column)} is not used, as it holds "
                f"{quoted(trial.other)} among numbers; if that is a gap, list it in --missing."
            )
    return {column: kinds[column] for column in columns if column in kinds}


def named_kinds(
    table: Table, columns: Sequence[int], spelling: Spelling, categorical: Sequence[int] = ()
) -> dict[int, Kind]:
    """A kind for each column that the user named. Reading it then reports what does not fit."""
    kinds = plain_kinds(table, [c for c in columns if c not in categorical], spelling)
    kinds |= categories(categorical)

    def likeliest(column: int) -> Kind:
        values = first_values(table, column, spelling)
        return max(_PATTERNS, key=lambda kind: sum(_fits(kind, value) for value in values))

    return {column: kinds.get(column) or likeliest(column) for column in (*columns, *categorical)}


def categories(columns: Sequence[int]) -> dict[int, Kind]:
    return dict.fromkeys(columns, Kind.CATEGORY)


def likely_categories(table: Table, columns: Sequence[int]) -> list[int]:
    """Those whose first values mostly repeat, unlike names and free text."""
    values = {column: first_values(table, column, Spelling()) for column in columns}
    return [column for column, own in values.items() if 1 < len(set(own)) <= len(own) / 2]


def category_hint(table: Table, unused: Sequence[int], prefix: str = "") -> str:
    likely = [column for column in likely_categories(table, unused) if not table.is_numeric(column)]
    names = ",".join(
        prefix + (table.names[column] or str(column)) for column in likely[:_MOST_HINTED]
    )
    return f" (--categorical {shlex.quote(names)} would add categories)" if likely else ""


def first_values(table: Table, column: int, spelling: Spelling) -> list[str]:
    return [row[column] for row in table.sample if not spelling.is_gap(row[column])]


def _is_numeric(table: Table, column: int, spelling: Spelling) -> bool:
    """1.3.2024 passes for a number with separators."""
    first = first_values(table, column, spelling)[:1]
    return table.is_numeric(column) and not any(_fits(Kind.DATE, value) for value in first)


def _possible(table: Table, column: int, spelling: Spelling, by_content: bool) -> Iterator[Kind]:
    values = first_values(table, column, spelling)
    for kind in _PATTERNS:
        has_pattern = kind is Kind.DATE and "%" in (spelling.time_format or "")
        is_mostly = kind is Kind.NUMBER and by_content and holds_numbers(values)
        if has_pattern or is_mostly or all(_fits(kind, value) for value in values):
            yield kind


def _fits(kind: Kind, value: str) -> bool:
    return re.fullmatch(_PATTERNS[kind], value) is not None


@dataclass
class _Trial:
    """How many of a column's cells have some kind, and how many others are not gaps."""

    fitting: int = 0
    others: int = 0
    other: str = ""  # the first


def _try(
    table: Table, trials: Mapping[Kind, list[int]], spelling: Spelling
) -> dict[tuple[int, Kind], _Trial]:
    """Read the table once, with one expression for all the columns of each kind."""
    found = {(column, kind): _Trial() for kind, columns in trials.items() for column in columns}

    def judge(block: Block) -> NDArray[Any]:
        verdicts = {kind: partial(_verdict, table, kind, spelling) for kind in trials}
        return np.hstack([block.matrix(trials[kind], verdicts[kind]) for kind in trials])

    for block, cells in table.scan(judge, sorted({c for c, _ in found})) if found else ():
        for ((column, _), trial), own in zip(found.items(), cells.T, strict=True):
            trial.fitting += int(np.count_nonzero(own > 0))
            trial.others += len(others := np.flatnonzero(own < 0))
            if len(others) and not trial.other:
                trial.other = block.cell(int(others[0]), column)[1].strip()
    return found


def _verdict(table: Table, kind: Kind, spelling: Spelling, value: str) -> str:
    """SQL that gives 1 for a value of this kind, 0 for a gap, and otherwise -1."""
    text, forms = f"trim({value}::VARCHAR)", [_PATTERNS[kind]]
    if kind is Kind.NUMBER:
        forms += [_INFINITE, _WITH_MARKS] if isinstance(table, TextTable) else [_INFINITE]
    fits = f"regexp_full_match({text}, '{'|'.join(forms)}')"
    if kind is Kind.NUMBER:
        fits += f" AND NOT regexp_full_match({text}, '{_CODE}')"
    if kind is Kind.DATE:
        fits += f" OR {by_pattern(text, spelling.time_format)} IS NOT NULL"
    return f"(CASE WHEN {spelling.gap(text)} THEN 0 WHEN {fits} THEN 1 ELSE -1 END)::TINYINT"
