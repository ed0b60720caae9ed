"""Takes a PyG graph apart into node sets and edge sets."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, NodeStorage
from torch_geometric.typing import TensorFrame

from stoker.graph import provenance
from stoker.graph.sets import Contents, EdgeSet, EdgeType, NodeSet
from stoker.graph.shapes import sliced_dim
from stoker.graph.source import read_source
from stoker.graph.topology import Csc, entries_of, topology_key
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_tensor
from stoker.table import Table


def split(data: Data | HeteroData) -> Contents:
    if not isinstance(data, Data | HeteroData):
        raise InputError(f"a graph must be PyG's Data or HeteroData, not {type(data).__name__}")
    source = read_source(data)
    node_sets: dict[str, NodeSet] = {}
    edge_sets: dict[EdgeType, EdgeSet] = {}
    metadata = _values(data._global_store, data._global_store) if source.heterogeneous else {}
    for store, node_set, edge_set, keys in source.walk(data):
        owner: NodeSet | EdgeSet
        if node_set is not None:
            name = source.node_types[node_set]
            owner = node_sets[name] = _node_set(store, keys.node, source.num_nodes[name])
        if edge_set is not None:
            edge_type = source.edge_types[edge_set]
            owner = edge_sets[edge_type] = _edge_set(store, keys.edge, source.topology[edge_type])
        (owner.metadata if source.heterogeneous else metadata).update(_values(store, keys.other))
    provenance.restore(node_sets, edge_sets, metadata, source.stores(data))
    return node_sets, edge_sets, source.heterogeneous, metadata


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
    if isinstance(value, TensorFrame):
        return value[order.long()]
    if isinstance(value, Tensor):
        return value.index_select(dim, order.to(value.device))
    return [value[position] for position in order.tolist()]
