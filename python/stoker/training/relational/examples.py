"""From a table of labels to checked examples in three splits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.store.columns import format_time
from stoker.training.labels import Labels, read_labels
from stoker.training.relational.database import Database
from stoker.training.relational.names import join_names
from stoker.training.relational.reading import LabelRows, read_label_rows
from stoker.training.settings import Settings

_SPLITS = "train", "val", "test"
# Where validation and the test begin in a single table, as shares of its rows in the order of time.
_CUTS = 0.7, 0.85


@dataclass(frozen=True)
class TimedLabels:
    """A value for a row of `table` at a time. A row may have many."""

    table: str
    key: str
    """What the labels call the column of ids."""
    rows: Tensor
    times: Tensor
    values: Tensor
    kind: Labels
    splits: dict[str, Tensor]
    """Positions in `rows`, `times` and `values`, of those that have a value."""
    origin: str


def timed_labels(database: Database, settings: Settings) -> TimedLabels:
    usual_times = [origin.time for origin in database.origins.values() if origin.time]
    given = read_label_rows(settings, usual_times)
    table = database.table_of(given.key, settings.entity_table)
    targets, times = given.targets, torch.from_numpy(given.times)
    kind, values = read_labels(torch.from_numpy(targets.y), targets.names, targets.kind.value)
    rows = _rows_of(given, database, table)
    if early := database.first_too_early(table, rows, times):
        raise InputError(
            f"{given.place(early[0])}: {early[1]}, and a prediction may not see a later row; leave "
            "such labels out, or import the table without what comes later"
        )
    known = kind.known(values).nonzero().flatten()
    splits, origin = (_by_time if "" in given.files else _by_file)(given, known, times)
    _require_apart(given, splits, rows, times)
    if unknown := len(rows) - len(known):
        origin += f"; {unknown:,} without a target are left out"
    return TimedLabels(table, join_names(given.key), rows, times, values, kind, splits, origin)


def _rows_of(given: LabelRows, database: Database, table: str) -> Tensor:
    rows = torch.from_numpy(database.tables[table].find(given.ids))
    if unknown := (rows < 0).nonzero().flatten().tolist():
        raise InputError(
            f"labels of entities that {table} lacks: {len(unknown):,}. The first is "
            f"{given.ids[unknown[0]]!r:.80}, in {given.place(unknown[0])}; leave them out, import "
            "their rows, or name another --entity-table"
        )
    return rows


def _by_file(given: LabelRows, known: Tensor, times: Tensor) -> tuple[dict[str, Tensor], str]:
    splits = dict.fromkeys(_SPLITS, known[:0])
    for split, (path, rows) in given.files.items():
        splits[split] = known[(known >= rows.start) & (known < rows.stop)]
        if split != "test" and not len(splits[split]):
            raise InputError(f"no row of {path} has a target; is --target the right column?")
    training, *held_out = (times[each] for each in splits.values())
    overlap = bool(training.max() > torch.cat(held_out).min())
    return splits, "; they overlap in time, so the scores are not those of a forecast" * overlap


def _by_time(given: LabelRows, known: Tensor, times: Tensor) -> tuple[dict[str, Tensor], str]:
    """All the labels of one time stay together."""
    moments, places, counts = times[known].unique(return_inverse=True, return_counts=True)
    if len(moments) < len(_SPLITS):
        raise InputError(
            f"{given.files[''][0]} needs labels at three different times to be split by time, but "
            f"has {len(moments)}; add more, or give a folder with train, val and test tables"
        )
    before = (counts.cumsum(0) - counts) / len(known)
    val, test = (int((before - share).abs().round(decimals=6).argmin()) for share in _CUTS)
    val = min(max(val, 1), len(moments) - 2)
    test = max(test, val + 1)
    number = (places >= val).long() + (places >= test)
    cuts = " and ".join(format_time(int(moments[first])) for first in (val, test))
    return {split: known[number == at] for at, split in enumerate(_SPLITS)}, f", split at {cuts}"


def _require_apart(
    given: LabelRows, splits: dict[str, Tensor], rows: Tensor, times: Tensor
) -> None:
    every = torch.cat(list(splits.values()))
    split = torch.repeat_interleave(torch.tensor([*map(len, splits.values())]))
    question = rows[every] * len(every) + times[every].unique(return_inverse=True)[1]
    question, order = question.sort(stable=True)
    if len(twice := ((question.diff() == 0) & (split[order].diff() != 0)).nonzero()):
        first, second = (given.place(int(every[order[twice[0] + step]])) for step in (0, 1))
        raise InputError(
            f"{first} and {second} have the same entity and time, so one gives the other's answer "
            "away; keep each label in one split"
        )
