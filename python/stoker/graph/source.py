"""The one traversal of PyG's objects: as numbered node sets and edge sets, typed or not."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import EdgeStorage, NodeStorage

from stoker.graph import provenance
from stoker.graph.part import Part
from stoker.graph.reverses import reverse_types
from stoker.graph.sets import EdgeType
from stoker.graph.shapes import Attributes, count_node_types, count_nodes, split_attributes
from stoker.graph.timeline import Timeline
from stoker.graph.topology import Csc, topology_of
from stoker.runtime.errors import InputError
from stoker.store.manifest import EDGE_TYPE, NODE_TYPE

PygData = Data | HeteroData


class Stop(NamedTuple):
    """A storage, the numbers of the sets that it holds, and its keys by what they follow."""

    store: Any
    node_set: int | None
    edge_set: int | None
    keys: Attributes


@dataclass
class Source:
    """A graph's sets and edges. Its attributes may change, so they are read from a `Data`."""

    heterogeneous: bool
    num_nodes: dict[str, int]
    topology: dict[EdgeType, Csc]
    timelines: dict[EdgeType, Timeline] = field(default_factory=dict)
    edge_keys: frozenset[str] = frozenset()
    """In a homogeneous graph, attributes that are known to follow the edges."""
    part: Part | None = None
    node_types: list[str] = field(init=False)
    edge_types: list[EdgeType] = field(init=False)

    def __post_init__(self) -> None:
        self.node_types, self.edge_types = list(self.num_nodes), list(self.topology)

    def node_stores(self, data: PygData) -> list[NodeStorage]:
        return [data[name] for name in self.node_types] if self.heterogeneous else [data._store]

    def edge_stores(self, data: Any) -> list[EdgeStorage]:
        return [data[name] for name in self.edge_types] if self.heterogeneous else [data._store]

    def stores(self, data: PygData) -> dict[str | EdgeType, Any]:
        """By node type and edge type."""
        names: list[str | EdgeType] = [*self.node_types, *self.edge_types]
        return dict(zip(names, [*self.node_stores(data), *self.edge_stores(data)], strict=True))

    def walk(self, data: PygData) -> Iterator[Stop]:
        """Checks the attributes as they are now. A homogeneous graph is a single stop."""
        nodes = list(self.num_nodes.values())
        edges = [csc.num_edges for csc in self.topology.values()]
        if not self.heterogeneous:
            yield Stop(
                data._store, 0, 0, split_attributes(data._store, nodes[0], edges[0], self.edge_keys)
            )
            return
        for number, store in enumerate(self.node_stores(data)):
            yield Stop(store, number, None, split_attributes(store, num_nodes=nodes[number]))
        for number, links in enumerate(self.edge_stores(data)):
            yield Stop(links, None, number, split_attributes(links, num_edges=edges[number]))

    def is_like(self, other: "Source") -> bool:
        """Whether it has the same nodes, and the same edges in the same order."""

        def same(ours: Csc, theirs: Csc) -> bool:
            pairs = zip_longest(ours.arrays, theirs.arrays)
            return all(
                a is b or (a is not None and b is not None and torch.equal(a, b)) for a, b in pairs
            )

        return (
            (self.heterogeneous, self.num_nodes) == (other.heterogeneous, other.num_nodes)
            and self.topology.keys() == other.topology.keys()
            and all(same(csc, other.topology[name]) for name, csc in self.topology.items())
        )

    def node_set_of(self, node_type: str | None) -> int:
        return number_of(node_type, self.node_types)

    def size_of(self, edge_type: EdgeType) -> tuple[int, int]:
        return self.num_nodes[edge_type[0]], self.num_nodes[edge_type[2]]

    def reverses_of(self, number: int) -> list[int]:
        """The edge sets that may hold the reverses of this one's edges."""
        return [
            self.edge_types.index(name)
            for name in reverse_types(self.edge_types[number], self.edge_types)
        ]


def number_of(node_type: str | None, node_types: list[str]) -> int:
    """The type may be left out where there is only one."""
    if node_type is None and len(node_types) == 1:
        return 0
    if node_type is None or node_type not in node_types:
        raise InputError(f"the node type is {node_type!r}, but the types are {node_types}")
    return node_types.index(node_type)


def template_of(data: PygData) -> PygData:
    """A shallow copy for batches to start from, without what is true only of the whole."""
    template = copy.copy(data)
    if isinstance(template, Batch):  # Its `batch_size` would count graphs, and not seeds.
        object.__setattr__(template, "__class__", type(template).__bases__[-1])
    for store in template.stores:
        provenance.forget(store)
        for key in ("num_edges", "num_sampled_nodes", "num_sampled_edges"):
            del store[key]
    return template


def as_class(data: PygData, kind: Any) -> PygData:
    """A new `kind` that shares all the attributes of `data`."""
    base = HeteroData if isinstance(data, HeteroData) else Data
    other: PygData = kind()
    if not isinstance(other, base):
        raise InputError(f"custom_cls is {kind!r}, but this graph needs a {base.__name__}")
    for store in data.stores:
        (other.stores[0] if store._key is None else other[store._key]).update(store)
    return other


def read_source(data: Any, threads: int | None = None) -> Source:
    if isinstance(data, Data):
        counts, edges = {NODE_TYPE: count_nodes(data._store)}, {EDGE_TYPE: data._store}
    elif isinstance(data, HeteroData):
        counts, edges = count_node_types(data), dict(data.edge_items())
    else:
        raise InputError(f"data is a {type(data).__name__}, not a Data, HeteroData or Graph")
    topology = {
        name: topology_of(storage, (counts[name[0]], counts[name[2]]), threads)
        for name, storage in edges.items()
    }
    return Source(isinstance(data, HeteroData), counts, topology)
