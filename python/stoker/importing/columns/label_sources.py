"""Reads labels from a table's columns or from an array, as the kind that they are."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.columns import classes, label_sets
from stoker.importing.columns.categories import MAX_CLASSES, Categories
from stoker.importing.columns.fields import FieldReader
from stoker.importing.columns.kinds import first_values, named_kinds
from stoker.importing.columns.labels import Labels, ask_kind, kind_of_numbers, labels_of_numbers
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import missing_flag
from stoker.importing.readers import Block, Table, TextTable
from stoker.importing.readers.dialect import is_number
from stoker.importing.readers.spelling import NUMBER, Spelling
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind


class LabelColumns:
    """Gathers the labels as a scan passes over the table."""

    def __init__(
        self,
        table: Table,
        columns: Sequence[int],
        kind: Kind | None,
        spelling: Spelling,
        like: "LabelColumns | None" = None,
    ) -> None:
        """`like` is that of an earlier table, which this one is to extend."""
        self.columns = list(columns)
        self._table, self._kind, self._spelling = table, kind, spelling
        several = len(columns) > 1
        titles = f"columns {table.listing(columns)}" if several else table.title(columns[0])
        self._name = f"{table.path}, {titles}"
        first = first_values(table, columns[0], spelling)
        self._reader = None
        if kind is None and not several and not like:
            _refuse_commas(table, self._name, first)
        if several:
            self._reader = FieldReader(table, named_kinds(table, columns, spelling), spelling)
        elif like._reader if like else kind is Kind.NUMBER or (not kind and _are_amounts(first)):
            self._reader = FieldReader(table, {columns[0]: Kind.NUMBER}, spelling)
        are_lists = kind is Kind.MULTI or label_sets.is_bracketed(first)
        self._texts = Categories(self._name, limited=not are_lists)
        self._parts: list[NDArray[Any]] = []

    def read(self, block: Block) -> NDArray[Any]:
        """Any thread may call this."""
        if self._reader:
            return self._reader.read(block)
        return block.fetch([f"coalesce({self._table.text(self.columns[0])}, '')"])[0]

    def add(self, block: Block, values: NDArray[Any], kept: NDArray[np.bool_]) -> None:
        if not self._reader:
            self._texts.extend(values[kept])
            return
        rows = self._reader.checked(block, values, kept, "labels")[kept]
        self._parts.append(label_sets.bits_of(self._name, rows) if rows.shape[1] > 1 else rows)

    def extend(self, other: "LabelColumns") -> None:
        """Append the labels of another table, so that both number their classes alike."""
        if self._reader and other._reader:
            self._parts += other._parts
        else:
            texts = other._texts.values
            places = other._texts.translate({text: place for place, text in enumerate(texts)})
            self._texts.extend(np.array(texts, object)[places])

    def finish(self) -> Labels:
        job, table, name, kind = self._table.job, self._table, self._name, self._kind
        names = [table.names[column] or str(column) for column in self.columns]
        if not self._reader:
            return _of_texts(job, self._texts, kind, self._spelling, names[0])
        rows = np.concatenate(self._parts)
        if rows.shape[1] > 1:
            named = len(names) == rows.shape[1] and any(table.names)
            return label_sets.labels_of_bits(job, name, rows, names if named else None, kind)
        known = rows[~np.isnan(rows)]
        if kind is None and kind_of_numbers(name, np.unique(known), len(known)) is Kind.CLASS:
            raise ask_kind(name, np.unique(known))
        return labels_of_numbers(job, name, rows.ravel(), names[0])


def labels_of_array(job: Job, rows: Rows, kind: Kind | None, spelling: Spelling) -> Labels:
    if rows.dtype.kind in "US":
        if rows.width != 1:
            raise InputError(f"{rows.name} has {rows.width:,} columns of text, but may have one")
        return _of_texts(job, Categories.of_array(rows), kind, spelling, "")
    if not rows.width or not rows.count:
        raise InputError(f"{rows.name} has no labels; is it the right array?")
    if rows.width > 1 or kind is Kind.MULTI:
        parts = [label_sets.bits_of(rows.name, _with_gaps(c, spelling)) for c in rows.chunks()]
        return label_sets.labels_of_bits(job, rows.name, np.concatenate(parts), rows.names, kind)
    if (kind or _kind_of_array(rows, spelling)) is Kind.CLASS:
        return classes.classes_of_array(job, rows, spelling.missing)
    values = np.concatenate([_with_gaps(chunk, spelling).ravel() for chunk in rows.chunks()])
    if len(bad := values[np.abs(values) > np.finfo(np.float32).max]):
        raise InputError(f"{rows.name} holds the label {bad[0]}, which is no finite float32 number")
    return labels_of_numbers(job, rows.name, values, "".join(rows.names or ()))


def _are_amounts(texts: Sequence[str]) -> bool:
    """Numbers with fractions or separators. Whole ones may be classes, so are read as text."""
    whole = re.compile(r"[+-]?[0-9]+(\.0*)?|[+-]?[0-9](\.[0-9]+)?[eE]\+?[0-9]+")
    return all(map(is_number, texts)) and not all(map(whole.fullmatch, texts))


def _refuse_commas(table: Table, name: str, texts: Sequence[str]) -> None:
    """Only between semicolons, or with `--decimal`, is 1,3 plainly a number."""
    plain = isinstance(table, TextTable) and (table.delimiter == ";" or table.options.decimal)
    if not plain and _are_amounts(texts) and (found := [text for text in texts if "," in text]):
        raise InputError(
            f"{name} has labels like {quoted(found[0])}, which could be a number or a list of "
            "labels; add --decimal . or --decimal , for numbers, or --label-kind multi"
        )


def _of_texts(
    job: Job, column: Categories, kind: Kind | None, spelling: Spelling, title: str
) -> Labels:
    counts = {text: n for text, n in column.counts().items() if not spelling.is_gap(text)}
    if kind is Kind.MULTI or (kind is None and label_sets.is_bracketed(counts)):
        return label_sets.labels_of_lists(job, column, kind, spelling)
    if kind is Kind.CLASS and label_sets.name_one_each(counts):
        return label_sets.labels_of_lists(job, column, kind, spelling)
    told = kind is not None
    plain = {text: text.replace("−", "-") for text in counts}
    numbers = {text: float(own) for text, own in plain.items() if re.fullmatch(NUMBER, own)}
    known = {text: number for text, number in numbers.items() if number not in spelling.numbers}
    if kind is None and 2 * len(known) > len(counts):
        distinct = np.unique([*known.values()])
        kind = kind_of_numbers(column.name, distinct, sum(counts[text] for text in known))
    if kind is not Kind.NUMBER:
        if not told:
            label_sets.refuse_lists(column.name, counts)
        return classes.classes_of_text(job, column, spelling.missing)
    if words := sorted(counts.keys() - numbers.keys()):
        raise InputError(
            f"{column.name} holds {quoted(words[0])} among numbers. If it means unlabelled, add "
            f"{missing_flag([*(spelling.missing or ()), *words[:5]])}; if all are classes, add "
            "--label-kind class"
        )
    places = column.translate({text: place for place, text in enumerate(known)})
    return labels_of_numbers(job, column.name, np.array([*known.values(), np.nan])[places], title)


def _kind_of_array(rows: Rows, spelling: Spelling) -> Kind:
    distinct, count = np.empty(0), 0
    for chunk in rows.chunks():
        values = _with_gaps(chunk, spelling)
        values = values[np.isfinite(values)]
        distinct, count = np.union1d(distinct, np.unique(values)), count + len(values)
        if len(distinct) > MAX_CLASSES:
            return Kind.NUMBER
    return kind_of_numbers(rows.name, distinct, count)


def _with_gaps(chunk: NDArray[Any], spelling: Spelling) -> NDArray[Any]:
    values = chunk.astype(np.float32 if np.can_cast(chunk.dtype, np.float32) else np.float64)
    with np.errstate(over="ignore"):
        values[np.isin(values, np.array(spelling.numbers, values.dtype))] = np.nan
    return values
