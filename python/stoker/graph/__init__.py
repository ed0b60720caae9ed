"""Graphs as Stoker holds them, and their ways to and from PyG and the store."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from stoker.graph import provenance, pyg, stored
from stoker.graph.ids import listed
from stoker.graph.part import Held, HeldLists, Part, own_part
from stoker.graph.sets import EdgeSet, EdgeType, NodeSet, widened
from stoker.graph.source import Source, number_of
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable
from stoker.store.columns import NODE_NAMES, Role
from stoker.store.parts import is_partition
from stoker.store.reader import needs_whole
from stoker.store.timeline import USUAL_TIMES

__all__ = ["EdgeSet", "EdgeType", "Graph", "NodeSet", "open"]


@dataclass(eq=False, repr=False)
class Graph(Portable):
    """Node sets and edge sets; a homogeneous graph has one of each.

    Make one with `Graph.from_pyg` or `stoker.open`. Edges are kept grouped by destination, and
    edge attributes, `to_pyg().edge_index` and a batch's `e_id` all follow that order.
    """

    node_sets: dict[str, NodeSet]
    edge_sets: dict[EdgeType, EdgeSet]
    heterogeneous: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    """Attributes of the whole graph."""

    @classmethod
    def from_pyg(cls, data: Data | HeteroData) -> "Graph":
        """Convert a PyG graph. Node attributes are shared with it, not copied."""
        return cls(*pyg.split(data))

    @property
    def num_nodes(self) -> int:
        """The number of nodes in all sets."""
        return sum(nodes.num_nodes for nodes in self.node_sets.values())

    @property
    def num_edges(self) -> int:
        """The number of directed edges in all sets."""
        return sum(edges.num_edges for edges in self.edge_sets.values())

    @property
    def nodes(self) -> NodeSet:
        """The node set of a homogeneous graph."""
        self._require_homogeneous()
        return next(iter(self.node_sets.values()))

    @property
    def edges(self) -> EdgeSet:
        """The edge set of a homogeneous graph."""
        self._require_homogeneous()
        return next(iter(self.edge_sets.values()))

    @property
    def part(self) -> Part | None:
        """Which part of a partition this is; None for a whole graph."""
        sets: list[NodeSet | EdgeSet] = [*self.node_sets.values(), *self.edge_sets.values()]
        values: list[Any] = [edges.neighbors for edges in self.edge_sets.values()]
        values += [value for each in sets for value in each.attributes.values()]
        return next((value.part for value in values if isinstance(value, Held)), None)

    def require_whole(self, what: str) -> None:
        """Raise `InputError` if this is a part, of which `what` would need the whole."""
        if part := self.part:
            raise needs_whole(what, part.path, part)

    def held_edges(self) -> "Graph":
        """Return all the nodes, and only the edges that are here, numbered among themselves.

        Of a part's node attributes it has those that are whole.
        """
        if self.part is None:
            return self
        node_sets = {
            name: replace(nodes, attributes=_whole(nodes.attributes))
            for name, nodes in self.node_sets.items()
        }
        edge_sets = {name: _held(edges) for name, edges in self.edge_sets.items()}
        return Graph(node_sets, edge_sets, self.heterogeneous)

    def ids(self, node_type: str | None = None) -> NDArray[Any]:
        """Return each node's id in the files that it came from, or else its position.

        The array holds int64 or `str`. `node_type` is needed only where there are several.
        """
        nodes = self._node_set(node_type)
        return nodes.ids.whole() if nodes.ids else np.arange(nodes.num_nodes)

    def positions(self, ids: Iterable[Any], node_type: str | None = None) -> Tensor:
        """Return the positions of the nodes that have these ids, as loaders take and give them."""
        wanted = ids if isinstance(ids, np.ndarray) and ids.ndim == 1 else listed(ids)
        found = self._node_set(node_type).find(wanted)
        if len(unknown := np.flatnonzero(found < 0)):
            raise InputError(
                f"ids that no node has: {len(unknown):,}. The first is "
                f"{listed(wanted)[unknown[0]]!r}, at ids[{unknown[0]}]"
            )
        return torch.from_numpy(found)

    def class_names(self, node_type: str | None = None) -> list[str] | None:
        """Return what each class, or each of several labels, is called; None if only a number."""
        names = self._node_set(node_type).class_names
        return None if names is None else list(names)

    def with_features(self, x: Any) -> "Graph":
        """Return a graph that has these features and shares all else.

        Args:
            x: A tensor or a `Table` with a row per node, or a dict of them by node type.
        """
        source, node_sets = self.source(), dict(self.node_sets)
        for node_type, rows in x.items() if isinstance(x, Mapping) else [(None, x)]:
            name = source.node_types[source.node_set_of(node_type)]
            nodes, shape = node_sets[name], list(getattr(rows, "shape", ()))
            if shape[:1] != [nodes.num_nodes]:
                raise InputError(
                    f"x has shape {shape}, but needs a row for each of {nodes.num_nodes} nodes"
                )
            key = nodes.name_of(Role.FEATURES) or NODE_NAMES[Role.FEATURES]
            node_sets[name] = replace(nodes, attributes=nodes.attributes | {key: rows})
        return replace(self, node_sets=node_sets)

    def topology(self, edge_type: EdgeType) -> Csc:
        """Return one edge set's edges, grouped by destination, without copying."""
        edges = self.edge_sets[edge_type]
        return Csc(self.node_sets[edge_type[0]].num_nodes, edges.offsets, edges.neighbors)

    def source(self) -> Source:
        """Return the sets' sizes and edges, without their attributes."""
        counts = {name: nodes.num_nodes for name, nodes in self.node_sets.items()}
        sets = self.edge_sets.items()
        return Source(
            self.heterogeneous,
            counts,
            {name: self.topology(name) for name, _ in sets},
            {name: edges.timeline for name, edges in sets if edges.timeline},
            frozenset(key for _, edges in sets for key in edges.attributes),
            self.part,
        )

    def to_pyg(self) -> Data | HeteroData:
        """Return the graph as PyG holds it. `edge_index` and widened Tables take new memory.

        Nodes with ids or class names get the attribute `store_row`, by which `from_pyg` keeps them.
        """
        self.require_whole("to_pyg()")
        data = self.attributes_to_pyg()
        for storage in data.stores:
            storage.update({key: widened(value) for key, value in storage.items()})
        storages = self.source().stores(data)
        for edge_type in self.edge_sets:
            storages[edge_type].edge_index = self.topology(edge_type).edge_index()
        provenance.note(self.node_sets, self.edge_sets, storages)
        return data

    def attributes_to_pyg(self) -> Data | HeteroData:
        """Return everything but `edge_index`, without copying."""
        data = HeteroData() if self.heterogeneous else Data()
        storages = self.source().stores(data)
        for name, nodes in self.node_sets.items():
            values = nodes.attributes | nodes.metadata | {"num_nodes": nodes.num_nodes}
            storages[name].update(values)
        for edge_type, edges in self.edge_sets.items():
            values = edges.attributes | edges.metadata
            storages[edge_type].update(values)
        for key, value in self.metadata.items():
            data[key] = value
        return data

    def save(
        self, path: str | os.PathLike[str], time_attr: str | Sequence[str] = USUAL_TIMES
    ) -> None:
        """Write a store, in one step. A store at `path` is replaced; anything else is an error.

        Args:
            time_attr: The store also keeps its edges' order by these times, if it has them, so
                that a loader with this `time_attr` need not sort.
        """
        self.require_whole("save()")
        contents = self.node_sets, self.edge_sets, self.heterogeneous, self.metadata
        stored.save(path, contents, [time_attr] if isinstance(time_attr, str) else time_attr)

    def __repr__(self) -> str:
        sets = f", node_sets={list(self.node_sets)}" if self.heterogeneous else ""
        held = f", part {part.index} of {part.count}" if (part := self.part) else ""
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}{sets}{held})"

    def _node_set(self, node_type: str | None) -> NodeSet:
        names = list(self.node_sets)
        return self.node_sets[names[number_of(node_type, names)]]

    def _require_homogeneous(self) -> None:
        if len(self.node_sets) != 1 or len(self.edge_sets) != 1:
            raise InputError(
                f"this needs a homogeneous graph, but the graph has {len(self.node_sets)} node "
                f"types and {len(self.edge_sets)} edge types"
            )


def _whole(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not isinstance(value, Held)}


def _held(edges: EdgeSet) -> EdgeSet:
    lists: Any = edges.neighbors
    if not isinstance(lists, HeldLists):
        return edges
    attributes = {name: lists.held_of(value) for name, value in edges.attributes.items()}
    return EdgeSet(lists.offsets, lists.values, attributes, {}, edges.schema, edges.timeline)


def open(path: str | os.PathLike[str]) -> Graph:
    """Open a store. Its arrays are memory-mapped, so it may be larger than memory.

    Of a folder that `stoker partition` wrote, each rank of a process group opens its own part.
    """
    return Graph(*stored.load(own_part(Path(path)) if is_partition(path) else path))
