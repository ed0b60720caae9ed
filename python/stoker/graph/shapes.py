"""Tells by their shapes, as PyG does, which attributes follow nodes and which follow edges."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage, NodeStorage
from torch_geometric.typing import TensorFrame

from stoker.runtime.errors import InputError

# In PyG's order of precedence.
TOPOLOGY_KEYS = ("adj", "adj_t", "edge_index")

# PyG passes through an array that fits nothing. Under these names it must be a mistake.
_NODE_KEYS = ("y", "pos", "n_id", "train_mask", "val_mask", "test_mask")
_EDGE_KEYS = ("edge_attr", "edge_weight", "edge_type", "e_id")


class Attributes(NamedTuple):
    """A storage's keys by what they follow. The topology and its counts are in none of them."""

    node: list[str]
    edge: list[str]
    other: list[str]


def count_nodes(storage: NodeStorage) -> int:
    """PyG's count, except that an `x` that is no tensor, such as a table, is counted too."""
    if "num_nodes" not in storage and (rows := _length(storage, "x")) is not None:
        return rows
    if (count := storage.num_nodes) is None:
        raise InputError("the number of nodes is unknown; set num_nodes")
    return int(count)


def count_node_types(data: HeteroData) -> dict[str, int]:
    """Merely reading `data[name]` makes an empty type, which has no nodes."""
    joined = {name: edge_type for edge_type in data.edge_types for name in edge_type[::2]}
    filled = {name for name, storage in data.node_items() if len(storage)}
    for name in joined.keys() - filled:
        raise InputError(f"{joined[name]} joins unknown nodes; set data[{name!r}].num_nodes")
    return {name: count_nodes(nodes) if name in filled else 0 for name, nodes in data.node_items()}


def split_attributes(
    storage: BaseStorage,
    num_nodes: int | None = None,
    num_edges: int | None = None,
    edge_keys: Container[str] = (),
) -> Attributes:
    """Sorts keys by length, and by name where nodes and edges are as many.

    A count is None where the storage holds no such things.
    """
    found = Attributes([], [], [])
    for key in storage:
        if key in (*TOPOLOGY_KEYS, "num_nodes", "num_edges"):
            continue
        length = _length(storage, key)
        per_node = length is not None and length == num_nodes
        per_edge = length is not None and length == num_edges
        # PyG counts the nodes by `x`, so it alone can follow nothing else.
        if key == "x" and None not in (length, num_nodes) and not per_node:
            raise InputError(f"x has {length} rows, but the graph has {num_nodes} nodes")
        if per_edge and (not per_node or "edge" in key or key == "e_id" or key in edge_keys):
            found.edge.append(key)
        elif per_node:
            found.node.append(key)
        else:
            found.other.append(key)
            counts = [(num_nodes, "nodes"), (num_edges, "edges")][:: -1 if key in _EDGE_KEYS else 1]
            usual = key in _NODE_KEYS + _EDGE_KEYS and counts[0][0] is not None
            if usual and length is not None and not _fits_something_else(storage, key, length):
                has = " and ".join(f"{count} {unit}" for count, unit in counts if count is not None)
                raise InputError(
                    f"{key} has {length} rows, but the graph has {has}; give it a row for each, or "
                    "another name if it belongs to the whole graph"
                )
    return found


def sliced_dim(storage: BaseStorage, key: str) -> int | None:
    """The dimension of an array attribute that runs over nodes or edges."""
    value = storage[key]
    if not isinstance(value, Tensor | np.ndarray):
        return 0
    dim = storage._parent().__cat_dim__(key, value, storage)
    return dim % value.ndim if isinstance(dim, int) and value.ndim else None


def _fits_something_else(storage: BaseStorage, key: str, length: int) -> bool:
    """Whether it has a row per graph, or per column of an index such as `edge_label_index`."""
    indices = (name for name in storage if "index" in name or name == "face")
    if length == 1 or any(_length(storage, name) == length for name in indices):
        return True
    data: Any = storage._parent()
    # A `Batch` notes where each graph's part of an attribute ends, and a part may be several rows.
    parts = data._slice_dict if "_slice_dict" in vars(data.stores[0]) else {}
    ends = (parts.get(storage._key, {}) if storage._key else parts).get(key)
    if isinstance(ends, Tensor):
        return length in (len(ends) - 1, int(ends[-1]))
    graphs = max(map(_count_graphs, data.node_stores), default=0)
    return graphs > 1 and length >= graphs and length % graphs == 0


def _count_graphs(nodes: BaseStorage) -> int:
    pointers, owners = nodes.get("ptr"), nodes.get("batch")
    if isinstance(pointers, Tensor):
        return pointers.numel() - 1
    return int(owners.max()) + 1 if isinstance(owners, Tensor) and owners.numel() else 1


def _length(storage: BaseStorage, key: str) -> int | None:
    value = storage.get(key)
    if isinstance(value, list | tuple | TensorFrame):
        return len(value)
    # pandas indexes by label and not by position, so its objects pass through, as in PyG.
    if not hasattr(value, "shape") or hasattr(value, "iloc") or not len(value.shape):
        return None
    dim = sliced_dim(storage, key)
    return None if dim is None else int(value.shape[dim])
