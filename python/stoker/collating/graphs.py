"""One batch's graphs, seen attribute by attribute. Nothing is copied, and nothing outlasts them."""

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.data.storage import BaseStorage

from stoker._native.engine.collate import Pieces
from stoker.graph.source import PygData
from stoker.sampling.placed.watch import mark

StoreKey = str | tuple[str, str, str] | None
"""A node type, an edge type, or None for what belongs to the whole graph."""


class Graphs:
    """Any list of graphs of one class. Asking for what one of them lacks raises `KeyError`."""

    def __init__(self, objects: list[PygData]) -> None:
        self.objects = objects
        self.size = len(objects)
        self.first = objects[0]
        self._mappings: dict[StoreKey, list[dict[str, Any]]] = {}

    def stores(self, store: StoreKey) -> list[BaseStorage]:
        return _stores(self.objects, store)

    def keys(self, store: StoreKey) -> tuple[str, ...]:
        """Those of the first graph, which are the ones that a batch has."""
        return tuple(self._mappings_of(store)[0])

    def have_same_keys(self, store: StoreKey) -> bool:
        return list(map(tuple, self._mappings_of(store))).count(self.keys(store)) == self.size

    def example(self, store: StoreKey, key: str) -> Any:
        """A value of the first graph's type; if a tensor, also of its dtype and dimensions."""
        return self._mappings_of(store)[0][key]

    def values(self, store: StoreKey, key: str) -> list[Any]:
        return list(map(itemgetter(key), self._mappings_of(store)))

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

    def _mappings_of(self, store: StoreKey) -> list[dict[str, Any]]:
        if store not in self._mappings:
            self._mappings[store] = list(map(attrgetter("_mapping"), self.stores(store)))
        return self._mappings[store]


class Slices(Graphs):
    """Rows of an `InMemoryDataset`, read from the tensors that it has packed them in.

    The data set keeps each graph that it has been asked for, and from then on answers with that
    one. So those are read too, and the others are only made if `objects` is needed.
    """

    def __init__(self, dataset: InMemoryDataset, rows: list[int]) -> None:
        self.size = len(rows)
        self.first = dataset._data
        self._mappings = {}
        self._dataset = dataset
        self._rows = rows
        self._row_array = np.array(rows, np.int64)
        kept = list(map(cache.__getitem__, rows)) if (cache := _cache(dataset)) else []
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
                columns[key] = self._pick(whole) if is_list else (whole, offsets)
        if "_num_nodes" in vars(store):
            columns["num_nodes"] = self._pick(store._num_nodes)
        return columns

    def _pick(self, values: Sequence[Any]) -> list[Any]:
        return list(map(values.__getitem__, self._rows))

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


def graphs_at(dataset: InMemoryDataset, rows: list[int]) -> list[PygData]:
    """As `dataset.get` gives them, but without its copies: they are only to be read."""
    cache = _cache(dataset)
    if not cache:
        return list(map(dataset.get, rows))
    return [dataset.get(row) if (graph := cache[row]) is None else graph for row in rows]


def are_all_kept(dataset: InMemoryDataset, rows: list[int]) -> bool:
    cache = _cache(dataset)
    return cache is not None and all(cache[row] is not None for row in rows)


def _cache(dataset: InMemoryDataset) -> list[PygData | None] | None:
    return vars(dataset).get("_data_list")


def _stores(graphs: list[PygData], store: StoreKey) -> list[BaseStorage]:
    if isinstance(graphs[0], Data):
        return list(map(attrgetter("_store"), graphs))
    if store is None:
        return list(map(attrgetter("_global_store"), graphs))
    by_type = attrgetter("_node_store_dict" if isinstance(store, str) else "_edge_store_dict")
    return list(map(itemgetter(store), map(by_type, graphs)))
