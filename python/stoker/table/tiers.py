"""The places where a table's stored rows can be. Each deals in rows of bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine import core
from stoker._native.engine.table import TableView, choose_cached_rows
from stoker.runtime.gpu import Gpu
from stoker.runtime.tensors import from_bytes
from stoker.store.storage import Location
from stoker.table.files import RowFile
from stoker.table.format import RowFormat
from stoker.table.reading import Reader

_Ids = TypeVar("_Ids", bound=Tensor | range)

_CHUNK_BYTES = 16 << 20


def in_chunks(ids: _Ids, row_bytes: int) -> Iterator[_Ids]:
    """The ids, as many at a time as make a modest copy."""
    step = max(1, _CHUNK_BYTES // max(8, row_bytes))
    return (cast(_Ids, ids[first : first + step]) for first in range(0, len(ids), step))


def fill(rows: Tensor, chunks: Iterable[Tensor]) -> None:
    first = 0
    for chunk in chunks:
        rows[first : first + len(chunk)] = chunk
        first += len(chunk)


@dataclass
class InMemory:
    rows: Tensor
    location: Location
    gpu: Gpu | None = None
    """The GPU whose kernels can read the rows."""
    file: RowFile | None = None
    """The file that the rows are a mapping of."""

    @classmethod
    def allocate(cls, shape: tuple[int, int], location: Location, gpu: Gpu | None) -> "InMemory":
        if gpu and location == "device":
            return cls(torch.empty(shape, dtype=torch.uint8, device=gpu.device), location, gpu)
        if gpu and (pinned := gpu.pinned(shape[0] * shape[1])) is not None:
            return cls(pinned.view(shape), location, gpu)
        return cls(from_bytes(core.allocate(shape[0] * shape[1]), torch.uint8, shape), location)

    def view(self, form: RowFormat, reader: Gpu | None) -> TableView:
        return TableView.in_memory(self.rows, form.encoding, form.width)

    def write(self, form: RowFormat, ids: Tensor, rows: Tensor) -> None:
        self.file = None
        self.rows.index_copy_(0, ids.to(self.rows.device), rows.to(self.rows.device))


@dataclass
class InBlocks:
    """Blocks of `1 << shift` rows in shared memory, reached through a table of their addresses."""

    memory: Tensor
    addresses: Tensor
    shift: int
    num_rows: int
    location: Location
    gpu: Gpu | None
    file: None = None

    def __post_init__(self) -> None:
        self.gpu_addresses = self.addresses.to(self.gpu.device) if self.gpu else self.addresses

    def view(self, form: RowFormat, reader: Gpu | None) -> TableView:
        addresses = self.gpu_addresses if reader else self.addresses
        return TableView.in_blocks(addresses, self.shift, self.num_rows, form.encoding, form.width)


@dataclass
class OnDisk:
    file: RowFile
    num_rows: int
    location: Location = "disk"
    gpu: None = None

    def view(self, form: RowFormat, reader: Gpu | None = None) -> TableView:
        return self.file.uncached.view(self.num_rows, form)

    def write(self, form: RowFormat, ids: Tensor, rows: Tensor) -> None:
        if not self.file.writable:  # A store never changes, so the table moves to a copy.
            self._store = self.file  # Passes that are under way still read it.
            chunks, reader = in_chunks(range(self.num_rows), form.nbytes), Reader(None)
            self.file = RowFile.temporary(
                self.file.read(self.num_rows, form, chunk, reader) for chunk in chunks
            )
        self.file.view(self.num_rows, form).write_rows(ids.cpu(), rows.cpu().contiguous())


def hottest(visits: NDArray[np.uint16], count: int) -> tuple[Tensor, Tensor]:
    """The ids of the most visited rows, ascending, and the engine's index of them."""
    ids = torch.empty(count, dtype=torch.int64, device="cpu")
    index = torch.empty(-(-len(visits) // 32), dtype=torch.int64, device="cpu")
    choose_cached_rows(visits, ids, index)
    return ids, index


@dataclass
class Cache:
    """Copies of a fixed choice of rows, in the order of their ids."""

    ids: Tensor
    index: Tensor
    rows: Tensor

    def find(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Which of `ids` are cached, and where those are."""
        ids = ids.to(self.ids.device)
        slots = torch.searchsorted(self.ids, ids).clamp_(max=len(self.ids) - 1)
        cached = self.ids[slots] == ids
        return cached, slots[cached]

    def write(self, ids: Tensor, rows: Tensor) -> None:
        cached, slots = self.find(ids)
        device = self.rows.device
        self.rows.index_copy_(0, slots.to(device), rows[cached.to(rows.device)].to(device))
