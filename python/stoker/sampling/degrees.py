"""Whole-graph degrees of a batch's nodes, which a sample alone cannot tell."""

from typing import Any

import torch
from torch import Tensor

from stoker._native.engine import core, graph
from stoker.graph.lists import ArrayReader, Lists
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.sampling.attributes import Attribute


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
            self._counts[ids.device] = count_degrees(self._csc, core.usable_cores()).to(ids.device)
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


def count_degrees(csc: Csc, threads: int) -> Tensor:
    """Each node's edges from others, and from itself."""
    counts = torch.empty(2, csc.num_destinations, dtype=torch.float32, device="cpu")
    for piece in Lists(Csc(csc.num_sources, csc.offsets, csc.neighbors)).pieces():
        others, loops = counts[:, piece.nodes]
        graph.count_degrees(piece.csc.view(), others, loops, threads, piece.first_node)
    return counts


def _sums(csc: Csc, weights: Any) -> Tensor:
    """A piece at a time, since the edges and their weights may be files larger than memory."""
    sums = torch.empty(3, csc.num_destinations, dtype=torch.float32, device="cpu")
    reader = ArrayReader(weights) if isinstance(weights, Tensor) else None
    for piece in Lists(csc).pieces():
        own = piece.csc
        ids = torch.arange(own.num_edges, device="cpu") if own.edge_ids is None else own.edge_ids
        if reader and reader.file and own.num_edges:
            # A store's edges move only within their lists, so these ids lie close together.
            low, high = map(int, ids.aminmax())
            values = reader.between(piece.first_edge + low, piece.first_edge + high + 1)[ids - low]
        else:
            values = torch.as_tensor(Attribute(weights, 0).select(ids.long() + piece.first_edge))
        values = values.to("cpu", torch.float64).reshape(own.num_edges)
        others, loops, last_loop = (values.new_zeros(own.num_destinations) for _ in range(3))
        targets = torch.repeat_interleave(own.offsets.diff())
        is_loop = own.neighbors == targets + piece.first_node
        others.index_add_(0, targets, values.masked_fill(is_loop, 0))
        looped, loop_weights = targets[is_loop], values[is_loop]
        loops.index_add_(0, looped, loop_weights)
        nodes, repeats = looped.unique_consecutive(return_counts=True)
        last_loop[nodes] = loop_weights[repeats.cumsum(0) - 1]
        sums[:, piece.nodes] = torch.stack([others, loops, last_loop])
    return sums
