"""The part of a table that one rank writes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stoker.runtime.ranks import Ranks, job_ranks
from stoker.table.deal import Deal
from stoker.table.format import RowFormat
from stoker.table.reading import Reader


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
    reader: Reader
    """What gathers these rows on a GPU, if any does."""

    @classmethod
    def of_a_replica(cls, stored: Tensor, form: RowFormat, reader: Reader) -> "Share":
        """All the rows, for each rank of the job is a team by itself."""
        ranks, whole = job_ranks(), Deal.in_ranges(len(stored), 1).to(stored.device)
        teams = [[rank] for rank in range(ranks.size)]
        return cls(ranks, teams, lambda _: whole, stored, form, reader)

    @property
    def rows(self) -> Tensor:
        """This rank's rows, in place. The table must store them as they came."""
        return self.format.values(self.stored)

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

    def write(self, ids: Tensor, rows: Tensor) -> None:
        """Keeps this rank's part of stored rows that every rank is given. Collective."""
        mine, positions = self.find(ids)
        self.stored.index_copy_(0, positions, rows[mine.to(rows.device)].to(positions.device))
        self.publish()

    def collect(self, ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Brings every rank's values to the ranks that write those rows, with their positions."""
        ids, values = ids.to(self.stored.device), values.to(self.stored.device)
        if self.ranks.size == 1:
            return ids, values
        self.reader.outwait()  # No rank may write while another still reads.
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
            self.reader.outwait()
            self.ranks.tell("publishing a table")

    def _seat(self) -> tuple[Deal, int]:
        team = next(team for team in self.teams if self.ranks.rank in team)
        return self.deal_among(len(team)), team.index(self.ranks.rank)
