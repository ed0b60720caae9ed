"""Narrows rows of floats for storage, and widens them again, without torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import core, table
from stoker.runtime.errors import InputError


def encode_rows(
    rows: NDArray[Any], dtype: str, first_row: int = 0, ids: Any = None
) -> NDArray[np.uint8]:
    """The stored bytes of each row of a 2-D array. Errors name a row by `ids`, or count on."""
    encoding = table.Encoding[dtype]
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(rows, np.float32)
    out = np.empty((len(rows), table.row_bytes(encoding, rows.shape[1])), np.uint8)
    misfit = table.encode_rows(values, out, encoding, core.usable_cores())
    if rows.dtype.itemsize > values.dtype.itemsize and misfit < 0:
        misfit = int(next(iter(np.flatnonzero(np.isinf(values) & np.isfinite(rows))), -1))
    if misfit >= 0:
        row, column = divmod(misfit, rows.shape[1])
        name = first_row + row if ids is None else int(ids[row])
        raise InputError(
            f"row {name}, column {column} is {rows[row, column]:g}, which {dtype} cannot "
            "hold; scale the values, or store them in a wider dtype"
        )
    return out


def decode_rows(stored: NDArray[np.uint8], dtype: str, width: int) -> NDArray[np.float32]:
    """The values that `encode_rows`' bytes stand for."""
    if dtype == "int8":
        return stored[:, :4].view(np.float32) * stored[:, 4 : 4 + width].view(np.int8)
    if dtype == "bfloat16":
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored.view(dtype).astype(np.float32)
