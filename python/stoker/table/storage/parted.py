"""Rows of a partitioned graph: those that this rank's part holds, and the rest at their owners."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine import core, exchange
from stoker._native.engine.table import TableView
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.lanes import Lane, Lanes
from stoker.runtime.tensors import from_bytes
from stoker.table.cache import Cache
from stoker.table.format import RowFormat
from stoker.table.storage.base import Storage

Holding = exchange.HeldNodes | exchange.HeldLists


class Parted(Storage):
    """The CPU gathers, on a lane. `held` gives a view of the part's rows, and keeps them alive."""

    collective = True

    def __init__(
        self,
        form: RowFormat,
        num_rows: int,
        held: Callable[[], TableView],
        holding: Holding,
        lanes: Lanes,
    ) -> None:
        super().__init__(form, num_rows, "host", None)
        self.held = held
        self.holding = holding
        self._lanes = lanes
        self._pool = lanes.message_pool()

    def _view(self, reader: Gpu | None) -> NoReturn:
        raise InputError("a table over parts cannot be copied; gather the rows that you need")

    def write(self, ids: Tensor, rows: Tensor) -> NoReturn:
        raise InputError("a table over parts cannot be written to")

    def gather(self, ids: Tensor, cache: Cache | None, dtype: torch.dtype) -> Tensor:
        wanted = Wanted(self, ids.cpu().contiguous(), dtype)

        def job(lane: Lane) -> Tensor:
            lane.pool = self._pool
            return fetch([wanted], lane, self._pool)[0]

        return self._lanes.run(f"gathering from {self}", job)

    def __str__(self) -> str:
        """Ranks must agree on all of this to read each other's rows."""
        return f"{self.format.encoding.name}{[self.num_rows, *self.format.shape]}"


@dataclass
class Wanted:
    home: Parted
    ids: Tensor
    dtype: torch.dtype
    destinations: NDArray[np.int64] | None = None
    """If the ids are of edges, these save a search for each."""
    repeats: bool = False
    """Whether so many ids repeat that it pays to ask for each once."""


def fetch(wanted: Sequence[Wanted], lane: Lane, pool: core.BufferPool) -> list[Tensor]:
    """Collective: one request and one reply for all."""
    forms = [each.home.format.gathered(each.dtype) for each in wanted]
    gathers = tuple(
        exchange.PartedGather(
            each.home.held(), each.home.holding, encoding, each.ids, each.destinations, each.repeats
        )
        for each, (encoding, _) in zip(wanted, forms, strict=True)
    )
    return [
        from_bytes(rows, direct, (len(each.ids), *each.home.format.shape)).to(each.dtype)
        for each, (_, direct), rows in zip(
            wanted, forms, exchange.gather_parted(gathers, lane, pool), strict=True
        )
    ]
