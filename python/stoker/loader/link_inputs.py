"""Reads a link loader's `edge_label_index` and `edge_label`, or says what is wrong with them."""

from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.typing import DEFAULT_REL

from stoker.graph import EdgeType
from stoker.graph.source import PygData, Source
from stoker.graph.topology import Csc, topology_key
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import derive
from stoker.runtime.tensors import as_ids, as_tensor, check_ids


class LabelEdges(NamedTuple):
    edge_type: EdgeType
    edges: Tensor
    own: bool
    """Whether they are all the graph's edges of that type."""


def read_label_edges(source: Source, data: PygData, given: Any) -> LabelEdges:
    if not source.heterogeneous:
        edge_type = source.edge_types[0]
    elif isinstance(given, list | tuple) and given and all(isinstance(p, str) for p in given):
        edge_type, given = _find_type(source, given, may_be_new=False), None
    elif isinstance(given, list | tuple) and len(given) == 2:
        edge_type, given = _find_type(source, given[0], given[1] is not None), given[1]
    else:
        raise InputError(
            "in a heterogeneous graph, edge_label_index must be an edge type or (type, edges)"
        )
    if given is None:
        return LabelEdges(edge_type, _all_edges(source, data, edge_type), True)
    try:
        edges = as_tensor(given)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"edge_label_index is {given!r:.60}, but must be node ids") from None
    if edges.dim() != 2 or len(edges) != 2:
        raise InputError(f"edge_label_index has shape {list(edges.shape)}, but must be [2, edges]")
    edges = _plain_ids(edges)
    for row, name in enumerate(edge_type[::2]):
        whole = f"the type {name!r}" if source.heterogeneous else "the graph"
        check_ids(edges[row], f"edge_label_index[{row}]", source.num_nodes[name], whole, "nodes")
    return LabelEdges(edge_type, edges, False)


def read_labels(given: Any, edges: Tensor) -> Tensor | None:
    if given is None:
        return None
    labels = as_tensor(given)
    if labels.shape[:1] != edges.shape[1:]:
        raise InputError(
            f"edge_label has shape {list(labels.shape)}, but edge_label_index has "
            f"{edges.size(1)} edges"
        )
    return labels if len(labels) else None  # PyG asks for their minimum.


def _find_type(source: Source, name: Any, may_be_new: bool) -> EdgeType:
    """As in PyG, a type may be shortened to its relation or its two ends, if that is unique.

    Pairs that are given may be of a type that the graph lacks, between nodes that it has.
    """
    parts = tuple(name) if isinstance(name, list | tuple) else (name,)
    names = all(isinstance(part, str) for part in parts)
    found = [t for t in source.edge_types if names and parts in (t, t[::2], t[1:2])]
    if len(found) == 1:
        return found[0]
    new = may_be_new and names and not found and len(parts) in (2, 3)
    if new and {parts[0], parts[-1]} <= set(source.node_types):
        return parts[0], parts[1] if len(parts) == 3 else DEFAULT_REL, parts[-1]
    raise InputError(
        f"edge_label_index names {name!r:.60}, but must name one of {source.edge_types}, or give "
        f"(type, edges) for a new type between two of {source.node_types}"
    )


def _all_edges(source: Source, data: PygData, edge_type: EdgeType) -> Tensor:
    """In the order that `e_id` counts."""
    if source.part:
        raise InputError("a part of a partition lacks most of the edges; give edge_label_index")
    store = source.edge_stores(data)[source.edge_types.index(edge_type)]
    if topology_key(store) == "edge_index":
        return _plain_ids(as_tensor(store.edge_index))
    return derive(Csc.edge_index, source.topology[edge_type])


def _plain_ids(edges: Any) -> Tensor:
    plain = edges.as_tensor() if hasattr(edges, "as_tensor") else edges
    return as_ids(plain, "edge_label_index").cpu()
