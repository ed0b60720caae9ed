"""PyG's `NegativeSampling`, drawn from a batch's key."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from stoker._native.engine.negatives import Candidates, NegativePlan
from stoker.graph.timeline import in_time_order
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.sampling.weights import weigh


class Negatives:
    def __init__(
        self,
        wanted: NegativeSampling,
        size: tuple[int, int],
        times: Sequence[Tensor | None],
        rejected: list[Csc],
    ) -> None:
        """`size` and `times` are of the sources and the destinations.

        No negative is an edge of `rejected`.
        """
        self._amount, self._triplet = wanted.amount, wanted.is_triplet()
        self._ends = (
            size[0] if self._triplet else _hub(size[0], times[0], wanted.src_weight, "src_weight"),
            _hub(size[1], times[1], wanted.dst_weight, "dst_weight"),
        )
        self._rejected = rejected

    def after(
        self, sources: Tensor, destinations: Tensor, times: Tensor | None, key: int
    ) -> tuple[Tensor, Tensor]:
        """The positives' ends, then the negatives'. Triplets add destinations only, in rounds."""
        # A plan holds addresses, which change when the arrays are sent to another process.
        plan = NegativePlan(
            _candidates(self._ends[0]),
            _candidates(self._ends[1]),
            tuple(csc.view() for csc in self._rejected),
        )
        drawn = sources.new_empty(2, math.ceil(len(sources) * self._amount))
        if self._triplet:
            plan.draw_destinations(key, sources, drawn[1], times)
        else:
            plan.draw_pairs(key, drawn[0], drawn[1], times)
            sources = torch.cat([sources, drawn[0]])
        return sources, torch.cat([destinations, drawn[1]])


def _hub(count: int, times: Tensor | None, weights: Tensor | None, name: str) -> Csc | int:
    """Drawing a node by time or weight is drawing a neighbour of a hub that all of them lead to."""
    if times is None and weights is None:
        return count
    hub = Csc(count, torch.tensor([0, count], device="cpu"), torch.arange(count, device="cpu"))
    if times is not None:
        hub = in_time_order(hub, None, times, threads=1)
    if weights is not None:
        hub = weigh(hub, weights, name, threads=1, unit="nodes")
        if not hub.num_edges:
            raise InputError(f"{name} is 0 for every node, so no negative can be drawn")
    return hub


def _candidates(hub: Csc | int) -> Candidates:
    if isinstance(hub, int):
        return Candidates(hub)
    return Candidates(hub.neighbors, hub.cumulative_weights, hub.times)
