"""The part of a table that one rank writes."""

from collections.abc import Callable, Sequence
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
        return collect([self], [(ids, values)])[0]

    def publish(self) -> None:
        """Makes what each rank has written to its rows visible to all."""
        publish([self])

    def route(self, ids: Tensor) -> dict[int, tuple[Tensor, Tensor]]:
        """By rank, the places in `ids` of the rows that it writes, and their positions there."""
        found = {}
        for team in self.teams:
            owners, positions = self.deal_among(len(team)).find(ids.to(self.stored.device))
            for player, rank in enumerate(team):
                chosen = (owners == player).nonzero().view(-1)
                found[rank] = chosen, positions[chosen]
        return found

    def _seat(self) -> tuple[Deal, int]:
        team = next(team for team in self.teams if self.ranks.rank in team)
        return self.deal_among(len(team)), team.index(self.ranks.rank)


def collect(
    shares: Sequence[Share], given: Sequence[tuple[Tensor, Tensor]]
) -> list[tuple[Tensor, Tensor]]:
    """`Share.collect` in one exchange, for tables of one width on one device."""
    ranks, device, count = shares[0].ranks, shares[0].stored.device, len(shares)
    if ranks.size == 1:
        return [(ids.to(device), values.to(device)) for ids, values in given]
    for share in shares:
        share.reader.outwait()  # No rank may write while another still reads.
    routes = [share.route(ids) for share, (ids, _) in zip(shares, given, strict=True)]
    sources = [values.to(device) for _, values in given]
    pieces = [(n, *route[rank]) for rank in range(ranks.size) for n, route in enumerate(routes)]
    keys = torch.cat([positions * count + n for n, _, positions in pieces])
    sent = sources[0].new_empty(len(keys), *sources[0].shape[1:])
    rooms = sent.split([len(chosen) for _, chosen, _ in pieces])
    for (n, chosen, _), room in zip(pieces, rooms, strict=True):
        torch.index_select(sources[n].detach(), 0, chosen, out=room)
    counts = [sum(len(route[rank][0]) for route in routes) for rank in range(ranks.size)]
    keys, came = ranks.deliver("updating a table", counts, keys, sent)
    if count == 1:
        return [(keys, came)]
    places = ((keys % count == n).nonzero().view(-1) for n in range(count))
    return [(keys[own] // count, came.index_select(0, own)) for own in places]


def publish(shares: Sequence[Share]) -> None:
    """`Share.publish` for any tables of the same ranks, at one meeting."""
    if shares and shares[0].ranks.size > 1:
        for share in shares:
            share.reader.outwait()
        shares[0].ranks.tell("publishing a table")
