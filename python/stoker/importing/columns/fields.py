"""Reads columns of any kinds into one matrix of floats, and describes them as a store's fields."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.times import SECOND, TimeColumn
from stoker.importing.readers import Block, Table
from stoker.importing.readers.spelling import FALSE, TRUE, Spelling
from stoker.runtime.errors import InputError
from stoker.store.columns import Field, Kind

MAX_CATEGORIES = 100_000
_GAP, _BAD = "'nan'::DOUBLE", "'inf'::DOUBLE"


class FieldReader:
    """Some of a table's columns, in the order of `kinds`."""

    def __init__(self, table: Table, kinds: Mapping[int, Kind], spelling: Spelling) -> None:
        self._table, self._kinds, self._spelling = table, dict(kinds), spelling
        self._categories = self._find_categories()
        numeric = [column for column, kind in kinds.items() if kind is Kind.NUMBER]
        self._numeric, self._numbers = numeric, table.vectors(numeric)
        widths = Counter(self._numbers.columns)
        self.sources = [
            column
            for column, kind in kinds.items()
            for _ in range(widths[column] if kind is Kind.NUMBER else 1)
        ]
        """Where each column of the matrix comes from; a list gives several."""
        self._is_number = np.array([kinds[column] is Kind.NUMBER for column in self.sources])
        self._others = [self._sql(c, kind) for c, kind in kinds.items() if kind is not Kind.NUMBER]
        self.restart()

    def restart(self) -> None:
        """Forget the rows that have been checked, before reading them again."""
        self.gaps = np.zeros(len(self.sources), np.int64)

    def read(self, block: Block) -> NDArray[Any]:
        """NaN for a gap, and infinity for a value that is not of its kind. Any thread may call."""
        if not self._others:
            return self._read_numbers(block)
        rows = np.empty((0, 0))
        for index, values in zip(
            np.flatnonzero(~self._is_number), block.fetch(self._others), strict=True
        ):
            rows = rows if rows.size else np.empty((len(values), len(self.sources)))
            rows[:, index] = values
        if self._numeric:
            rows[:, self._is_number] = self._read_numbers(block)
        return rows

    def checked(
        self, block: Block, rows: NDArray[Any], kept: NDArray[np.bool_] | None, noun: str
    ) -> NDArray[Any]:
        """Count the gaps and record the faults of the rows that are kept, with 0 for the others."""
        if kept is not None and not kept.all():
            rows = np.where(kept[:, None], rows, 0)
        with np.errstate(over="ignore"):
            odd = ~np.isfinite(rows.astype(np.float32, copy=False))
        if not odd.any():
            return rows
        gaps = np.isnan(rows)
        self.gaps += gaps.sum(axis=0)
        for kind, (nouns, otherwise) in _FAULTS.items():
            remedy = f"if it is a gap, list it in --missing{otherwise}"
            if kind is Kind.NUMBER and noun in _CATEGORY_FLAGS:
                remedy += f", and if a category, its column in {_CATEGORY_FLAGS[noun]}"
            of_kind = np.array([self._kinds[column] is kind for column in self.sources])
            problem = f"{noun} that are not {nouns}"
            self._table.report(problem, block, odd & ~gaps & of_kind, self.sources, remedy)
        return np.where(odd & ~gaps, 0, rows)

    def fields(self) -> list[Field]:
        """Once all rows are checked."""
        table, spelling, fields = self._table, self._spelling, list[Field]()
        missing = list(spelling.missing or ()) or None
        for column, group in groupby(zip(self.sources, self.gaps, strict=True), lambda p: p[0]):
            gaps = [count for _, count in group]
            name, kind = table.names[column] or str(column), self._kinds[column]
            form = spelling.time_format if kind is Kind.DATE else None
            categories = self._categories.get(column)
            fields.append(Field(name, kind, len(gaps), categories, any(gaps), missing, form))
        return fields

    def announce(self, among: Sequence[int] | None = None) -> None:
        """Say which columns are more than plain numbers."""
        table, among = self._table, [*self._kinds] if among is None else among
        parts = [
            f"{noun}: {table.listing(columns)}"
            for kind, noun in _NOUNS.items()
            if (columns := [column for column in among if self._kinds[column] is kind])
        ]
        if (gapped := (self.gaps > 0) & np.isin(self.sources, among)).any():
            columns = list(dict.fromkeys(np.array(self.sources)[gapped].tolist()))
            parts.append(f"gaps ({self.gaps[gapped].sum():,}): {table.listing(columns)}")
        if parts:
            table.job.note(f"{table.path}: {'; '.join(parts)}.")

    def _read_numbers(self, block: Block) -> NDArray[Any]:
        rows, spelling = self._numbers.read(block), self._spelling

        def unread(value: str) -> str:
            return f"if({spelling.gap(f'trim({value}::VARCHAR)')}, {_GAP}, {_BAD})"

        if (odd := np.isnan(rows)).any():
            rows = np.where(odd, block.matrix(self._numeric, unread), rows)
        if spelling.numbers:
            with np.errstate(over="ignore"):
                rows = np.where(np.isin(rows, np.array(spelling.numbers, rows.dtype)), np.nan, rows)
        return rows

    def _sql(self, column: int, kind: Kind) -> str:
        table, spelling = self._table, self._spelling
        if kind is Kind.DATE:
            time = TimeColumn(table, column, spelling)
            return f"coalesce({time.sql} / {SECOND}, if({time.gap}, {_GAP}, {_BAD}))"
        if kind is Kind.BOOLEAN:
            text = table.cell(column)
            return (
                f"CASE WHEN {spelling.gap(text)} THEN {_GAP} "
                f"WHEN regexp_full_match({text}, '{TRUE}|1(\\.0*)?') THEN 1 "
                f"WHEN regexp_full_match({text}, '{FALSE}|0(\\.0*)?') THEN 0 ELSE {_BAD} END"
            )
        if not (categories := self._categories[column]):
            return _GAP
        name = f"categories_{uuid4().hex}"
        with table.job.db.cursor() as cursor:
            cursor.execute(f"CREATE TYPE {name} AS ENUM (SELECT unnest($1))", [categories])
        return f"coalesce(enum_code(TRY_CAST({self._category(column)} AS {name})), {_GAP})"

    def _category(self, column: int) -> str:
        """pandas writes the integer 7 as 7.0 once its column has a gap."""
        return f"regexp_replace({self._table.text(column)}, '^(-?[0-9]+)\\.0$', '\\1')"

    def _find_categories(self) -> dict[int, list[str]]:
        table = self._table
        found = {c: set[str]() for c, kind in self._kinds.items() if kind is Kind.CATEGORY}
        if not found:
            return {}

        def distinct(block: Block) -> list[NDArray[Any]]:
            texts = (f"coalesce({self._category(c)}, '')" for c in found)
            return [block.run(f"SELECT DISTINCT {text} AS text")[0] for text in texts]

        for _, parts in table.scan(distinct, [*found]):
            for (column, texts), part in zip(found.items(), parts, strict=True):
                texts.update(part)
                texts.difference_update(("", *(self._spelling.missing or ())))
                if len(texts) > MAX_CATEGORIES:
                    raise InputError(
                        f"{table.path}, {table.title(column)} has over {MAX_CATEGORIES:,} distinct "
                        "values, the limit for categories; leave it out, or group its rare values"
                    )
        return {column: sorted(texts) for column, texts in found.items()}


_NOUNS = {Kind.CATEGORY: "categories", Kind.DATE: "dates", Kind.BOOLEAN: "booleans"}
_FAULTS = {
    Kind.NUMBER: ("finite float32 numbers", ""),
    Kind.BOOLEAN: ("true or false", ""),
    Kind.DATE: ("dates", ", or else give --time-format"),
}
_CATEGORY_FLAGS = {"features": "--categorical", "edge features": "--edge-categorical"}
