"""Reads a node table, whose rows become the nodes in their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns import split_columns
from stoker.importing.columns.categories import Categories
from stoker.importing.columns.features import FeatureWriter
from stoker.importing.columns.label_copies import find_copies
from stoker.importing.columns.labels import Labels, labels_of_text
from stoker.importing.columns.split_columns import SplitColumns
from stoker.importing.job import Job
from stoker.importing.nodes.ids import NodeIds, identifies_rows
from stoker.importing.readers import Block, Table, open_table
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.manifest import Array
from stoker.store.writer import StoreWriter


@dataclass(frozen=True)
class NodeColumns:
    """Columns as the user gave them. None leaves the choice to the table, and '' means none."""

    id: str | None
    label: str | None
    split: str | None
    features: str | None


class NodeTable:
    """Reads the table at once. Its ids go to the database table `nodes(id)`, as text."""

    def __init__(
        self, job: Job, store: StoreWriter, path: Path, request: Request, wanted: NodeColumns
    ) -> None:
        lists = (wanted.split or "").split(",") + (wanted.features or "").split(",")
        asked = list(filter(None, [wanted.id, wanted.label, *lists]))
        self._table = table = open_table(job, path, request.nodes_text, asked)
        self._missing, self._guessed_features = request.missing, wanted.features is None
        self._label = None if wanted.label is None else table.column(wanted.label, "--label")
        split = self._choose_columns(wanted)
        self._vectors = table.vectors(self._features) if self._features else None
        self._x = None
        if vectors := self._vectors:
            self._x = FeatureWriter(
                job,
                store,
                len(vectors.columns),
                request.dtype,
                lambda index: f"{path}, {table.title(vectors.columns[index])}",
            )
        texts = self._read([c for c in {self._label, *split.columns} if c is not None])
        self.count = self._ids.finish()
        self.split = split.split(texts, request.missing or ())
        self.labels = None
        if self._label is not None:
            self.labels = labels_of_text(job, texts[self._label], request.missing)

    def finish_features(self, labels: Labels | None) -> Array | None:
        """Complete `x`, if it gives away none of `labels`, which may come from another file."""
        if not self._x:
            return None
        if labels and self._guessed_features:
            self._refuse_copies(self._x, labels)
        return self._x.finish(lambda: (x for *_, x in self._scan([]) if x is not None))

    def _choose_columns(self, wanted: NodeColumns) -> SplitColumns:
        table = self._table
        split = SplitColumns()
        if wanted.split:
            split = split_columns.requested_columns(table, wanted.split)
        targets = {column for column in (self._label, *split.columns) if column is not None}
        self._features = table.columns(wanted.features, "--features") if wanted.features else []
        free = [column for column in table.filled_columns() if column not in targets]
        likely = split_columns.likely_columns(table, free)
        self._ids = NodeIds(table, wanted.id, {*targets, *likely}, self._missing)
        free = [column for column in free if column != self._ids.column]
        if wanted.split is None:
            split = split_columns.default_columns(table, [c for c in likely if c in free])
        if leaked := sorted(targets.union(split.columns).intersection(self._features)):
            raise InputError(
                f"--features includes {table.title(leaked[0])}, the label or the split"
            )
        if wanted.features is None:
            self._features = [
                column
                for column in free
                if column not in likely
                and table.is_numeric(column)
                and not identifies_rows(table, column)
            ]
        parts = [f"ids are in {table.title(self._ids.column)}"]
        if self._features:
            parts.append(f"features ({len(self._features):,}): {table.listing(self._features)}")
        if unused := sorted(set(free) - {*self._features, *split.columns}):
            parts.append(f"not used: {table.listing(unused)}")
        table.job.note(f"{table.path}: {'; '.join(parts)}.")
        return split

    def _read(self, columns: Sequence[int]) -> dict[int, Categories]:
        table = self._table
        texts = {c: Categories(f"{table.path}, {table.title(c)}") for c in columns}
        for block, values, x in self._scan(columns):
            self._ids.load(block)
            for column, part in zip(columns, values, strict=True):
                texts[column].extend(part)
            if self._x and x is not None:
                self._x.append(x)
        return texts

    def _scan(
        self, columns: Sequence[int]
    ) -> Iterator[tuple[Block, list[NDArray[Any]], NDArray[Any] | None]]:
        """Yield each block, with the text of `columns` and the features of the rows with an id."""
        table, ids, vectors = self._table, self._ids, self._vectors
        expressions = [ids.absent, *(f"coalesce({table.text(c)}, '')" for c in columns)]

        def fetch(block: Block) -> tuple[list[NDArray[Any]], NDArray[Any] | None]:
            return block.fetch(expressions), vectors.read(block) if vectors else None

        touched = sorted({*ids.columns, *columns, *self._features})
        for block, ((no_id, *texts), x) in table.scan(fetch, touched):
            absent = np.asarray(no_id)
            if self._missing is None:
                table.report("empty ids", block, absent[:, None], [ids.column])
            kept = ~absent if absent.any() else slice(None)
            if vectors and x is not None:
                x = np.where(absent[:, None], 0, x) if absent.any() else x
                x = table.finite(block, x, vectors.columns, "features")[kept]
            yield block, [text[kept] for text in texts], x

    def _refuse_copies(self, x: FeatureWriter, labels: Labels) -> None:
        assert self._vectors
        table, columns = self._table, self._vectors.columns
        label_name = "" if self._label is None else table.names[self._label]
        names = [table.names[column] for column in columns]
        found = find_copies(x.sample.rows, labels.y[x.sample.places], names, label_name)
        if copies := sorted({columns[index] for index in found}):
            others = [column for column in self._features if column not in copies]
            raise InputError(
                f"{table.path}: the label can be read from {table.listing(copies)}, with one value "
                "for each class, so as a feature that would give away the test labels. Choose "
                f"the features yourself; --features {_ranges(table, others)} leaves that out"
            )


def _ranges(table: Table, columns: Sequence[int]) -> str:
    """What to type after --features for these columns."""

    def word(column: int) -> str:
        name = table.names[column]
        if name.isidentifier() and table.names.count(name) == 1:
            return name
        # A position such as 3 would be read as a name, if pandas has numbered the columns.
        return f"+{column}" if str(column) in table.names else str(column)

    runs = np.split(np.array(columns), np.flatnonzero(np.diff(columns) > 1) + 1) if columns else []
    return ",".join("..".join(map(word, sorted({run[0], run[-1]}))) for run in runs) or "''"
