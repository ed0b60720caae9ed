"""Reads a node table, whose rows become the nodes in their order."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.importing.labels import Categories
from stoker.formats.job import Job
from stoker.formats.manifest import Array
from stoker.formats.tables import Table, TextOptions, open_table
from stoker.formats.writer import StoreWriter

_ID_NAME = re.compile(r"(\w+[ _]|node)?id|node", re.IGNORECASE)


@dataclass(frozen=True)
class NodeColumns:
    """Columns as the user gave them. No `features` means every other numeric one; '' means none."""

    id: str | None
    label: str | None
    split: str | None
    features: str | None


@dataclass(frozen=True)
class NodeTable:
    """What a node table gave. Its ids are in the database table `nodes(id)`, as text."""

    count: int
    x: Array | None
    label: Categories | None
    split: Categories | None


def read_node_table(
    job: Job, store: StoreWriter, path: Path, options: TextOptions, wanted: NodeColumns, dtype: str
) -> NodeTable:
    asked = [wanted.id, wanted.label, wanted.split, *(wanted.features or "").split(",")]
    table = open_table(job, path, options, [name for name in asked if name])
    texts = {
        role: table.column(name, f"--{role}")
        for role, name in (("label", wanted.label), ("split", wanted.split))
        if name is not None
    }
    id_column = _id_column(table, wanted.id, texts.values())
    numbers = table.numbers(_feature_columns(table, wanted.features, [id_column, *texts.values()]))
    categories = {role: Categories(f"{path}, {table.title(c)}") for role, c in texts.items()}
    x = store.begin_features("x", len(numbers), dtype) if numbers else None

    expressions = [f"{table.text(id_column)} IS NULL"]
    expressions += [f"coalesce({table.text(column)}, '')" for column in texts.values()]
    expressions += [number.sql for number in numbers]
    job.query("CREATE TABLE nodes (id VARCHAR)")
    for block, (no_id, *columns) in table.scan(lambda block: block.fetch(expressions)):
        table.report("empty ids", block, np.asarray(no_id)[:, None], [id_column])
        block.insert("nodes", [table.text(id_column)])
        for category, values in zip(categories.values(), columns, strict=False):
            category.extend(values)
        if x:
            x.append(table.matrix(block, columns[len(texts) :], numbers, "features"))
    _refuse_repeats(job, path)
    return NodeTable(
        job.count("nodes"),
        x.finish() if x else None,
        categories.get("label"),
        categories.get("split"),
    )


def _id_column(table: Table, wanted: str | None, taken: Collection[int]) -> int:
    if wanted is not None:
        return table.column(wanted, "--id")
    first, *others = table.filled_columns()
    rivals = [c for c in others if c not in taken and _ID_NAME.fullmatch(table.names[c])]
    if rivals and not table.names[first]:
        raise InputError(
            f"{table.path}: column {first} has no name, so it may be a row index, with the ids in "
            f"{table.title(rivals[0])}; choose with --id"
        )
    return first


def _feature_columns(table: Table, wanted: str | None, taken: list[int]) -> list[int]:
    free = [column for column in table.filled_columns() if column not in taken]
    if wanted is None:
        # A numeric column that alone lacks a name is a row index.
        named = [column for column in free if table.names[column] or not any(table.names)]
        features = list(filter(table.is_numeric, named))
    else:
        features = table.columns(wanted, "--features") if wanted else []
    if leaked := set(features) & set(taken[1:]):
        raise InputError(f"--features includes {table.title(min(leaked))}, the label or the split")
    parts = [f"ids are in {table.title(taken[0])}"]
    if features:
        parts.append(f"features ({len(features):,}): {table.listing(features)}")
    if unused := sorted(set(free) - set(features)):
        parts.append(f"not used: {table.listing(unused)}")
    table.job.note(f"{table.path}: {'; '.join(parts)}.")
    return features


def _refuse_repeats(job: Job, path: Path) -> None:
    ids, times, total = job.query(
        "SELECT id, times, count(*) OVER () AS total FROM (SELECT id, count(*) AS times, "
        "min(rowid) AS place FROM nodes GROUP BY id HAVING times > 1) ORDER BY place LIMIT 1"
    )
    if len(ids):
        raise InputError(
            f"{path}: repeated node ids: {total[0]:,}. The first is {quoted(ids[0])}, which has "
            f"{times[0]:,} rows; give each node one row, or choose another column with --id"
        )
