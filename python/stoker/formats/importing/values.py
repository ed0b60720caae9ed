"""Checks that the numbers in an array are what their use requires."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import Faults
from stoker.formats.importing.arrays import Rows
from stoker.formats.job import Job
from stoker.formats.manifest import Array
from stoker.formats.writer import StoreWriter, feature_bytes


def finite_chunks(rows: Rows, noun: str) -> Iterator[NDArray[np.float32]]:
    """Yield the rows as float32. Values that are not finite there are raised at the end."""
    _require_numbers(rows, noun)
    faults, start = Faults(rows.name), 0
    for chunk in rows.chunks():
        with np.errstate(over="ignore"):
            values = chunk.astype(np.float32, copy=False)
        bad = ~np.isfinite(values)
        _report(faults, f"{noun} that are not finite float32 numbers", bad, chunk, start)
        start += len(chunk)
        yield np.where(bad, 0, values) if bad.any() else values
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
    return np.asarray((np.abs(values) < limit) & (values == np.trunc(values)))


def write_features(job: Job, store: StoreWriter, rows: Rows, dtype: str, name: str = "x") -> Array:
    if not rows.width:
        raise InputError(f"{rows.name} has no columns")
    store.require_space(rows.count * feature_bytes(rows.width, dtype))
    array = store.begin_features(name, rows.width, dtype)
    with job.progress(f"Writing {name}", rows.count) as advance:
        for chunk in finite_chunks(rows, "features"):
            array.append(chunk)
            advance(len(chunk))
    return array.finish()


def _require_numbers(rows: Rows, noun: str) -> None:
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{rows.name} holds text, but {noun} in an array must be numbers")


def _report(
    faults: Faults, problem: str, bad: NDArray[np.bool_], chunk: NDArray[Any], start: int
) -> None:
    def example() -> str:
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        return f"{chunk[row, column]} at [{start + row}, {column}]"

    faults.add(problem, int(np.count_nonzero(bad)), example)
