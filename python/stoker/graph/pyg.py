"""Takes a PyG graph apart into node sets and edge sets."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, NodeStorage

from stoker.graph import provenance
from stoker.graph.sets import EdgeSet, EdgeType, NodeSet, Parts
from stoker.graph.shapes import count_node_types, count_nodes, sliced_dim, split_attributes
from stoker.graph.topology import Csc, entries_of, topology_key, topology_of
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_tensor
from stoker.store.manifest import EDGE_TYPE, NODE_TYPE
from stoker.table import Table


def split(data: Data | HeteroData) -> Parts:
    if not isinstance(data, Data | HeteroData):
        raise InputError(f"a graph must be PyG's Data or HeteroData, not {type(data).__name__}")
    parts = _split_homogeneous(data) if isinstance(data, Data) else _split_heterogeneous(data)
    node_sets, edge_sets, _, metadata = parts
    storages = storages_of(data, [*node_sets, *edge_sets])
    provenance.restore(node_sets, edge_sets, metadata, storages)
    return parts


def storages_of(data: Data | HeteroData, keys: Iterable[str | EdgeType]) -> dict[Any, Any]:
    """By node type and edge type. A homogeneous graph has one storage for both."""
    return {key: data[key] if isinstance(data, HeteroData) else data._store for key in keys}


def _split_homogeneous(data: Data) -> Parts:
    storage = data._store
    count = count_nodes(storage)
    csc = topology_of(storage, (count, count))
    keys = split_attributes(storage, count, csc.num_edges)
    nodes, edges = _node_set(storage, keys.node, count), _edge_set(storage, keys.edge, csc)
    return {NODE_TYPE: nodes}, {EDGE_TYPE: edges}, False, _values(storage, keys.other)


def _split_heterogeneous(data: HeteroData) -> Parts:
    counts = count_node_types(data)
    node_sets, edge_sets = {}, {}
    for name, storage in data.node_items():
        keys = split_attributes(storage, num_nodes=counts[name])
        node_sets[name] = _node_set(storage, keys.node, counts[name])
        node_sets[name].metadata |= _values(storage, keys.other)
    for edge_type, edges in data.edge_items():
        csc = topology_of(edges, (counts[edge_type[0]], counts[edge_type[2]]))
        keys = split_attributes(edges, num_edges=csc.num_edges)
        edge_sets[edge_type] = _edge_set(edges, keys.edge, csc)
        edge_sets[edge_type].metadata |= _values(edges, keys.other)
    return node_sets, edge_sets, True, _values(data._global_store, data._global_store)


def _node_set(storage: NodeStorage, keys: list[str], count: int) -> NodeSet:
    return NodeSet(count, *_rows_and_rest(storage, _values(storage, keys)))


def _edge_set(storage: EdgeStorage, keys: list[str], csc: Csc) -> EdgeSet:
    values = _values(storage, keys)
    if (key := topology_key(storage)) in ("adj", "adj_t") and "edge_weight" not in storage:
        weights = entries_of(storage[key])[2]
        if weights is not None and not (weights == 1).all():
            values["edge_weight"] = weights
    if csc.edge_ids is not None:
        values = {
            key: _reorder(value, csc.edge_ids, _dim(storage, key)) for key, value in values.items()
        }
    return EdgeSet(csc.offsets, csc.neighbors, *_rows_and_rest(storage, values))


def _values(storage: BaseStorage, keys: Iterable[str]) -> dict[str, Any]:
    values = {key: storage[key] for key in keys}
    for key, value in values.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            values[key] = as_tensor(value)
        elif isinstance(value, np.ndarray | np.generic):
            values[key] = value.tolist()
        elif isinstance(value, Tensor) and value.layout != torch.strided:
            raise InputError(f"{key} is sparse, but attributes must be dense; use .to_dense()")
    return values


def _rows_and_rest(
    storage: BaseStorage, values: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    rows = {
        k: v for k, v in values.items() if isinstance(v, Tensor | Table) and _dim(storage, k) == 0
    }
    return rows, {key: value for key, value in values.items() if key not in rows}


def _dim(storage: BaseStorage, key: str) -> int:
    return (key in storage and sliced_dim(storage, key)) or 0


def _reorder(value: Any, order: Tensor, dim: int) -> Any:
    if isinstance(value, Table):
        return value.gather(order)
    if isinstance(value, Tensor):
        return value.index_select(dim, order.to(value.device))
    return [value[position] for position in order.tolist()]
