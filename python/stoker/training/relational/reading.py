"""Reads the tables of `--labels`, as `stoker import` would read their columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.label_sources import LabelColumns
from stoker.importing.columns.labels import Labels
from stoker.importing.columns.small import small_job
from stoker.importing.columns.times import EXAMPLES, TimeColumn, check_time_format
from stoker.importing.missing import parse_missing
from stoker.importing.readers import Block, Table, TextOptions, open_columns
from stoker.importing.readers.spelling import Spelling
from stoker.importing.sources.database.folder import table_files
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind
from stoker.training.relational.names import as_ids
from stoker.training.settings import Settings

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


@dataclass(frozen=True)
class LabelRows:
    """The rows of all the tables, one after another."""

    key: list[str]
    """The names of the columns that say whose a row is."""
    ids: NDArray[Any]
    times: NDArray[np.int64]
    targets: Labels
    files: dict[str, tuple[Path, range]]
    """Each table's rows, by its split. One table that is yet to be split is under ""."""

    def place(self, row: int) -> str:
        path, rows = next(file for file in self.files.values() if row in file[1])
        return f"row {row - rows.start + 1:,} of {path}"


class _Part(NamedTuple):
    key: list[str]
    ids: NDArray[Any]
    times: NDArray[np.int64]
    targets: LabelColumns


def read_label_rows(settings: Settings, usual_times: Sequence[str]) -> LabelRows:
    """`usual_times` are likely names for the column of times."""
    check_time_format(settings.time_format)
    path = Path(settings.labels or "")
    paths = _tables_in(path) if path.is_dir() else {"": path}
    parts: list[_Part] = []
    with small_job() as job:
        for each in paths.values():
            table = open_columns(job, each, TextOptions(header=True))
            parts.append(_read(table, settings, usual_times, parts[0] if parts else None))
        for part in parts[1:]:  # So that all splits number the classes alike.
            parts[0].targets.extend(part.targets)
        targets = parts[0].targets.finish()
    ends = np.cumsum([0, *(len(part.ids) for part in parts)])
    return LabelRows(
        parts[0].key,
        np.concatenate([part.ids for part in parts]),
        np.concatenate([part.times for part in parts]),
        targets,
        {split: (paths[split], range(*ends[at : at + 2])) for at, split in enumerate(paths)},
    )


def _tables_in(folder: Path) -> dict[str, Path]:
    files, found = table_files(folder), {}
    for split, names in _SPLITS.items():
        paths = [path for name, path in files if name.casefold() in names]
        if len(paths) > 1:
            raise InputError(f"{paths[0]} and {paths[1]} are one split; move one of them away")
        if paths:
            found[split] = paths[0]
        elif split != "test":
            raise InputError(
                f"--labels is {folder}, which has no table named {split}, such as {split}.csv or "
                f"{split}.parquet; add one, or give a single table, which is split by time"
            )
    return found


def _read(table: Table, settings: Settings, usual: Sequence[str], first: _Part | None) -> _Part:
    key = table.columns(settings.entity or "", "--entity")
    columns = table.columns(settings.target or "", "--target")
    time = _time_column(table, settings.time, [*key, *columns], usual)
    if len({*key, time, *columns}) <= len(key) + len(columns):
        raise InputError(f"--entity, --time and --target must be different columns of {table.path}")
    if first and len(columns) != len(first.targets.columns):
        raise InputError(f"--target names more or fewer columns of {table.path} than for training")
    spelling = Spelling(parse_missing(settings.missing), settings.time_format)
    kind = Kind(settings.label_kind) if settings.label_kind else None
    targets = LabelColumns(table, columns, kind, spelling, first.targets if first else None)
    wanted = [*map(table.id, key), TimeColumn(table, time, spelling).sql]

    def fetch(block: Block) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        return block.fetch(wanted), targets.read(block)

    blocks = []
    for block, (values, answers) in table.scan(fetch, [*key, time, *columns]):
        lacking = np.stack([*map(np.ma.getmaskarray, values)], axis=1)
        table.report("labels without their entity", block, lacking[:, :-1], key)
        table.report(f"values that are no times, {EXAMPLES}", block, lacking[:, -1:], [time])
        targets.add(block, answers, np.ones(len(answers), bool))
        blocks.append([*map(np.ma.getdata, values)])
    *parts, times = map(np.concatenate, zip(*blocks, strict=True))
    return _Part([table.names[column] for column in key], as_ids(parts), times, targets)


def _time_column(table: Table, given: str | None, taken: list[int], usual: Sequence[str]) -> int:
    """The only other column, or else the only one that is named like the database's times."""
    if given is not None:
        return table.column(given, "--time")
    others = [c for c in table.filled_columns() if c not in taken and table.names[c]]
    likely = {name.casefold() for name in (*usual, "date", "time", "timestamp")}
    for found in others, [column for column in others if table.names[column].casefold() in likely]:
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{table.path} needs a column with the time of each label, as of which it is predicted; "
        + (f"say with --time which of {table.listing(others)} that is" if others else "add one")
    )
