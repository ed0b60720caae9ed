"""Decides what each column of an edge table is for: as the flags say, or as only it can be."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from stoker.importing.columns.kinds import named_kinds
from stoker.importing.columns.split_columns import SplitColumns, requested_columns
from stoker.importing.edge_tables.ends import doubt_ends, named_as_ends
from stoker.importing.edge_tables.split import find_split
from stoker.importing.edge_tables.square import looks_like_matrix
from stoker.importing.readers import Table
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind

_ENDS = ("source", "target")
_NO_SPLIT = SplitColumns()


@dataclass(frozen=True)
class EdgeColumns:
    source: int
    target: int
    weight: int | None = None
    relation: int | None = None
    split: SplitColumns = _NO_SPLIT
    time: int | None = None
    features: Mapping[int, Kind] = field(default_factory=dict)

    @property
    def used(self) -> list[int]:
        single = self.source, self.target, self.weight, self.relation, self.time
        return [*(c for c in single if c is not None), *self.split.columns, *self.features]


def asked_columns(request: Request) -> dict[str, str]:
    """The columns that the user named, by flag."""
    asked = {"source": request.source, "target": request.target, "weight": request.weight}
    asked |= {"edge-type": request.edge_type, "time": request.time}
    return {flag: name for flag, name in asked.items() if name is not None}


def choose_columns(table: Table, request: Request) -> EdgeColumns:
    """Take the columns asked for, and for an end that was not, the first that is free."""
    chosen = {k: table.column(name, f"--{k}") for k, name in asked_columns(request).items()}
    split = _NO_SPLIT
    if request.edge_split:
        split = requested_columns(table, request.edge_split, "--edge-split")
    taken = [*chosen.values(), *split.columns]
    if repeated := [column for column in taken if taken.count(column) > 1]:
        raise InputError(f"two flags name {table.title(repeated[0])}; give them different columns")
    named, listed = (
        table.columns(names, f"--edge-{flag}") if names else []
        for flag, names in (
            ("features", request.edge_features),
            ("categorical", request.edge_categorical),
        )
    )
    taken += (*named, *listed)
    free = [column for column in table.filled_columns() if column not in taken]
    guessed = [end for end in _ENDS if end not in chosen]
    if len(free) < len(guessed):
        raise InputError(
            f"{table.path} has no column for the {guessed[len(free)]}; an edge needs two. If they "
            "are separated in another way, give --delimiter"
        )
    if request.edge_split is None:
        split = find_split(table, free) if len(free) > len(guessed) else _NO_SPLIT
        free = [column for column in free if column not in split.columns]
        if len(free) < len(guessed):
            raise InputError(
                f"{table.path}: beside the split in {table.listing(split.columns)} there are no "
                "two ends; if it is no split, add --edge-split ''"
            )
    chosen |= zip(guessed, free, strict=False)
    unused = free[len(guessed) :]
    if leaked := sorted({*named, *listed} & {chosen["source"], chosen["target"], *split.columns}):
        raise InputError(f"{table.title(leaked[0])} is an end or the split, and so no feature")
    columns = EdgeColumns(
        chosen["source"],
        chosen["target"],
        chosen.get("weight"),
        chosen.get("edge-type"),
        split,
        chosen.get("time"),
        named_kinds(table, named, request.spelling, listed),
    )
    if guessed:
        _refuse_other_readings(
            table, columns, unused, plain=not taken, two_types=request.source_type is not None
        )
    _announce(table, columns, unused)
    return columns


def _refuse_other_readings(
    table: Table, columns: EdgeColumns, unused: list[int], *, plain: bool, two_types: bool
) -> None:
    ends = columns.source, columns.target
    if plain and not named_as_ends(table, *ends) and looks_like_matrix(table):
        raise InputError(
            f"{table.path} looks like a matrix with a row and a column per node; read it so with "
            "--adjacency. If each row is one edge, choose its ends with --source and --target"
        )
    if doubt := doubt_ends(table, *ends, unused, two_types=two_types):
        remedy = "Choose the ends with --source and --target"
        if doubt.relation is not None and columns.relation is None:
            name = shlex.quote(table.names[doubt.relation] or str(doubt.relation))
            remedy = (
                f"For triples, add --edge-type {name} to get an edge type per relation; or choose "
                "two ends with --source and --target"
            )
        raise InputError(f"{table.path}: {doubt.reason}. {remedy}")


def _announce(table: Table, columns: EdgeColumns, unused: list[int]) -> None:
    parts = [f"edges go from {table.title(columns.source)} to {table.title(columns.target)}"]
    if columns.relation is not None:
        parts.append(f"their types are in {table.title(columns.relation)}")
    if columns.time is not None:
        parts.append(f"their times are in {table.title(columns.time)}")
    if columns.features:
        parts.append(f"features ({len(columns.features):,}): {table.listing([*columns.features])}")
    if unused:
        parts.append(f"not used: {table.listing(unused)}")
    table.job.note(f"{table.path}: {'; '.join(parts)}.")
