"""Turns labels of any kind into class numbers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.importing.arrays import Rows
from stoker.formats.importing.values import is_exact_integer
from stoker.formats.job import Job
from stoker.formats.tables.dialect import is_missing

MAX_CLASSES = 100_000
_NAN = -2  # apart from -1, until it is known whether that is a class


@dataclass(frozen=True)
class Labels:
    y: NDArray[np.int32]  # -1 is unlabelled
    names: list[str] | None = None


class Categories:
    """A column of text with few distinct values, held as one small code per row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._codes: dict[str, int] = {}
        self._chunks = [np.empty(0, np.int32)]

    @classmethod
    def of_array(cls, rows: Rows) -> "Categories":
        column = cls(rows.name)
        for chunk in rows.chunks():
            text = np.char.decode(chunk, "utf-8", "replace") if chunk.dtype.kind == "S" else chunk
            column.extend(np.char.strip(text).ravel().tolist())
        return column

    @property
    def values(self) -> list[str]:
        return list(self._codes)

    def extend(self, values: Iterable[str]) -> None:
        values = list(values)
        for value in dict.fromkeys(values):
            self._codes.setdefault(value, len(self._codes))
        if len(self._codes) > MAX_CLASSES:
            raise InputError(
                f"{self.name} has over {MAX_CLASSES:,} distinct values, the limit for classes; "
                "is it the right column?"
            )
        self._chunks.append(
            np.fromiter(map(self._codes.__getitem__, values), np.int32, len(values))
        )

    def translate(self, numbers: dict[str, int]) -> NDArray[np.int32]:
        """Return each row's entry in `numbers`, or -1."""
        table = np.array([numbers.get(value, -1) for value in self._codes], np.int32)
        return np.asarray(table[np.concatenate(self._chunks)])


def labels_of_text(job: Job, column: Categories) -> Labels:
    """Number the classes in sorted order: by value if all are numbers, otherwise as text."""
    names = sorted(value for value in column.values if value)
    numbers = {
        name: _number(name) for name in names if not is_missing(name) and name.lower() != "nan"
    }
    if numbers and not any(map(math.isnan, numbers.values())):
        if _marks_unlabelled(set(numbers.values())):
            numbers = {name: value for name, value in numbers.items() if value != -1}
        if markers := [quoted(name) for name in names if name not in numbers]:
            job.note(f"{column.name}: {' and '.join(markers)} is taken to mean unlabelled.")
        names = sorted(numbers, key=numbers.__getitem__)
    if not names:
        raise InputError(f"{column.name} has no labels; is it the right column?")
    return Labels(column.translate({name: index for index, name in enumerate(names)}), names)


def labels_of_array(job: Job, rows: Rows) -> Labels:
    """Keep class numbers as they are. NaN means unlabelled, as does -1 unless beside 1 alone."""
    if rows.width != 1:
        raise InputError(
            f"{rows.name} has {rows.width} columns, but labels are one class per node; "
            "for one-hot rows, save their argmax"
        )
    if rows.dtype.kind in "US":
        return labels_of_text(job, Categories.of_array(rows))
    y = np.concatenate([np.empty(0, np.int32), *(_classes(rows, c.ravel()) for c in rows.chunks())])
    if y.max(initial=0) == 1 and not (y == 0).any() and (y == -1).any():
        job.note(f"{rows.name}: -1 and 1 are taken as two classes.")
        y[y == -1] = 0
        return Labels(np.maximum(y, -1, out=y), ["-1", "1"])
    return Labels(np.maximum(y, -1, out=y))


def _classes(rows: Rows, values: NDArray[Any]) -> NDArray[np.int32]:
    exact, missing = is_exact_integer(values), np.isnan(values)
    classes = np.where(exact, values, 0).astype(np.int64)
    bad = ~(exact | missing) | (classes < -1) | (classes >= MAX_CLASSES)
    if bad.any():
        raise InputError(
            f"{rows.name} holds the label {values[bad.argmax()]}, but class numbers run from 0 to "
            f"{MAX_CLASSES - 1:,}, with -1 or NaN for none; save other labels as text"
        )
    classes[missing] = _NAN
    return classes.astype(np.int32)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _marks_unlabelled(values: set[float]) -> bool:
    """Whether -1 stands apart from the classes, unlike in -1/1 or in a scale from -2 to 2."""
    return min(values) == -1 and values != {-1, 1}
