"""PyG's `NegativeSampling`, drawn from a batch's key."""

import math

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from stoker._native.negatives import Candidates, NegativePlan
from stoker.errors import InputError
from stoker.loader.rules import weigh
from stoker.topology import Csc


class Negatives:
    def __init__(
        self, wanted: NegativeSampling, size: tuple[int, int], rejected: list[Csc]
    ) -> None:
        """`size` counts the sources and the destinations. No negative is an edge of `rejected`."""
        self._amount, self._triplet = wanted.amount, wanted.is_triplet()
        self._plan = NegativePlan(
            _candidates(size[0], None if self._triplet else wanted.src_weight, "src_weight"),
            _candidates(size[1], wanted.dst_weight, "dst_weight"),
            tuple(csc.view() for csc in rejected),
        )

    def after(self, sources: Tensor, destinations: Tensor, key: int) -> tuple[Tensor, Tensor]:
        """The positives' ends, then the negatives'. Triplets add destinations only, in rounds."""
        drawn = sources.new_empty(2, math.ceil(len(sources) * self._amount))
        if self._triplet:
            self._plan.draw_destinations(key, sources, drawn[1])
        else:
            self._plan.draw_pairs(key, drawn[0], drawn[1])
            sources = torch.cat([sources, drawn[0]])
        return sources, torch.cat([destinations, drawn[1]])


def _candidates(count: int, weights: Tensor | None, name: str) -> Candidates:
    if weights is None:
        return Candidates(count)
    # Drawing a node is drawing a neighbour of a hub that all of them lead to.
    hub = Csc(count, torch.tensor([0, count], device="cpu"), torch.arange(count, device="cpu"))
    hub = weigh(hub, weights, name, threads=1, unit="nodes")
    if not hub.num_edges:
        raise InputError(f"{name} is 0 for every node, so no negative can be drawn")
    assert hub.cumulative_weights is not None
    return Candidates(hub.neighbors, hub.cumulative_weights)
