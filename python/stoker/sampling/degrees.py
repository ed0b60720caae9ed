"""Whole-graph degrees of a batch's nodes, which a sample alone cannot tell."""

from typing import Any

import torch
from torch import Tensor

from stoker._native.engine import core, graph
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.sampling.attributes import Attribute

_EDGES_AT_ONCE = 1 << 22


class Degrees:
    """Counted when first asked for, and shared by all the batches of a graph."""

    def __init__(self, csc: Csc) -> None:
        self._csc = csc
        self._weights: Any = None
        self._version: int | None = None
        self._last_weighted: Degrees | None = None
        self._counts: dict[torch.device, Tensor] = {}
        self._sums: dict[torch.device, Tensor] = {}

    def weighted_by(self, weights: Any) -> "Degrees":
        """For one pass over a graph with this `edge_weight`, which may differ in the next."""
        if weights is None:
            return self
        # Only a tensor can tell whether it has been written to.
        tracked = isinstance(weights, Tensor) and not weights.is_inference()
        last, version = self._last_weighted, weights._version if tracked else None
        if last is None or last._weights is not weights or not tracked or last._version != version:
            last = self._last_weighted = Degrees(self._csc)
            last._weights, last._version, last._counts = weights, version, self._counts
        return last

    def counts(self, ids: Tensor) -> Tensor:
        if ids.device not in self._counts:
            counts = torch.empty(2, self._csc.num_destinations, dtype=torch.float32, device="cpu")
            graph.count_degrees(self._csc.view(), counts[0], counts[1], core.usable_cores())
            self._counts[ids.device] = counts.to(ids.device)
        return self._counts[ids.device].index_select(1, ids)

    def sums(self, ids: Tensor) -> Tensor:
        if self._weights is None:
            raise InputError(
                "the batch has an edge_weight but its graph has none, so the weighted degrees are "
                "unknown; set edge_weight on the loader's data, or call the model with "
                "(x, edge_index, edge_weight) to use the sample's own"
            )
        # Weights that are being learned change with every step.
        if ids.device not in self._sums or getattr(self._weights, "requires_grad", False):
            self._sums[ids.device] = _sums(self._csc, self._weights).to(ids.device)
        return self._sums[ids.device].index_select(1, ids)

    def __deepcopy__(self, memo: Any) -> "Degrees":
        return self


def _sums(csc: Csc, weights: Any) -> Tensor:
    """A piece at a time, since the edges and their weights may be files larger than memory."""
    others, loops, last_loop = (
        torch.zeros(csc.num_destinations, dtype=torch.float64, device="cpu") for _ in range(3)
    )
    for start in range(0, csc.num_edges, _EDGES_AT_ONCE):
        stop = min(start + _EDGES_AT_ONCE, csc.num_edges)
        targets = torch.repeat_interleave(csc.offsets.clamp(start, stop).diff())
        if csc.edge_ids is None:
            edge_ids = torch.arange(start, stop, device="cpu")
        else:
            edge_ids = csc.edge_ids[start:stop].long()
        values = torch.as_tensor(Attribute(weights, 0).select(edge_ids))
        values = values.to("cpu", torch.float64).reshape(stop - start)
        own = csc.neighbors[start:stop] == targets
        others.index_add_(0, targets, values.masked_fill(own, 0))
        looped, loop_weights = targets[own], values[own]
        loops.index_add_(0, looped, loop_weights)
        nodes, repeats = looped.unique_consecutive(return_counts=True)
        last_loop[nodes] = loop_weights[repeats.cumsum(0) - 1]
    return torch.stack([others, loops, last_loop]).float()
