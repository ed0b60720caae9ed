"""The distributed layout: ids go to the ranks that hold their rows, and the rows come back."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine.table import TableView
from stoker.runtime.ranks import Ranks
from stoker.table.deal import Deal
from stoker.table.format import RowFormat
from stoker.table.reading import Reader
from stoker.table.tiers import Cache, InMemory, hottest


@dataclass
class Fetch:
    """Rows on their way. `finish` waits for them and returns them in the order asked for."""

    finish: Callable[[], Tensor]
    nbytes: int
    """Sent and received by this rank."""


@dataclass
class Sharded:
    """This rank's shard. The exchange runs on the shard's GPU, or else on the CPU."""

    shard: InMemory
    deal: Deal
    ranks: Ranks
    file: None = None
    rows_served: int = 0
    _reader: Reader = field(init=False)

    def __post_init__(self) -> None:
        self.location, self.gpu = self.shard.location, self.shard.gpu
        self._reader = Reader(self.gpu, idle_blocks=6)
        self.deal = self.deal.to(self._reader.device)

    def start(
        self, ids: Tensor, form: RowFormat, cache: Cache | None, dtype: torch.dtype | None
    ) -> Fetch:
        """Collective. With no `dtype`, the rows come as stored bytes."""
        ranks, reader = self.ranks, self._reader
        ids = ids.to(reader.device)
        owners, positions = self.deal.find(ids)
        # Rows that are here already are read in place, so each row is copied only once on arrival.
        addresses = positions * form.nbytes + self.shard.rows.data_ptr()
        if cache:
            cached, slots = cache.find(ids)
            addresses[cached] = slots * form.nbytes + cache.rows.data_ptr()
            owners[cached] = ranks.rank
        remote = (owners != ranks.rank).nonzero().view(-1)
        owners, order = owners[remote].short().sort(stable=True)
        remote = remote[order]

        asking = torch.bincount(owners, minlength=ranks.size).tolist()
        asked = ranks.trade("gathering from a distributed table", asking)
        wanted = ranks.send(positions[remote], asking, ids.new_empty(sum(asked)), asked)()
        served = reader.stored(lambda: self.shard.view(form, self.gpu), form, wanted)
        arriving = reader.empty((len(remote), form.nbytes), torch.uint8)
        arrive = ranks.send(served, asked, arriving, asking)
        addresses[remote] = (
            torch.arange(len(remote), device=ids.device) * form.nbytes + arriving.data_ptr()
        )
        self.rows_served += len(wanted)

        def finish() -> Tensor:
            held = arrive(), served, cache  # noqa: F841  (the addresses point into these)

            def view() -> TableView:
                return TableView.in_blocks(addresses, 0, len(ids), form.encoding, form.width)

            rows = torch.arange(len(ids), device=ids.device)
            return (
                reader.rows(view, form, rows, dtype) if dtype else reader.stored(view, form, rows)
            )

        return Fetch(finish, (len(wanted) + len(remote)) * (form.nbytes + 8))

    def cache_hottest(self, form: RowFormat, visits: NDArray[np.uint16], count: int) -> Cache:
        """Collective. Caches rows of other ranks beside this rank's own."""
        visits = visits.copy()
        visits[self.deal.ids_of(self.ranks.rank).numpy()] = 0
        ids, index = hottest(visits, count)
        rows = self.start(ids, form, None, None).finish()
        return Cache(ids.to(rows.device), index, rows)
