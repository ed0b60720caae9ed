"""PyG's `NegativeSampling`, drawn from a batch's key."""

import math

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from stoker._native.engine.negatives import Candidates, NegativePlan
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.sampling.weights import weigh


class Negatives:
    def __init__(
        self, wanted: NegativeSampling, size: tuple[int, int], rejected: list[Csc]
    ) -> None:
        """`size` counts the sources and the destinations. No negative is an edge of `rejected`."""
        self._amount, self._triplet = wanted.amount, wanted.is_triplet()
        self._ends = (
            _hub(size[0], None if self._triplet else wanted.src_weight, "src_weight"),
            _hub(size[1], wanted.dst_weight, "dst_weight"),
        )
        self._rejected = rejected

    def after(self, sources: Tensor, destinations: Tensor, key: int) -> tuple[Tensor, Tensor]:
        """The positives' ends, then the negatives'. Triplets add destinations only, in rounds."""
        # A plan holds addresses, which change when the arrays are sent to another process.
        plan = NegativePlan(
            _candidates(self._ends[0]),
            _candidates(self._ends[1]),
            tuple(csc.view() for csc in self._rejected),
        )
        drawn = sources.new_empty(2, math.ceil(len(sources) * self._amount))
        if self._triplet:
            plan.draw_destinations(key, sources, drawn[1])
        else:
            plan.draw_pairs(key, drawn[0], drawn[1])
            sources = torch.cat([sources, drawn[0]])
        return sources, torch.cat([destinations, drawn[1]])


def _hub(count: int, weights: Tensor | None, name: str) -> Csc | int:
    """Drawing a node by weight is drawing a neighbour of a hub that all of them lead to."""
    if weights is None:
        return count
    hub = Csc(count, torch.tensor([0, count], device="cpu"), torch.arange(count, device="cpu"))
    hub = weigh(hub, weights, name, threads=1, unit="nodes")
    if not hub.num_edges:
        raise InputError(f"{name} is 0 for every node, so no negative can be drawn")
    return hub


def _candidates(hub: Csc | int) -> Candidates:
    if isinstance(hub, int):
        return Candidates(hub)
    assert hub.cumulative_weights is not None
    return Candidates(hub.neighbors, hub.cumulative_weights)
