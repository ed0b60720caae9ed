"""One batch's graphs, seen attribute by attribute. Nothing is copied, and nothing outlasts them."""

from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch_geometric.data import InMemoryDataset
from torch_geometric.data.storage import BaseStorage

from stoker._native.engine.collate import Pieces, columns_of, fields_of
from stoker.graph.source import PygData
from stoker.sampling.placed.watch import mark

StoreKey = str | tuple[str, str, str] | None
"""A node type, an edge type, or None for what belongs to the whole graph."""


class _Table(NamedTuple):
    mappings: list[dict[str, Any]]
    columns: dict[str, list[Any]] | None
    """The same by attribute, if all graphs have the same ones in the same order."""


class Graphs:
    """Any list of graphs of one class. Asking for what one of them lacks raises `KeyError`."""

    def __init__(self, objects: list[PygData]) -> None:
        self.objects = objects
        self.size = len(objects)
        self.first = objects[0]
        self._tables: dict[StoreKey, _Table] = {}

    def stores(self, store: StoreKey) -> list[Any]:
        return _stores(self.objects, store)

    def keys(self, store: StoreKey) -> tuple[str, ...]:
        """Those of the first graph, which are the ones that a batch has."""
        return tuple(self._table(store).mappings[0])

    def have_same_keys(self, store: StoreKey) -> bool:
        return self._table(store).columns is not None

    def example(self, store: StoreKey, key: str) -> Any:
        """A value of the first graph's type; if a tensor, also of its dtype and dimensions."""
        return self._table(store).mappings[0][key]

    def values(self, store: StoreKey, key: str) -> list[Any]:
        mappings, columns = self._table(store)
        return columns[key] if columns else list(map(itemgetter(key), mappings))

    def pieces(self, store: StoreKey, key: str, dim: int | None) -> Pieces | None:
        """None unless all are ordinary tensors that differ only along `dim`."""
        return Pieces.of_tensors(self.values(store, key), dim)

    @property
    def listed(self) -> int:
        """How many of the graphs are objects of their own, each of which `marks` must visit."""
        return self.size

    def marks(self) -> "Marks":
        marks = Marks()
        marks.note_graphs(self.objects)
        return marks

    def _table(self, store: StoreKey) -> _Table:
        if store not in self._tables:
            mappings = fields_of(self.stores(store), "_mapping")
            self._tables[store] = _Table(mappings, columns_of(mappings))
        return self._tables[store]


class Slices(Graphs):
    """Rows of an `InMemoryDataset`, read from the tensors that it has packed them in.

    The data set keeps each graph that it has been asked for, and from then on answers with that
    one. So those are read too, and the others are only made if `objects` is needed.
    """

    def __init__(self, dataset: Any, rows: list[int]) -> None:
        self.size = len(rows)
        self.first = dataset._data
        self._tables = {}
        self._dataset = dataset
        self._rows = rows
        self._row_array = np.array(rows, np.int64)
        kept = kept_graphs(dataset, rows)
        self._places = [at for at, graph in enumerate(kept) if graph is not None]
        self._kept = Graphs([kept[at] for at in self._places]) if self._places else None
        self._columns = {store._key: self._read(store) for store in self.first.stores}

    @classmethod
    def of(cls, dataset: InMemoryDataset, rows: list[int]) -> "Slices | None":
        """None unless the graphs are sure to have the same attributes."""
        graphs = cls(dataset, rows)
        return graphs if graphs._are_alike() else None

    @cached_property
    def objects(self) -> list[PygData]:  # type: ignore[override]
        return graphs_at(self._dataset, self._rows)

    def keys(self, store: StoreKey) -> tuple[str, ...]:
        return tuple(self._columns[store])

    def have_same_keys(self, store: StoreKey) -> bool:
        return True

    def example(self, store: StoreKey, key: str) -> Any:
        column = self._columns[store][key]
        if isinstance(column, tuple) and type(column[0]) is Tensor:
            return column[0]
        return self.values(store, key)[0]

    def values(self, store: StoreKey, key: str) -> list[Any]:
        column = self._columns[store][key]
        if isinstance(column, tuple):
            return super().values(store, key)
        if self._kept:
            for at, value in zip(self._places, self._kept.values(store, key), strict=True):
                column[at] = value
        return column

    def pieces(self, store: StoreKey, key: str, dim: int | None) -> Pieces | None:
        column = self._columns[store][key]
        if dim is None or isinstance(column, list):
            return super().pieces(store, key, dim)
        whole, offsets = column
        pieces = Pieces.of_slices(whole, dim, offsets, self._row_array)
        if pieces and self._kept:
            return (
                pieces
                if all(map(pieces.set, self._places, self._kept.values(store, key)))
                else None
            )
        return pieces

    @property
    def listed(self) -> int:
        return len(self._places)

    def marks(self) -> "Marks":
        marks = Marks()
        marks.notes += self._rows, self._places
        for store, columns in self._columns.items():
            marks.notes += store, *columns
            for column in columns.values():
                (marks.note_values if isinstance(column, tuple) else marks.note_objects)(column)
        if self._kept:
            marks.note_graphs(self._kept.objects)
        return marks

    def _read(self, store: BaseStorage) -> dict[str, tuple[Any, Any] | list[Any]]:
        """By attribute, either the graphs' own values, or the packed one and its offsets."""
        packed, slices = store._mapping, self._dataset.slices
        if store._key is not None:
            slices = slices[store._key]
        columns: dict[str, tuple[Any, Any] | list[Any]] = {}
        for key, offsets in slices.items():
            if store._key is not None or key in packed:
                whole = packed[key]
                is_list = type(whole) is list and isinstance(offsets, Tensor)
                columns[key] = select(whole, self._rows) if is_list else (whole, offsets)
        if "_num_nodes" in vars(store):
            columns["num_nodes"] = select(store._num_nodes, self._rows)
        return columns

    def _are_alike(self) -> bool:
        for columns in self._columns.values():
            for column in columns.values():
                if isinstance(column, list) and type(None) in set(map(type, column)):
                    return False  # A graph has no attribute whose value would be None.
        if not (kept := self._kept):
            return True
        return all(
            type(graph) is type(self.first) and len(graph.stores) == len(self._columns)
            for graph in kept.objects
        ) and all(
            kept.keys(store) == self.keys(store) and kept.have_same_keys(store)
            for store in self._columns
        )


class Marks:
    """Equal to those taken later of the same graphs, unless they have changed in between."""

    def __init__(self) -> None:
        self.notes: list[Any] = []
        self._held: list[Any] = []  # So that nothing else takes their ids or their memory.

    def note_objects(self, values: Sequence[Any]) -> None:
        self._held += values
        self.notes += map(id, values)

    def note_values(self, values: Sequence[Any]) -> None:
        self.note_objects(values)
        self._held += [value.detach() for value in values if type(value) is Tensor]
        self.notes += map(mark, values)

    def note_graphs(self, graphs: list[PygData]) -> None:
        self.notes += map(type, graphs)
        for graph in graphs:
            for store in graph.stores:
                self.notes += store._key, *store._mapping
                self.note_values(list(store._mapping.values()))


def kept_graphs(dataset: InMemoryDataset, rows: list[int]) -> list[Any]:
    """Those that the data set has made before. It gives out copies, so only read them."""
    cache = vars(dataset).get("_data_list")
    return select(cache, rows) if cache else [None] * len(rows)


def graphs_at(dataset: InMemoryDataset, rows: list[int]) -> list[Any]:
    kept = zip(rows, kept_graphs(dataset, rows), strict=True)
    return [dataset.get(row) if graph is None else graph for row, graph in kept]


def select(values: Any, rows: list[int]) -> list[Any]:
    return list(itemgetter(*rows)(values)) if len(rows) > 1 else [values[row] for row in rows]


def _stores(graphs: list[PygData], store: StoreKey) -> list[BaseStorage]:
    if "_store" in vars(graphs[0]):
        return fields_of(graphs, "_store")
    if store is None:
        return fields_of(graphs, "_global_store")
    by_type = fields_of(
        graphs, "_node_store_dict" if isinstance(store, str) else "_edge_store_dict"
    )
    return list(map(itemgetter(store), by_type))
