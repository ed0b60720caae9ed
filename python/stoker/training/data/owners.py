"""Which rank answers for a row. Of a whole graph, this one answers for all, and nothing is sent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from stoker.graph import Graph
from stoker.graph.part import Held
from stoker.runtime.ranks import ALONE, Ranks, job_ranks

Answer = Callable[[Tensor], Sequence[Tensor]]
"""From ids that this rank owns to tensors on the CPU, with a row for each."""


@dataclass(frozen=True)
class Owners:
    """Every method but `own` is collective."""

    ranks: Ranks = ALONE
    owners_of: Callable[[Tensor], Tensor] = torch.zeros_like

    @classmethod
    def of(cls, values: Any) -> Self:
        """Of an array's rows."""
        return cls(job_ranks(), values.owners_of) if isinstance(values, Held) else cls()

    def own(self, ids: Tensor) -> Tensor:
        return ids if self.ranks.size == 1 else ids[self.owners_of(ids) == self.ranks.rank]

    def send(self, ids: Tensor, *rows: Tensor) -> list[Tensor]:
        """The ids that any rank has sent to this one, their owner, and their rows. By sender."""
        if self.ranks.size == 1:
            return [ids, *rows]
        order, counts = self._by_rank(self.owners_of(ids))
        return self.ranks.deliver("sending rows home", counts, *(t[order] for t in (ids, *rows)))

    def ask(self, ids: Tensor, answer: Answer) -> Sequence[Tensor]:
        """What the owners answer for these ids. Each rank may ask for others, or for none."""
        if self.ranks.size == 1:
            return answer(ids)
        ranks, (order, counts) = self.ranks, self._by_rank(self.owners_of(ids))
        (wanted,) = ranks.deliver("asking for rows", counts, ids[order])
        asked = ranks.trade("asking for rows", counts)
        return [
            _unsorted(rows, order) for rows in ranks.deliver("answering", asked, *answer(wanted))
        ]

    def share(self, ids: Tensor, answer: Callable[[Tensor], Tensor]) -> Tensor:
        """The same for ids that all ranks ask for, whose rows are then read only once."""
        if self.ranks.size == 1:
            return answer(ids)
        (rows,) = self.ranks.pool("sharing rows", answer(self.own(ids)))
        return _unsorted(rows, self._by_rank(self.owners_of(ids))[0])

    def _by_rank(self, owners: Tensor) -> tuple[Tensor, list[int]]:
        return owners.argsort(stable=True), owners.bincount(minlength=self.ranks.size).tolist()


def ranks_of(graph: Graph) -> Ranks:
    """Those that hold the graph between them."""
    return job_ranks() if graph.part else ALONE


def in_step(ranks: Ranks, pieces: Sequence[Tensor]) -> Iterator[Tensor]:
    """This rank's pieces of ids, and then empty ones until all ranks have had as many."""
    most = max(ranks.tell("counting batches", len(pieces)))
    return iter([*pieces, *[torch.empty(0, dtype=torch.int64)] * (most - len(pieces))])


def in_turns(ranks: Ranks, pieces: Sequence[Tensor]) -> Iterator[Tensor]:
    """This rank's turns at pieces that all ranks have."""
    return in_step(ranks, pieces[ranks.rank :: ranks.size])


def at_hand(values: Any) -> Any:
    """The rows of an array that are on this rank."""
    return values.values if isinstance(values, Held) else values


def held_like(values: Any, rows: Any) -> Any:
    """An array that is held as `values` is, and has these rows at hand."""
    return values.with_values(rows) if isinstance(values, Held) else rows


def places_in(values: Any, ids: Tensor) -> Tensor:
    """Where these ids' rows are among those at hand."""
    return values.positions(ids) if isinstance(values, Held) else ids


def shared_rows(values: Any, ids: Tensor) -> Tensor:
    """`values[ids]`, for the same ids on all ranks."""
    return Owners.of(values).share(ids, lambda own: at_hand(values)[places_in(values, own)])


def _unsorted(rows: Tensor, order: Tensor) -> Tensor:
    return torch.empty_like(rows).index_copy_(0, order, rows)
