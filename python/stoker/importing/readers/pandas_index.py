"""The row index of a DataFrame, as pandas describes it in a Parquet file's metadata."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

UNNAMED = "__index_level_"


class RangeIndex(NamedTuple):
    """Evenly spaced integers, for which pandas writes no column."""

    name: str
    values: range


def read_index(
    metadata: Mapping[bytes, bytes] | None, names: Sequence[str], num_rows: int
) -> list[int | RangeIndex]:
    """Return each level's column or values. Tools that drop rows or columns leave stale notes."""
    try:
        levels = json.loads((metadata or {})[b"pandas"])["index_columns"]
        found = [_level(level, names, num_rows) for level in levels]
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        return []
    return found


def _level(level: Any, names: Sequence[str], num_rows: int) -> int | RangeIndex:
    if isinstance(level, str):
        return names.index(level)
    values = range(level["start"], level["stop"], level["step"])
    if len(values) != num_rows or max(map(abs, (values[0], values[-1], values.step))) >= 2**63:
        raise ValueError("it is the index of another table")
    name = "" if level["name"] is None else str(level["name"]).strip()
    # A column of the same name is the one that the name means, as after set_index(drop=False).
    return RangeIndex(name if name and name not in names else f"{UNNAMED}0__", values)
