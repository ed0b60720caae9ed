"""A loader's graph as numbered node sets and edge sets, whatever it was given as."""

import copy
from dataclasses import dataclass, field
from typing import Any

from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import EdgeStorage, NodeStorage

from stoker.graph import EdgeType, Graph, provenance
from stoker.graph.reverses import reverse_types
from stoker.graph.shapes import count_node_types, count_nodes
from stoker.graph.topology import Csc, topology_of
from stoker.runtime.errors import InputError
from stoker.store.manifest import EDGE_TYPE, NODE_TYPE

PygData = Data | HeteroData


@dataclass
class Source:
    """What is fixed when a loader is made. Attributes are not: they are read from `loader.data`."""

    heterogeneous: bool
    num_nodes: dict[str, int]
    topology: dict[EdgeType, Csc]
    node_types: list[str] = field(init=False)
    edge_types: list[EdgeType] = field(init=False)

    def __post_init__(self) -> None:
        self.node_types, self.edge_types = list(self.num_nodes), list(self.topology)

    def node_stores(self, data: PygData) -> list[NodeStorage]:
        return [data[name] for name in self.node_types] if self.heterogeneous else [data._store]

    def edge_stores(self, data: Any) -> list[EdgeStorage]:
        return [data[name] for name in self.edge_types] if self.heterogeneous else [data._store]

    def size_of(self, edge_type: EdgeType) -> tuple[int, int]:
        return self.num_nodes[edge_type[0]], self.num_nodes[edge_type[2]]

    def reverses_of(self, number: int) -> list[int]:
        """The edge sets that may hold the reverses of this one's edges."""
        return [
            self.edge_types.index(name)
            for name in reverse_types(self.edge_types[number], self.edge_types)
        ]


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


def read_source(data: Any, threads: int) -> tuple[Source, PygData]:
    """The source, and the object that holds its attributes."""
    if isinstance(data, Graph):
        counts = {name: nodes.num_nodes for name, nodes in data.node_sets.items()}
        topology = {
            name: Csc(counts[name[0]], edges.offsets, edges.neighbors)
            for name, edges in data.edge_sets.items()
        }
        return Source(data.heterogeneous, counts, topology), data.attributes_to_pyg()
    if isinstance(data, tuple):
        raise NotImplementedError("data=(FeatureStore, GraphStore) is not implemented")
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
    return Source(isinstance(data, HeteroData), counts, topology), data
