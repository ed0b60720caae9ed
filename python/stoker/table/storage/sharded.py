"""The distributed layout: ids go to the ranks that hold their rows, and the rows come back.

On a GPU the host needs one thing from the device, which is how many rows to ask of each rank. That
is copied back as soon as it is known, and not looked at until the ids are sent, so a loader that
requests a step before it sends never has to wait.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import torch
from torch import Tensor

from stoker._native.engine.table import TableView
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.ranks import Ranks
from stoker.table.cache import Cache, Visits, hottest
from stoker.table.deal import Deal
from stoker.table.reading import Reader
from stoker.table.storage.base import Fetch, Storage
from stoker.table.storage.memory import InMemory


@dataclass
class _Route:
    """Where the rows of some ids are."""

    positions: Tensor
    """By id: its row's position in its owner's shard."""
    addresses: Tensor
    """By id. Those of other ranks' rows are set once there is room for them to arrive in."""
    order: Tensor
    """The ids' places, by owner. Those that are here already come last."""
    counts: Callable[[], Tensor]
    """By rank, on the host: how many rows it is asked for."""
    cache: Cache | None
    """Held, since addresses point into it."""


class Sharded(Storage):
    """This rank's shard. The exchange runs on the shard's GPU, or else on the CPU."""

    collective = True

    def __init__(self, shard: InMemory, deal: Deal, ranks: Ranks) -> None:
        """Collective."""
        alike = all(ranks.tell("making a shard", shard.gpu is not None))
        gpu = shard.gpu if alike else None  # All must exchange on the same kind of device.
        super().__init__(shard.format, deal.num_rows, shard.location, gpu)
        self.reader = Reader(gpu, idle_blocks=6)
        self.rows_served = 0
        self._shard = shard
        self._ranks = ranks
        self._deal = deal.to(self.reader.device)
        self._bounds = torch.arange(ranks.size + 1, dtype=torch.int16, device=self.reader.device)

    @property
    def cacheable(self) -> bool:
        return True

    def _view(self, reader: Gpu | None) -> NoReturn:
        raise InputError("a distributed table cannot be copied; gather the rows that you need")

    def tensors(self) -> list[Tensor]:
        return [self._shard.rows, self._deal.owners, self._deal.starts, self._bounds]

    def gather(self, ids: Tensor, cache: Cache | None, dtype: torch.dtype) -> Tensor:
        return self.request(ids, cache, dtype)().finish()

    def request(self, ids: Tensor, cache: Cache | None, dtype: torch.dtype) -> Callable[[], Fetch]:
        """Only the result is collective."""
        return partial(self._send, self._route(ids, cache), dtype)

    def cache_hottest(self, visits: Visits, count: int) -> Cache:
        """Collective. Caches rows of other ranks beside this rank's own."""
        visits = visits.copy()
        visits[self._deal.ids_of(self._ranks.rank).numpy()] = 0
        ids, index = hottest(visits, count)
        rows = self._send(self._route(ids, None), None).finish()
        return Cache(ids.to(rows.device), index, rows)

    def _route(self, ids: Tensor, cache: Cache | None) -> _Route:
        """No shape here depends on the ids' values, since the host would have to wait for it."""
        ids, width = self.reader.upload(ids), self.format.nbytes
        owners, positions = self._deal.find(ids)
        # Rows that are here already are read in place, so each row is copied only once on arrival.
        here = owners == self._ranks.rank
        addresses = positions * width + self._shard.rows.data_ptr()
        if cache:
            cached, slots = cache.find(ids)
            addresses = torch.where(cached, slots * width + cache.rows.data_ptr(), addresses)
            here |= cached
        owners, order = _sorted(owners.short().masked_fill_(here, self._ranks.size))
        counts = self.reader.download(torch.searchsorted(owners, self._bounds).diff())
        return _Route(positions, addresses, order, counts, cache)

    def _send(self, route: _Route, dtype: torch.dtype | None) -> Fetch:
        """With no `dtype`, the rows come as stored bytes."""
        ranks, reader, form = self._ranks, self.reader, self.format
        asking = route.counts().tolist()
        asked = ranks.trade("gathering from a distributed table", asking)
        remote = route.order[: sum(asking)]
        positions = route.positions.index_select(0, remote)
        wanted = ranks.exchange(positions, asking, positions.new_empty(sum(asked)), asked)()
        served = reader.stored(partial(self._shard.view, self.gpu), form, wanted)
        arriving = reader.empty((len(remote), form.nbytes), torch.uint8)
        arrive = ranks.exchange(served, asked, arriving, asking)
        places = torch.arange(len(remote), device=reader.device)
        route.addresses.index_copy_(0, remote, places * form.nbytes + arriving.data_ptr())
        self.rows_served += len(wanted)

        def finish() -> Tensor:
            held = arrive(), served  # noqa: F841  (`served` is read until all has arrived)
            count = len(route.addresses)
            ids = torch.arange(count, device=reader.device)
            rows = count, form.encoding, form.width, self.location == "host"
            view = partial(TableView.in_blocks, route.addresses, 0, *rows)
            return reader.rows(view, form, ids, dtype) if dtype else reader.stored(view, form, ids)

        return Fetch(finish, (len(wanted) + len(remote)) * (form.nbytes + 8))


def _sorted(owners: Tensor) -> tuple[Tensor, Tensor]:
    """A stable sort by radix. On one CPU thread, only NumPy's is."""
    if not owners.is_cpu:
        return owners.sort(stable=True)
    order = torch.from_numpy(owners.numpy().argsort(kind="stable"))
    return owners.index_select(0, order), order
