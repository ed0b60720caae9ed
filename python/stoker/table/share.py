"""The part of a table that one rank writes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stoker.runtime.gpu import Gpu
from stoker.runtime.ranks import Ranks
from stoker.table.deal import Deal
from stoker.table.format import RowFormat


@dataclass
class Share:
    """Each team of ranks holds one whole copy of the table, dealt among its members."""

    ranks: Ranks
    teams: list[list[int]]
    deal_among: Callable[[int], Deal]
    """The deal for a team of that size, on the device of the rows."""
    stored: Tensor
    """This rank's rows, as bytes."""
    format: RowFormat
    gpu: Gpu | None

    @property
    def rows(self) -> Tensor:
        """This rank's rows, in place. The table must store them as they came."""
        assert self.format.plain
        if not self.stored.numel():
            return self.stored.new_empty(
                len(self.stored), *self.format.shape, dtype=self.format.dtype
            )
        return self.stored.view(self.format.dtype).view(len(self.stored), *self.format.shape)

    @property
    def ids(self) -> Tensor:
        """Their ids, ascending."""
        deal, player = self._seat()
        return deal.ids_of(player)

    def find(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Which of `ids` are this rank's, and where those are."""
        deal, player = self._seat()
        owners, positions = deal.find(ids.to(self.stored.device))
        return owners == player, positions[owners == player]

    def collect(self, ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Brings every rank's values to the ranks that write those rows, with their positions."""
        ids, values = ids.to(self.stored.device), values.to(self.stored.device)
        if self.ranks.size == 1:
            return ids, values
        self._outwait_kernels()  # No rank may write while another still reads.
        chosen, places = {}, {}
        for team in self.teams:
            owners, positions = self.deal_among(len(team)).find(ids)
            for player, rank in enumerate(team):
                chosen[rank] = (owners == player).nonzero().view(-1)
                places[rank] = positions[chosen[rank]]
        order = range(self.ranks.size)
        positions, values = self.ranks.deliver(
            "updating a table",
            [len(chosen[rank]) for rank in order],
            torch.cat([places[rank] for rank in order]),
            values[torch.cat([chosen[rank] for rank in order])],
        )
        return positions, values

    def publish(self) -> None:
        """Makes what each rank has written to its rows visible to all."""
        if self.ranks.size > 1:
            self._outwait_kernels()
            self.ranks.tell("publishing a table")

    def _seat(self) -> tuple[Deal, int]:
        team = next(team for team in self.teams if self.ranks.rank in team)
        return self.deal_among(len(team)), team.index(self.ranks.rank)

    def _outwait_kernels(self) -> None:
        if self.gpu:
            self.gpu.synchronize()
