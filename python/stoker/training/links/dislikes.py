"""Edges that say no: those whose weight is not above zero."""

import torch
from torch import Tensor

from stoker.graph import EdgeSet, EdgeType, Graph
from stoker.graph.reverses import reverse_types
from stoker.graph.sets import widened
from stoker.runtime.errors import InputError
from stoker.store.columns import Role


def dislikes_of(graph: Graph) -> dict[EdgeType, Tensor]:
    """A mask for each type that has any. A reverse type without weights mirrors its partner's."""
    weights = {name: weights_of(name, edges) for name, edges in graph.edge_sets.items()}
    found = {}
    for name, values in weights.items():
        if values is None or not (values <= 0).any():
            continue
        keys = _keys(graph, name)
        # A pair that is rated more than once goes by its total.
        distinct, places = keys.unique(return_inverse=True)
        disliked = places.bincount(values.double()) <= 0
        found[name] = disliked[places]
        for mirror in reverse_types(name, list(weights)):
            if weights[mirror] is None:
                mirrored = torch.isin(_keys(graph, mirror, flipped=True), distinct[disliked])
                found[mirror] = mirrored | found.get(mirror, False)
    return found


def weights_of(name: EdgeType, edges: EdgeSet) -> Tensor | None:
    """Their weights, or else PyG's `edge_label` if it holds signs and not classes."""
    weights: Tensor | None = widened(edges.column(Role.WEIGHT))
    if weights is None:
        labels: Tensor | None = widened(edges.attributes.get("edge_label"))
        if labels is None or labels.numel() != edges.num_edges or (labels > 1).any():
            return None
        return labels.flatten()
    if weights.numel() != edges.num_edges:
        raise InputError(
            f"edge_weight of {','.join(name)} has shape {list(weights.shape)}, but must hold one "
            "number for each edge; name it edge_attr"
        )
    return weights.flatten()


def _keys(graph: Graph, name: EdgeType, *, flipped: bool = False) -> Tensor:
    sizes = [graph.node_sets[end].num_nodes for end in name[::2]]
    sources, targets = graph.edge_sets[name].edge_index(sizes[0])
    keys: Tensor = targets * sizes[0] + sources if flipped else sources * sizes[1] + targets
    return keys
