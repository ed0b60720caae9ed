"""Deals each step's inputs among the ranks, in the same way on all of them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stoker._native.engine import loader as native
from stoker.runtime.errors import InputError
from stoker.runtime.ranks import Ranks


def read_shares(shares: Sequence[float], ranks: int) -> tuple[float, ...]:
    if len(shares) != ranks or not all(0 < share < math.inf for share in shares):
        raise InputError(f"shares is {shares!r}, but must be {ranks} positive numbers")
    return tuple(map(float, shares))


class Dealer:
    """Deals one pass. Shares that were set for another number of ranks give way to even ones."""

    def __init__(self, ranks: Ranks, shares: tuple[float, ...] = (), by_owner: bool = True) -> None:
        self.ranks = ranks
        self.by_owner = by_owner
        self._shares = shares if len(shares) == ranks.size else (1.0,) * ranks.size

    def agree(self, seed: int, epoch: int, sizes: tuple[int, ...]) -> tuple[int, int]:
        """Rank 0's seed and epoch, which all follow, as they do its dealing. Collective."""
        offer = seed, epoch, self._shares, sizes, self.by_owner
        offers = self.ranks.gather("starting a pass", offer)
        if any(offer[3] != sizes for offer in offers):
            raise InputError(
                "with distributed=True every rank must be given all the inputs and the same batch "
                f"size, but by rank they have {[offer[3] for offer in offers]}"
            )
        seed, epoch, self._shares, _, self.by_owner = offers[0]
        return seed, epoch

    def mine(self, work: Tensor, homes: Tensor | None = None) -> Tensor:
        """Which of a step's inputs are this rank's, given the work that each is likely to cause.

        With `homes`, each goes to that rank instead, unless it is full.
        """
        bounds = torch.tensor([0, *self._shares], dtype=torch.float64, device="cpu").cumsum(0)
        quotas = (bounds / bounds[-1] * len(work)).round().long().diff()
        if homes is not None:
            return _at_home(homes.long(), quotas) == self.ranks.rank
        owners = torch.empty_like(work)
        native.deal_by_work(work, quotas, owners)
        return owners == self.ranks.rank


def _at_home(homes: Tensor, quotas: Tensor) -> Tensor:
    """Each input's rank. Those that come to a full home fill the room that is left elsewhere."""
    ordered, order = homes.sort(stable=True)
    arrival = torch.arange(len(homes), device="cpu") - torch.searchsorted(ordered, ordered)
    room = (quotas - homes.bincount(minlength=len(quotas))).clamp(min=0)
    homes[order[arrival >= quotas[ordered]]] = torch.repeat_interleave(room)
    return homes
