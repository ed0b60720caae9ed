"""An embedding's rows, or an array of its optimiser's state, as the ranks hold them."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.table.share import Share

_CHUNK_VALUES = 1 << 22


def chunks(shape: Sequence[int]) -> Iterator[slice]:
    """A matrix's rows in runs, so that moving all of them takes little memory."""
    count, step = shape[0], max(1, _CHUNK_VALUES // max(1, shape[1]))
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


class InShares(OrderedDict[str, Any]):
    """As the `destination` of a `state_dict`, it gets a `Spread` of each embedding."""


@dataclass(frozen=True)
class Spread:
    """A matrix of which this rank has only the rows of its `share`, which are `own`."""

    share: Share
    own: Tensor
    shape: torch.Size

    @property
    def dtype(self) -> torch.dtype:
        return self.own.dtype

    def clone(self) -> Self:
        """On the CPU."""
        return replace(self, own=self.own.to("cpu", copy=True))

    def __getitem__(self, rows: slice) -> Tensor:
        """One of its `chunks`, for every rank. Collective."""
        return self._bring(rows, self._team)

    def to_first_rank(self, rows: slice) -> Tensor:
        """The same for rank 0 alone. The others get no rows."""
        return self._bring(rows, [0] if 0 in self._team else [])

    def whole(self) -> Tensor:
        """A copy on the CPU, for every rank. Collective."""
        joined = torch.empty(self.shape, dtype=self.dtype, device="cpu")
        for rows in chunks(self.shape):
            joined[rows] = self[rows]
        return joined

    @torch.no_grad()
    def take(self, whole: "Tensor | Spread") -> None:
        """Keeps this rank's part of rows that every rank is given."""
        if whole.shape != self.shape:
            raise InputError(
                f"the saved rows have shape {list(whole.shape)}, but the embedding has "
                f"{list(self.shape)}"
            )
        if isinstance(whole, Spread) and whole.share is self.share:
            self.own.copy_(whole.own)
        else:
            for rows in chunks(self.shape):
                self.put(rows, whole[rows])

    def take_from_first_rank(self, whole: "Tensor | Spread | None") -> None:
        """The same for rows that rank 0 alone is given. Collective."""
        for rows in chunks(self.shape):
            values = self.own[:0] if whole is None else whole[rows]
            positions, values = self.share.collect(_ids(rows)[: len(values)], values)
            self.own[positions.to(self.own.device)] = values.to(self.own)

    def put(self, rows: slice, values: Tensor) -> None:
        """Keeps this rank's part of a run of rows."""
        mine, positions = self.share.find(_ids(rows))
        self.own[positions.to(self.own.device)] = values[mine.to(values.device)].to(self.own)

    @property
    def _team(self) -> list[int]:
        return next(team for team in self.share.teams if self.share.ranks.rank in team)

    def _bring(self, rows: slice, readers: list[int]) -> Tensor:
        ranks = self.share.ranks
        if ranks.size == 1:
            return self.own[rows].cpu()
        mine, positions = self.share.find(_ids(rows))
        places, values = mine.nonzero().flatten().cpu(), self.own[positions.to(self.own.device)]
        counts = [len(places) * (rank in readers) for rank in range(ranks.size)]
        sent = places.repeat(len(readers)), values.cpu().repeat(len(readers), 1)
        places, values = ranks.deliver("saving an embedding", counts, *sent)
        return torch.empty_like(values).index_copy_(0, places, values)


def _ids(rows: slice) -> Tensor:
    return torch.arange(rows.start, rows.stop, device="cpu")
