"""Turns the raw columns of nodes or edges that a store lacks into rows like the store's."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.times import SECOND, parse_times
from stoker.importing.faults import quoted
from stoker.importing.readers.spelling import FALSE, TRUE, Spelling
from stoker.runtime.errors import InputError
from stoker.store.columns import Field, Kind
from stoker.store.timeline import NO_TIME

UNSEEN = -1
"""The code of a category that the store does not have."""


def rows_of(fields: Sequence[Field], columns: Any) -> NDArray[np.float64]:
    """`columns` gives a sequence by name, as a dict, a DataFrame and an Arrow table do."""
    parts = [_READERS[Kind(field.kind)](field, _values(field, columns)) for field in fields]
    for field, part in zip(fields, parts, strict=True):
        if len(part) != len(parts[0]):
            raise InputError(
                f"column {quoted(field.name)} has {len(part):,} values, but "
                f"{quoted(fields[0].name)} has {len(parts[0]):,}"
            )
    return np.column_stack(parts).astype(np.float64, copy=False)


def _values(field: Field, columns: Any) -> list[Any]:
    try:
        values = columns[field.name]
    except (KeyError, IndexError, ValueError):
        raise InputError(f"the column {quoted(field.name)} is needed, but was not given") from None
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"column {quoted(field.name)} must be a list, with a value for each row")
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    elif hasattr(values, "numpy"):  # a tensor
        values = values.tolist()
    return [None if field.missing and _text(v) in field.missing else v for v in values]


def _text(value: Any) -> str:
    """As a table's cell is read. Gaps of NumPy and pandas have no other type in common."""
    is_gap = value is None or (not isinstance(value, str) and str(value) in ("nan", "NaT", "<NA>"))
    return "" if is_gap else unicodedata.normalize("NFC", str(value).strip())


def _numbers(field: Field, values: list[Any]) -> NDArray[np.float64]:
    rows = np.empty((len(values), field.width))
    for index, value in enumerate(values):
        try:
            is_gap = np.ndim(value) == 0 and Spelling().is_gap(_text(value))
            rows[index] = np.nan if is_gap else np.asarray(value, float).reshape(field.width)
        except (TypeError, ValueError):
            rows[index] = np.inf
        if (np.abs(rows[index]) > np.finfo(np.float32).max).any():
            wanted = "a finite number" if field.width == 1 else f"{field.width:,} finite numbers"
            raise _bad(field, value, wanted)
    rows[np.isin(rows, Spelling(tuple(field.missing or ())).numbers)] = np.nan
    return rows


def _booleans(field: Field, values: list[Any]) -> NDArray[np.float64]:
    def read(text: str) -> float:
        if Spelling().is_gap(text):
            return np.nan
        if not re.fullmatch(rf"{TRUE}|{FALSE}|[01](\.0*)?", text):
            raise _bad(field, text, "true or false")
        return re.fullmatch(rf"{TRUE}|1(\.0*)?", text) is not None

    return np.array([read(_text(value)) for value in values], np.float64)


def _categories(field: Field, values: list[Any]) -> NDArray[np.float64]:
    codes = {"": np.nan} | {text: code for code, text in enumerate(field.categories or ())}

    def read(value: Any) -> float:
        text = re.sub(r"^(-?[0-9]+)\.0$", r"\1", _text(value))
        if text not in codes and isinstance(value, bool | np.bool_):
            text = text.lower()  # as Parquet's are spelled
        return codes.get(text, UNSEEN)

    return np.array([*map(read, values)], np.float64)


def _dates(field: Field, values: list[Any]) -> NDArray[np.float64]:
    times = parse_times(values, f"a value of column {quoted(field.name)}", field.time_format)
    return np.where(times == NO_TIME, np.nan, times / SECOND)


def _bad(field: Field, value: Any, wanted: str) -> InputError:
    return InputError(f"column {quoted(field.name)} holds {quoted(value)}, but needs {wanted}")


_READERS = {
    Kind.NUMBER: _numbers,
    Kind.BOOLEAN: _booleans,
    Kind.CATEGORY: _categories,
    Kind.DATE: _dates,
}
