"""Which rank holds which rows of a table."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Deal:
    """Blocks of consecutive rows, dealt among players, who keep them in order of id."""

    num_rows: int
    block_rows: int
    owners: Tensor
    """By block."""
    starts: Tensor
    """By block: its first row's position among its owner's."""

    @classmethod
    def in_ranges(cls, num_rows: int, players: int) -> "Deal":
        owners = torch.arange(players, device="cpu")
        return cls(num_rows, max(1, -(-num_rows // players)), owners, torch.zeros_like(owners))

    @classmethod
    def in_blocks(
        cls, num_rows: int, players: int, block_rows: int, weights: Tensor | None
    ) -> "Deal":
        """Deals the heaviest blocks first, to and fro, so that rows and weight come out even."""
        blocks = -(-num_rows // block_rows)
        turns = torch.arange(blocks, device="cpu") % (2 * players)
        owners = torch.minimum(turns, 2 * players - 1 - turns)
        if weights is not None:
            padded = torch.nn.functional.pad(weights.cpu(), (0, blocks * block_rows - num_rows))
            heaviest = padded.view(blocks, block_rows).sum(1).argsort(descending=True, stable=True)
            owners = torch.empty_like(owners).index_copy_(0, heaviest, owners)
        starts = torch.empty_like(owners)
        for player in range(players):
            held = (owners == player).nonzero().view(-1)
            starts[held] = torch.arange(len(held), device="cpu") * block_rows
        return cls(num_rows, block_rows, owners, starts)

    def to(self, device: torch.device) -> "Deal":
        return replace(self, owners=self.owners.to(device), starts=self.starts.to(device))

    def find(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's owner, and its position there."""
        blocks = ids // self.block_rows
        within = torch.add(ids, blocks, alpha=-self.block_rows)
        return self.owners.index_select(0, blocks), within.add_(self.starts.index_select(0, blocks))

    def run_of(self, player: int) -> range:
        """A player's rows in a deal made by `in_ranges`."""
        return range(self.num_rows)[player * self.block_rows : (player + 1) * self.block_rows]

    def ids_of(self, player: int) -> Tensor:
        firsts = (self.owners.cpu() == player).nonzero() * self.block_rows
        ids = (firsts + torch.arange(self.block_rows, device="cpu")).view(-1)
        return ids[ids < self.num_rows]
