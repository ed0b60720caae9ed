"""Checks that the numbers in an array are what their use requires."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.faults import Faults
from stoker.runtime.errors import InputError

_LARGEST = np.finfo(np.float32).max


def finite_chunks(
    rows: Rows,
    noun: str,
    dtype: type[np.floating[Any]] = np.float32,
    gaps: Sequence[float] | None = None,
    remedy: str = "",
) -> Iterator[NDArray[Any]]:
    """Yield the rows as `dtype`. Values that are not finite in float32 are raised at the end.

    With `gaps`, NaN passes, and those values become NaN.
    """
    _require_numbers(rows, noun)
    faults, start = Faults(rows.name), 0
    for chunk in rows.chunks():
        with np.errstate(over="ignore", invalid="ignore"):
            values = chunk.astype(dtype, copy=False)
            if gaps:
                values = np.where(np.isin(values, np.array(gaps, dtype)), np.nan, values)
        if not -_LARGEST <= values.min(initial=0) <= values.max(initial=0) <= _LARGEST:
            bad = ~(np.abs(values) <= _LARGEST) if gaps is None else np.abs(values) > _LARGEST
            _report(
                faults, f"{noun} that are not finite float32 numbers", bad, chunk, start, remedy
            )
            values = np.where(bad, 0, values)
        start += len(chunk)
        yield values
    faults.check()


def integer_chunks(rows: Rows, noun: str) -> Iterator[NDArray[np.int64]]:
    """Yield the rows as int64. Values that are not exact there are raised at the end."""
    _require_numbers(rows, noun)
    faults, start = Faults(rows.name), 0
    for chunk in rows.chunks():
        values = chunk
        if chunk.dtype.kind == "f" or not np.can_cast(chunk.dtype, np.int64):
            bad = ~is_exact_integer(chunk)
            _report(faults, f"{noun} that are not exact 64-bit integers", bad, chunk, start)
            values = np.where(bad, 0, chunk)
        start += len(chunk)
        yield values.astype(np.int64, copy=False)
    faults.check()


def is_exact_integer(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a value fits int64, and cannot be a neighbouring integer rounded."""
    if values.dtype.kind != "f":
        return np.asarray(
            values.astype(np.int64) >= 0 if values.dtype.kind == "u" else values == values
        )
    limit = 2.0 ** min(62, np.finfo(values.dtype).nmant + 1)
    with np.errstate(invalid="ignore"):
        return np.asarray((np.abs(values) < limit) & (values == np.trunc(values)))


def _require_numbers(rows: Rows, noun: str) -> None:
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{rows.name} holds text, but {noun} in an array must be numbers")


def _report(
    faults: Faults,
    problem: str,
    bad: NDArray[np.bool_],
    chunk: NDArray[Any],
    start: int,
    remedy: str = "",
) -> None:
    def example() -> str:
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        return f"{chunk[row, column]} at [{start + row}, {column}]{remedy}"

    faults.add(problem, int(np.count_nonzero(bad)), example)
