"""PyG's `(FeatureStore, GraphStore)`, as a `Data` or `HeteroData` whose rows stay in the store."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric import data as pyg

from stoker.graph.remote import Remote
from stoker.graph.source import PygData
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_tensor
from stoker.store.manifest import EDGE_TYPE
from stoker.table.feature_store import FeatureStore


class StorePair:
    """The edges are read once. The attributes are listed anew at each `read`."""

    def __init__(self, *pair: Any) -> None:
        kinds = pyg.FeatureStore, pyg.GraphStore
        if len(pair) != 2 or not all(map(isinstance, pair, kinds)):
            given = ", ".join(type(part).__name__ for part in pair)
            raise InputError(f"data is ({given}), but a pair must be (FeatureStore, GraphStore)")
        self._features, graph = self._stores = pair
        self._remotes: dict[tuple[Any, str], Remote] = {}
        rows, columns, _ = graph.coo() if graph.get_all_edge_attrs() else ({}, {}, {})
        self._typed = isinstance(rows, dict)
        if not self._typed:
            rows, columns = {EDGE_TYPE: rows}, {EDGE_TYPE: columns}
        self._edges = {
            name: torch.stack([as_tensor(rows[name]), as_tensor(columns[name])]) for name in rows
        }
        self._num_nodes = self._count_nodes(graph.get_all_edge_attrs())

    def is_of(self, pair: Any) -> bool:
        return list(map(id, pair)) == list(map(id, self._stores))

    def read(self) -> PygData:
        data: Any = pyg.HeteroData() if self._typed else pyg.Data()
        for group, values in (("num_nodes", self._num_nodes), ("edge_index", self._edges)):
            for name, value in values.items():
                (data[name] if self._typed else data)[group] = value
        for (name, key), rows in self._attributes().items():
            if not self._typed or name in self._num_nodes or name in self._edges:
                (data[name] if self._typed else data)[key] = rows
        return data  # type: ignore[no-any-return]

    def _attributes(self) -> dict[tuple[Any, str], Any]:
        if type(self._features) is FeatureStore:  # The engine's threads can gather from these.
            return dict(self._features._tables)
        attrs = {(a.group_name, a.attr_name): a for a in self._features.get_all_tensor_attrs()}
        for key in attrs.keys() - self._remotes.keys():
            whole = copy.copy(attrs[key])
            whole.index = None
            shape = tuple(self._features.get_tensor_size(whole) or ())
            self._remotes[key] = Remote(self._features, whole, shape)
        return {key: self._remotes[key] for key in attrs if self._remotes[key].shape}

    def _count_nodes(self, edge_attrs: list[Any]) -> dict[str, int]:
        """From the edges' stated sizes, or else the features' rows, or else the largest id."""
        stated: dict[str, int] = {}
        for attr in edge_attrs:
            _raise_to(
                stated, zip((attr.edge_type or EDGE_TYPE)[::2], attr.size or (), strict=False)
            )
        rows: dict[str, int] = {}
        for (name, key), value in self._attributes().items():
            follows_nodes = isinstance(name, str) if self._typed else "edge" not in key
            if follows_nodes and (
                key == "x" or (name if self._typed else EDGE_TYPE[0]) not in rows
            ):
                rows[name if self._typed else EDGE_TYPE[0]] = value.shape[0]
        seen: dict[str, int] = {}
        for name, edges in self._edges.items():
            _raise_to(seen, zip(name[::2], map(_count_ids, edges), strict=True))
        return seen | rows | stated


def _raise_to(counts: dict[str, int], found: Any) -> None:
    for name, count in found:
        counts[name] = max(counts.get(name, 0), int(count or 0))


def _count_ids(ids: Tensor) -> int:
    return int(ids.max()) + 1 if len(ids) else 0
