"""Arrow's many types, brought to the few that an import needs without losing a digit."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
_SHOWN_ITEMS = 8


class View:
    """Columns for DuckDB, which would load pandas to scan a pyarrow table."""

    def __init__(self, columns: Mapping[str, pa.Array]) -> None:
        self._batch = pa.RecordBatch.from_arrays([*map(_for_sql, columns.values())], [*columns])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._batch.__arrow_c_stream__(requested_schema)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without dictionaries or extensions, but for UUIDs, which have a spelling."""
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
        return plain_type(kind.storage_type)
    return plain_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def plain(values: pa.Array) -> pa.Array:
    """The values as their `plain_type`."""
    if isinstance(values, pa.DictionaryArray):
        return plain(values.dictionary_decode())
    is_extension = isinstance(values, pa.ExtensionArray) and not isinstance(values, pa.UuidArray)
    return plain(values.storage) if is_extension else values


def count_leaves(kind: pa.DataType) -> int:
    kind = plain_type(kind)
    return sum(count_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def holds_numbers(kind: pa.DataType) -> bool:
    if is_list(kind):
        return holds_numbers(plain_type(kind.value_type))
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def of_range(values: range) -> pa.Array:
    numbers = values.start + values.step * np.arange(len(values), dtype=np.int64)
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(numbers)])


def usual_shape(values: pa.Array) -> list[int]:
    """The commonest length of the lists at each depth."""
    if not is_list(values.type):
        return []
    lengths = np.maximum(_lengths(values), 0)
    usual = int(np.bincount(lengths, lengths > 0, minlength=1).argmax())
    return [max(usual, 1), *usual_shape(plain(values.flatten()))]


def side_by_side(columns: Sequence[pa.Array], shape: Sequence[int]) -> NDArray[Any]:
    """Columns of one type as a matrix of floats."""
    rows = _as_floats(pa.concat_arrays(columns), shape).reshape(len(columns), -1, prod(shape))
    return rows.swapaxes(0, 1).reshape(rows.shape[1], -1)


def _as_floats(values: pa.Array, shape: Sequence[int]) -> NDArray[Any]:
    """A row for each value: NaN for a null or an empty list, infinity for one of another shape."""
    if not shape:
        if pa.types.is_decimal(values.type):  # the direct cast is not correctly rounded
            values = values.cast(pa.string())
        is_narrow = pa.types.is_floating(values.type) and values.type.bit_width <= 32
        floats = values.cast(pa.float32() if is_narrow else pa.float64(), safe=False)
        return _numbers(floats, np.float32 if is_narrow else np.float64, np.nan)[:, None]
    lengths = _lengths(values)
    items, fits = _as_floats(plain(values.flatten()), shape[1:]), lengths == shape[0]
    if fits.all():
        return items.reshape(len(values), prod(shape))
    rows = np.full((len(values), prod(shape)), np.nan, items.dtype)
    rows[~fits & (lengths > 0)] = np.inf
    rows[fits] = items[fits.repeat(lengths)].reshape(-1, prod(shape))
    return rows


def as_text(values: pa.Array) -> list[str]:
    """A few values, to be judged or shown: trimmed, with '' for a null or NaN."""
    if is_list(values.type):
        return [f"[{', '.join(_shown(row.values))}]" if row.is_valid else "" for row in values]
    if pa.types.is_temporal(values.type):  # Python's own types hold less
        values = values.cast(pa.string())
    if pa.types.is_nested(values.type):
        return ["{...}" if row.is_valid else "" for row in values]
    return [_spelled(value) for value in values.to_pylist()]


def _shown(items: pa.Array) -> list[str]:
    return as_text(plain(items[:_SHOWN_ITEMS])) + ["..."] * (len(items) > _SHOWN_ITEMS)


def _spelled(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return "" if value is None else str(value).strip()


def _lengths(lists: pa.Array) -> NDArray[np.int64]:
    return _numbers(pc.list_value_length(lists).cast(pa.int64()), np.int64, 0)


def _numbers(values: pa.Array, dtype: type[np.generic], null: float) -> NDArray[Any]:
    """Like `to_numpy`, which takes longer to load pandas than most files take to read."""
    valid, data = values.buffers()
    numbers = np.frombuffer(data or b"", dtype, values.offset + len(values))[values.offset :]
    if not values.null_count:
        return numbers
    bits = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")
    return np.where(bits[values.offset :][: len(values)], numbers, dtype(null))


def _for_sql(values: pa.Array) -> pa.Array:
    """DuckDB has no half floats or decimals past 38 digits, and most of its times stop at 1 µs."""
    kind = values.type
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    is_wide = pa.types.is_decimal(kind) and kind.bit_width > 128
    is_naive = pa.types.is_timestamp(kind) and kind.tz is None
    is_fine = getattr(kind, "unit", None) == "ns" and not is_naive
    return values.cast(pa.string()) if is_wide or is_fine else values
