"""Whole-graph degrees of a batch's nodes, which a sample alone cannot tell."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import core, graph
from stoker.errors import InputError
from stoker.topology import Csc


class Degrees:
    """Counted when first asked for. A batch refers to this, but a pickled one does not."""

    def __init__(self, csc: Csc) -> None:
        self._csc = csc
        self._counts: dict[torch.device, Tensor] = {}

    def of(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        if ids.device not in self._counts:
            counts = torch.empty(2, self._csc.num_destinations, dtype=torch.float32, device="cpu")
            graph.count_degrees(self._csc.view(), counts[0], counts[1], core.usable_cores())
            self._counts[ids.device] = counts.to(ids.device)
        others, loops = self._counts[ids.device]
        return others.index_select(0, ids), loops.index_select(0, ids)

    def __deepcopy__(self, memo: Any) -> "Degrees":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()


def whole_graph_degrees(batch: Any) -> tuple[Tensor, Tensor]:
    """For each node of a batch, its edges from other nodes and its self loops, as float32."""
    degrees, ids = getattr(batch, "_whole_graph", (None, Tensor()))
    if not isinstance(degrees, Degrees):
        raise InputError(
            "whole-graph degrees need a homogeneous batch from stoker.NeighborLoader; "
            "call the model with (x, edge_index) to use the sample's own"
        )
    others, loops = degrees.of(ids)
    device = batch.edge_index.device if "edge_index" in batch else ids.device
    return others.to(device), loops.to(device)
