"""Labels of any kind, and which kind some numbers plainly are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.job import Job
from stoker.runtime.errors import InputError
from stoker.store.columns import Column, Field, Kind, Role

_FEW = 20  # Whole numbers of no more values are classes, such as 10, 20 and 50.
_TOO_FEW_TO_REPEAT = 5
_DENSE = 0.9  # Class numbers count up, and skip few.
_MANY_FRACTIONS = 50  # Fewer may be half stars, or sections like 1.2.
_MANY_ROWS = 100


@dataclass(frozen=True)
class Labels:
    y: NDArray[Any]  # as `Kind` describes; a number that is not known is NaN
    names: list[str] | None = None
    kind: Kind = Kind.CLASS
    column: str = ""

    @property
    def labelled(self) -> NDArray[np.bool_]:
        if self.kind is Kind.NUMBER:
            return np.asarray(~np.isnan(self.y))
        return np.asarray((self.y >= 0).reshape(len(self.y), -1).any(axis=1))

    @property
    def dtype(self) -> str:
        return "int64" if self.kind is Kind.CLASS else self.y.dtype.name

    @property
    def schema(self) -> dict[str, Column]:
        """Classes need no entry."""
        if self.kind is Kind.CLASS:
            return {}
        several = self.kind is Kind.MULTI
        field = Field(self.column, Kind.BOOLEAN if several else Kind.NUMBER, self.y[0].size)
        return {"y": Column(Role.LABEL, self.kind, [field])}


def kind_of_numbers(name: str, distinct: NDArray[Any], count: int) -> Kind:
    """Judge by the sorted distinct values of `count` labels, or raise where it would be a guess."""
    values = distinct.astype(np.float64)
    repeats = count >= 2 * len(values)
    if (values != np.trunc(values)).any():
        if len(values) > _MANY_FRACTIONS or not repeats:
            return Kind.NUMBER
        raise ask_kind(name, distinct)
    if len(values) <= (_FEW if repeats else _TOO_FEW_TO_REPEAT):
        return Kind.CLASS
    inner = values[1:-1]  # Either end may be a mark for no label, like -100 or 255.
    if inner[0] in (0, 1, 2) and len(inner) >= _DENSE * (inner[-1] - inner[0] + 1):
        return Kind.CLASS
    if not repeats and count >= _MANY_ROWS:
        return Kind.NUMBER
    raise ask_kind(name, distinct)


def ask_kind(name: str, distinct: NDArray[Any]) -> InputError:
    return InputError(
        f"{name} has {len(distinct):,} different numbers, from {distinct[0]:.10g} to "
        f"{distinct[-1]:.10g}, which could be classes or amounts to predict; add --label-kind "
        "class or --label-kind number"
    )


def labels_of_numbers(job: Job, name: str, values: NDArray[Any], column: str = "") -> Labels:
    """`values` are finite, or NaN. They stay float64 unless float32 keeps every digit."""
    gaps = int(np.isnan(values).sum())
    if gaps == len(values):
        raise InputError(f"{name} has no labels; is it the right column?")
    job.note(
        f"{name}: the label is a number, from {np.nanmin(values):.10g} to {np.nanmax(values):.10g}"
        + (f"; nodes left unlabelled: {gaps:,}." if gaps else ".")
    )
    narrow = values.astype(np.float32)
    exact = np.array_equal(narrow, values, equal_nan=True)
    return Labels(narrow if exact else values.astype(np.float64), None, Kind.NUMBER, column)
