"""The columns of a table that hold its split: one of names, or a mask for each part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stoker.importing.columns import splits
from stoker.importing.columns.categories import Categories
from stoker.importing.faults import quoted
from stoker.importing.names import words_of
from stoker.importing.readers import Table
from stoker.runtime.errors import InputError
from stoker.store.manifest import MASKS


@dataclass(frozen=True)
class SplitColumns:
    names: int | None = None
    masks: Sequence[int | None] = ()  # in the order of MASKS

    @property
    def columns(self) -> list[int]:
        return [column for column in (self.names, *self.masks) if column is not None]

    def split(self, read: Mapping[int, Categories], missing: Sequence[str]) -> splits.Split | None:
        if self.names is not None:
            return splits.split_of_text(read[self.names], missing)
        masks = [None if column is None else read[column] for column in self.masks]
        return splits.split_of_mask_columns(masks) if masks else None


def requested_columns(table: Table, argument: str, flag: str = "--split") -> SplitColumns:
    """Find `COLUMN`, or `TRAIN,VAL,TEST`, of which any may be left empty."""
    items = argument.split(",")
    if len(items) != len(MASKS) or not any(items) or argument in table.names:
        return SplitColumns(names=table.column(argument, flag))
    return SplitColumns(masks=[table.column(item, flag) if item else None for item in items])


def likely_columns(table: Table, free: Sequence[int]) -> list[int]:
    """Those of `free` that hold a split or a part of one, judging by their names and first rows."""
    found = [c for c in free if splits.holds_split(table.names[c], _values(table, c))]
    masks = [
        column
        for column in free
        if splits.part_named(table.names[column]) is not None
        and all(map(splits.is_mask_value, _values(table, column)))
    ]
    # Alone, a column of 0 and 1 that is called `test` or `valid` is more likely a fact.
    parts = {splits.part_named(table.names[column]) for column in masks}
    words = {word for column in masks for word in words_of(table.names[column])}
    flagged = "mask" in words or (not words.isdisjoint(("is", "set", "split")) and parts != {1})
    return sorted({*found, *(masks if flagged or (0 in parts and len(parts) > 1) else ())})


def default_columns(
    table: Table,
    likely: Sequence[int],
    flag: str = "--split",
    opt_out: str = "--split 60/20/20 for a random split",
) -> SplitColumns:
    """Use the split that the table holds, if there is one way to read it."""
    if not likely:
        return SplitColumns()
    parts = {splits.part_named(table.names[column]): column for column in likely}
    if len(likely) == 1 and splits.names_parts(_values(table, likely[0])):
        chosen = SplitColumns(names=likely[0])
    elif len(parts) == len(likely) > 1 and 0 in parts and None not in parts:
        chosen = SplitColumns(masks=[parts.get(part) for part in range(len(MASKS))])
    else:
        odd = [text for text in _values(table, likely[0]) if not splits.names_parts([text])]
        example = f", with values like {quoted(odd[0])}," if odd else ""
        raise InputError(
            f"{table.path}: {table.listing(likely)}{example} may hold the split, but not as one "
            f"column of train, val and test, nor as one mask for each. Choose with {flag} COLUMN "
            f"or {flag} TRAIN,VAL,TEST, or give {opt_out}"
        )
    table.job.note(f"{table.path}: the split is in {table.listing(likely)}; {flag} changes it.")
    return chosen


def _values(table: Table, column: int) -> list[str]:
    return [row[column] for row in table.sample]
