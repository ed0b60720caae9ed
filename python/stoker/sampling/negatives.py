"""PyG's `NegativeSampling`, drawn from a batch's key."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from stoker._native.engine.negatives import Candidates, NegativePlan
from stoker.graph.lists import Lists
from stoker.graph.part import HeldLists
from stoker.graph.timeline import in_time_order
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.lanes import Lane
from stoker.sampling.held import edges_among, held_csc, lanes_for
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
        self._rejected = [held_csc(csc) for csc in rejected]
        self._lists = list(map(Lists, self._rejected))
        lists = (csc for csc in rejected if isinstance(csc.neighbors, HeldLists))
        self._parted = next(lists, None)

    @property
    def collective(self) -> bool:
        """Whether other ranks hold some of the edges that are rejected."""
        return self._parted is not None

    def after(
        self,
        sources: Tensor,
        destinations: Tensor,
        times: Tensor | None,
        key: int,
        *,
        on_disk: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The positives' ends, then the negatives'. Triplets add destinations only, in rounds.

        With `on_disk`, a store's edges are read from their file.
        """
        draw = partial(self._draw, sources, times, key)
        held = partial(self._are_edges, on_disk=on_disk)
        if (parted := self._parted) is not None:
            job = partial(
                _settled_by_owners, partial(draw, [] if on_disk else self._rejected), parted, held
            )
            assert isinstance(parted.neighbors, HeldLists)
            drawn = lanes_for(parted.neighbors.part).run("drawing strict negatives", job)
        elif on_disk and self._rejected:
            drawn = _settled(partial(draw, []), lambda pairs: pairs[held(pairs)], bool)
        else:
            drawn = draw(self._rejected, None)
        sources = sources if self._triplet else torch.cat([sources, drawn[0]])
        return sources, torch.cat([destinations, drawn[1]])

    def _are_edges(self, pairs: Tensor, *, on_disk: bool) -> Tensor:
        return torch.stack([each.contain(pairs, on_disk=on_disk) for each in self._lists]).any(0)

    def _draw(
        self,
        sources: Tensor,
        times: Tensor | None,
        key: int,
        rejected: list[Csc],
        real: Tensor | None,
    ) -> Tensor:
        """The negatives' two ends. None is one of the `real` (destination, source) pairs."""
        # A plan holds addresses, which change when the arrays are sent to another process.
        plan = NegativePlan(
            _candidates(self._ends[0]),
            _candidates(self._ends[1]),
            tuple(csc.view() for csc in rejected),
            real,
        )
        drawn = sources.new_empty(2, math.ceil(len(sources) * self._amount))
        if self._triplet:
            drawn[0] = sources.repeat(int(self._amount))
            plan.draw_destinations(key, sources, drawn[1], times)
        else:
            plan.draw_pairs(key, drawn[0], drawn[1], times)
        return drawn


_Draw = Callable[[Tensor | None], Tensor]


def _settled_by_owners(
    draw: _Draw, csc: Csc, held: Callable[[Tensor], Tensor], lane: Lane
) -> Tensor:
    def on_any_rank(found: bool) -> bool:
        flags, _ = lane.exchange(np.full(lane.size, found, np.uint8), [1] * lane.size)
        return bool(flags.any())

    return _settled(draw, lambda pairs: edges_among(pairs, csc, held, lane), on_any_rank)


def _settled(
    draw: _Draw, edges_in: Callable[[Tensor], Tensor], goes_on: Callable[[bool], bool]
) -> Tensor:
    """Draws again, without the pairs that turn out to be edges, until none does.

    Each negative is then the first of its draws that is no edge, as it is with the edges at hand.
    """
    drawn = unsure = draw(None)
    real = drawn.new_empty(0, 2)
    while True:
        found = edges_in(unsure.flip(0).T)
        if not goes_on(len(found) > 0):
            return drawn
        real = torch.from_numpy(np.unique(torch.cat([real, found]).numpy(), axis=0))
        before, drawn = drawn, draw(real.contiguous())
        unsure = drawn[:, (drawn != before).any(0)]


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
