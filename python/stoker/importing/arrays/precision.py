"""Whether storing columns of numbers in fewer bits would lose what tells their rows apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.sample import RowSample
from stoker.store.rows import decode_rows, encode_rows

# Rounding errors, as shares of a column's standard deviation. float32 makes under 1e-7 of a
# value, so it blurs only a column that lies thousands of deviations from zero.
BLURRED = 1e-4
FLATTENED = 1 / 4

_HALVES_EXACT_BELOW = 2.0**23


class Watch:
    """Sees all rows of a matrix once."""

    def __init__(self, width: int) -> None:
        self.sample = RowSample(width)
        self._coarse = np.zeros(width, bool)

    def add(self, rows: NDArray[Any]) -> None:
        self._coarse |= loses_units(rows)
        self.sample.add(rows)

    def blurred(self) -> list[int]:
        """The columns that need float64."""
        errors = rounding_errors(self.sample.rows, "float32") if len(self.sample.places) else 0
        return np.flatnonzero(self._coarse | (errors > BLURRED)).tolist()


def loses_units(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """For each column, whether float32 moves a value by half a unit, as it does to Unix times."""
    if rows.itemsize <= 4 or max(rows.max(initial=0), -rows.min(initial=0)) < _HALVES_EXACT_BELOW:
        return np.zeros(rows.shape[1], bool)
    return np.asarray((np.abs(rows - rows.astype(np.float32)) >= 0.5).any(axis=0))


def rounding_errors(rows: NDArray[Any], dtype: str) -> NDArray[np.float64]:
    """For each column, the typical error of storing it as `dtype`, over its standard deviation."""
    errors = np.zeros(rows.shape[1])
    if len(rows) < 2 or rows.dtype == dtype:
        return errors
    if (gaps := np.isnan(rows)).any():
        rows = np.where(gaps, np.nan_to_num(rows[gaps.argmin(axis=0), range(rows.shape[1])]), rows)
    stored = decode_rows(encode_rows(rows, dtype), dtype, rows.shape[1])
    given = rows.astype(np.float64, copy=False)
    spread = (given - given[0]).std(axis=0)
    # A column that varies only in its last bit or two is a constant that was computed.
    varies = spread > 2 * np.finfo(rows.dtype).eps * np.abs(given[0])
    np.divide(np.sqrt(np.square(given - stored).mean(axis=0)), spread, errors, where=varies)
    return errors
