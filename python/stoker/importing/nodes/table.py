"""Reads a node table, whose rows become the nodes in their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns import split_columns
from stoker.importing.columns.categories import Categories
from stoker.importing.columns.features import FeatureWriter, writer_for
from stoker.importing.columns.fields import FieldReader
from stoker.importing.columns.kinds import categories, category_hint, named_kinds, plain_kinds
from stoker.importing.columns.label_copies import find_copies
from stoker.importing.columns.label_sources import LabelColumns
from stoker.importing.columns.labels import Labels
from stoker.importing.columns.split_columns import SplitColumns
from stoker.importing.job import Job
from stoker.importing.nodes.ids import NodeIds, identifies_rows
from stoker.importing.readers import Block, Table, open_table
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.columns import Column, Kind
from stoker.store.manifest import Array
from stoker.store.writer import StoreWriter


@dataclass(frozen=True)
class NodeColumns:
    """Columns as the user gave them. None leaves the choice to the table, and '' means none."""

    id: str | None
    label: str | None
    split: str | None
    features: str | None
    categorical: str | None


class NodeTable:
    """Reads the table at once. Its ids go to the database table `nodes(id)`, as text."""

    def __init__(
        self, job: Job, store: StoreWriter, path: Path, request: Request, wanted: NodeColumns
    ) -> None:
        asked = [name for names in vars(wanted).values() if names for name in names.split(",")]
        self._table = table = open_table(job, path, request.nodes_text, [*filter(None, asked)])
        self._missing, self._spelling = request.missing, request.spelling
        self._label = table.columns(wanted.label, "--label") if wanted.label else []
        split = self._choose_columns(wanted)
        self._reader = self._x = None
        if self._features:
            self._reader = reader = FieldReader(table, self._features, self._spelling)
            self._x = writer_for(table, reader.sources, reader.fields(), store, request.dtype)
        labels = None
        if self._label:
            labels = LabelColumns(table, self._label, request.label_kind, self._spelling)
        texts = self._read(split.columns, labels)
        self.count = self._ids.finish()
        self.split = split.split(texts, request.missing or ())
        self.labels = labels.finish() if labels else None

    def finish_features(self, labels: Labels | None) -> tuple[Array, Column | None] | None:
        """Complete `x`, if it gives away none of `labels`, which may come from another file."""
        if not self._x or not self._reader:
            return None
        if labels and self._guessed:
            self._refuse_copies(self._x, self._reader.sources, labels)
        self._reader.announce()
        column = Column.of_features(self._reader.fields())
        x = self._x.finish(lambda: (x for *_, x in self._scan([], None) if x is not None))
        return x, column if any(self._table.names) or column.kind == Kind.MIXED else None

    def _choose_columns(self, wanted: NodeColumns) -> SplitColumns:
        table = self._table
        split = SplitColumns()
        if wanted.split:
            split = split_columns.requested_columns(table, wanted.split)
        targets = {*self._label, *split.columns}
        named = table.columns(wanted.features, "--features") if wanted.features else []
        listed = table.columns(wanted.categorical, "--categorical") if wanted.categorical else []
        free = [column for column in table.filled_columns() if column not in targets]
        likely = split_columns.likely_columns(table, free)
        self._ids = NodeIds(table, wanted.id, {*targets, *likely, *listed}, self._missing)
        free = [column for column in free if column != self._ids.column]
        if wanted.split is None:
            split = split_columns.default_columns(table, [c for c in likely if c in free])
        for flag, columns in (("--features", named), ("--categorical", listed)):
            if leaked := sorted(targets.union(split.columns).intersection(columns)):
                raise InputError(
                    f"{flag} includes {table.title(leaked[0])}, the label or the split"
                )
        self._guessed: dict[int, Kind] = {}
        if wanted.features is None:
            others = [c for c in free if c not in (*likely, *listed)]
            others = [column for column in others if not identifies_rows(table, column)]
            self._guessed = plain_kinds(table, others, self._spelling)
            self._features = dict(sorted((self._guessed | categories(listed)).items()))
        else:
            self._features = named_kinds(table, named, self._spelling, listed)
        parts = [f"ids are in {table.title(self._ids.column)}"]
        if self._features:
            parts.append(f"features ({len(self._features):,}): {table.listing([*self._features])}")
        if unused := sorted(set(free) - {*self._features, *split.columns}):
            parts.append(f"not used: {table.listing(unused)}{category_hint(table, unused)}")
        table.job.note(f"{table.path}: {'; '.join(parts)}.")
        return split

    def _read(self, columns: Sequence[int], labels: LabelColumns | None) -> dict[int, Categories]:
        table = self._table
        texts = {c: Categories(f"{table.path}, {table.title(c)}") for c in columns}
        for block, values, x in self._scan([*texts], labels):
            self._ids.load(block)
            for column, part in zip(texts, values, strict=True):
                texts[column].extend(part)
            if self._x and x is not None:
                self._x.append(x)
        return texts

    def _scan(
        self, columns: Sequence[int], labels: LabelColumns | None
    ) -> Iterator[tuple[Block, list[NDArray[Any]], NDArray[Any] | None]]:
        """Yield each block, with the text of `columns` and the features of the rows with an id."""
        table, ids, reader = self._table, self._ids, self._reader
        expressions = [ids.absent, *(f"coalesce({table.text(c)}, '')" for c in columns)]

        def fetch(block: Block) -> tuple[list[NDArray[Any]], Any, Any]:
            x, y = (part and part.read(block) for part in (reader, labels))
            return block.fetch(expressions), x, y

        touched = sorted({*ids.columns, *columns, *self._features, *self._label})
        for block, ((no_id, *texts), x, y) in table.scan(fetch, touched):
            absent = np.asarray(no_id)
            if self._missing is None:
                table.report("empty ids", block, absent[:, None], [ids.column])
            kept = ~absent if absent.any() else slice(None)
            if reader:
                x = reader.checked(block, x, ~absent, "features")[kept]
            if labels:
                labels.add(block, y, ~absent)
            yield block, [text[kept] for text in texts], x

    def _refuse_copies(self, x: FeatureWriter, columns: Sequence[int], labels: Labels) -> None:
        table = self._table
        label_name = table.names[self._label[0]] if self._label else ""
        names = [table.names[column] for column in columns]
        found = find_copies(
            x.sample.rows, labels.y[x.sample.places], labels.kind, names, label_name
        )
        if copies := sorted({columns[index] for index in found} & self._guessed.keys()):
            others = [column for column in self._features if column not in copies]
            how = (
                "on a straight line"
                if labels.kind is Kind.NUMBER
                else "with one value for each class, or gaps for whole classes"
            )
            raise InputError(
                f"{table.path}: the label can be read from {table.listing(copies)}, {how}, so as "
                "a feature that would give away the test labels. Choose "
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
