"""Gives a topology the cumulative weights that a weighted draw searches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from stoker._native.engine import graph
from stoker.graph.sets import widened
from stoker.graph.source import PygData, Source
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_tensor, check_ids


def weights_in(source: Source, data: PygData, key: str | None) -> list[Any]:
    """By edge set, or None. As in PyG, an edge type without the weights is sampled uniformly."""
    if key is None:
        return [None] * len(source.edge_types)
    stores = source.edge_stores(data)
    if not any(key in store for store in stores):
        raise InputError(f"weight_attr is {key!r}, but the edges have no such attribute")
    return [store.get(key) for store in stores]


def require_weight_for_each(shape: Sequence[int], count: int, key: str, unit: str) -> None:
    if tuple(shape) not in ((count,), (count, 1)):
        raise InputError(
            f"{key} has shape {list(shape)}, but must hold one weight for each of the "
            f"{count} {unit}"
        )


def weigh(csc: Csc, values: Any, key: str, threads: int, unit: str = "edges") -> Csc:
    weights = as_tensor(widened(values)).detach()
    require_weight_for_each(weights.shape, csc.num_edges, key, unit)
    weights = weights.reshape(-1).to("cpu", torch.float64)
    if (wrong := ~(weights.isfinite() & (weights >= 0))).any():
        at = int(wrong.nonzero()[0])
        raise InputError(
            f"{key}[{at}] is {weights[at]:g}, but a weight must be finite and not negative"
        )
    if csc.edge_ids is not None:
        check_ids(csc.edge_ids, "the graph is damaged: its edge id ", len(weights), "it", unit)
        weights = weights[csc.edge_ids]
    if not (kept := weights > 0).all():  # Edges of weight 0 go, so that no fanout can take them.
        csc, weights = csc.only(kept), weights[kept]
    cumulative = torch.zeros(csc.num_edges + 1, dtype=torch.int64, device="cpu")
    if not graph.weigh_edges(csc.view(), weights, cumulative, threads) and csc.times is not None:
        # Time may leave only the lightest to choose from.
        raise InputError(
            f"{key} spans too wide a range to draw by time: none may be under 2^-61 of its node's "
            "heaviest times its node's degree; clamp them, or use temporal_strategy='last'"
        )
    return replace(csc, cumulative_weights=cumulative)
