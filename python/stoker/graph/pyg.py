"""Takes a PyG graph apart into node sets and edge sets."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, NodeStorage

from stoker.errors import InputError
from stoker.formats.manifest import EDGE_TYPE, NODE_TYPE
from stoker.graph.sets import EdgeSet, NodeSet, Parts
from stoker.table import Table
from stoker.tensors import as_tensor
from stoker.topology import (
    count_nodes,
    entries_of,
    sliced_dim,
    split_attributes,
    topology_key,
    topology_of,
)


def split(data: Data | HeteroData) -> Parts:
    if isinstance(data, Data):
        storage = data._store
        keys = split_attributes(storage)
        nodes = _node_set(storage, keys.node)
        edges = _edge_set(storage, keys.edge, (nodes.num_nodes, nodes.num_nodes))
        return {NODE_TYPE: nodes}, {EDGE_TYPE: edges}, False, _values(storage, keys.other)
    if not isinstance(data, HeteroData):
        raise InputError(f"a graph must be PyG's Data or HeteroData, not {type(data).__name__}")

    for edge_type in data.edge_types:
        for name in {edge_type[0], edge_type[2]} - set(data.node_types):
            raise InputError(f"{edge_type} joins unknown nodes; set data[{name!r}].num_nodes")
    node_sets, edge_sets = {}, {}
    for name, storage in data.node_items():
        keys = split_attributes(storage)
        node_sets[name] = _node_set(storage, keys.node)
        node_sets[name].metadata |= _values(storage, keys.other)
    for edge_type, storage in data.edge_items():
        keys = split_attributes(storage)
        size = node_sets[edge_type[0]].num_nodes, node_sets[edge_type[2]].num_nodes
        edge_sets[edge_type] = _edge_set(storage, keys.edge, size)
        edge_sets[edge_type].metadata |= _values(storage, keys.other)
    return node_sets, edge_sets, True, _values(data._global_store, data._global_store)


def _node_set(storage: NodeStorage, keys: list[str]) -> NodeSet:
    return NodeSet(count_nodes(storage), *_rows_and_rest(storage, _values(storage, keys)))


def _edge_set(storage: EdgeStorage, keys: list[str], size: tuple[int, int]) -> EdgeSet:
    csc = topology_of(storage, size)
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
