"""Whether two nodes had met by some time, however long before."""

import torch
from torch import Tensor
from torch.nn import Module

from stoker.training.links.known import ranges

_NEVER = torch.iinfo(torch.int64).max


class Meetings(Module):
    """The time of each pair's first edge. It has no weights, and moves with its model."""

    pairs: Tensor
    firsts: Tensor

    def __init__(self, edges: Tensor, times: Tensor, num_targets: int) -> None:
        super().__init__()
        self._width = num_targets
        pairs, places = (edges[0] * num_targets + edges[1]).unique(return_inverse=True)
        # With a last key beyond all pairs, every search ends at a key.
        pairs = torch.cat([pairs, torch.tensor([_NEVER])])
        firsts = torch.full_like(pairs, _NEVER).scatter_reduce_(0, places, times, "amin")
        self.register_buffer("pairs", pairs, persistent=False)
        self.register_buffer("firsts", firsts, persistent=False)

    def forward(self, sources: Tensor, targets: Tensor, times: Tensor | int) -> Tensor:
        """Whether each pair has an edge before its time."""
        keys = sources * self._width + targets
        places = torch.searchsorted(self.pairs, keys)
        return (self.pairs[places] == keys) & (self.firsts[places] < times)

    def of(self, sources: Tensor) -> tuple[Tensor, Tensor]:
        """All that these ever meet, as (position among them, target), on the CPU."""
        bounds = torch.stack([sources, sources + 1]) * self._width
        first, end = torch.searchsorted(self.pairs, bounds).cpu()
        rows, places = ranges(first, end - first)
        return rows, self.pairs[places].cpu() % self._width
