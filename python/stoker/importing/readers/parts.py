"""Finds the files of a table that Spark, Dask, DuckDB or pyarrow wrote as a folder."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from stoker.runtime.errors import InputError

_PART = re.compile(r"((part|data)[-._]\d.*|[0-9a-f]{32}-\d+|\d+)\.(parquet|pq)|[^=]+=.*")
_NULL = "__HIVE_DEFAULT_PARTITION__"
# Beside one of these lie files of rows that were deleted, or not all of the files.
_JOURNALS = "_delta_log", ".hoodie", "_temporary"


class Part(NamedTuple):
    path: Path
    keys: dict[str, str | None]  # the columns that only its folders' names hold, like year=2024


def holds_parts(path: Path) -> bool:
    """By names alone, since the tables of a database, or of a split, may have the same columns."""
    names = [entry.name for entry in path.glob("[!._]*")]
    return bool(names) and (path.suffix == ".parquet" or all(map(_PART.fullmatch, names)))


def find_parts(folder: Path) -> Iterator[Part]:
    """In order, with part.2 before part.10."""
    for name in _JOURNALS:
        if (folder / name).exists():
            raise InputError(
                f"{folder} has {name}, so its files need not be the table's rows; write the table "
                "again as plain Parquet"
            )
    for path in sorted(folder.iterdir(), key=_natural):
        key, marked, value = path.name.partition("=")
        if marked and path.is_dir():
            keys = {unquote(key): None if value == _NULL else unquote(value)}
            yield from (Part(part.path, keys | part.keys) for part in find_parts(path))
        elif path.is_dir() and path.name[0] not in "._":
            raise InputError(f"{path} is a folder among a table's parts, but not like year=2024")
        elif path.name[0] not in "._":
            yield Part(path, {})


def _natural(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name
