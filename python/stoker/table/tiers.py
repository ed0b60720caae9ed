"""The places where a table's stored rows can be. Each deals in rows of bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native import core
from stoker._native.table import TableView, choose_cached_rows
from stoker.gpu import Gpu
from stoker.table.files import RowFile
from stoker.table.format import RowFormat
from stoker.tensors import from_bytes

Location = Literal["device", "host", "disk"]

_CHUNK_BYTES = 16 << 20


def chunks_of(num_rows: int, row_bytes: int) -> Iterator[slice]:
    step = max(1, _CHUNK_BYTES // max(1, row_bytes))
    return (slice(first, min(first + step, num_rows)) for first in range(0, num_rows, step))


def host_bytes(rows: int, row_bytes: int) -> Tensor:
    return from_bytes(core.allocate(rows * row_bytes), torch.uint8, [rows, row_bytes])


@dataclass
class InMemory:
    rows: Tensor
    location: Location
    gpu: Gpu | None = None
    """The GPU whose kernels can read the rows."""
    file: RowFile | None = None
    """The file that the rows are a mapping of."""

    @classmethod
    def filled(
        cls, chunks: Iterable[Tensor], shape: tuple[int, int], location: Location, gpu: Gpu | None
    ) -> "InMemory":
        if gpu and location == "device":
            memory = cls(torch.empty(shape, dtype=torch.uint8, device=gpu.device), location, gpu)
        elif gpu and (pinned := gpu.pinned(shape[0] * shape[1])) is not None:
            memory = cls(pinned.view(shape), location, gpu)
        else:
            memory = cls(host_bytes(*shape), location)
        first = 0
        for chunk in chunks:
            memory.rows[first : first + len(chunk)] = chunk
            first += len(chunk)
        return memory

    def view(self, form: RowFormat) -> TableView:
        return TableView.in_memory(self.rows, form.encoding, form.width)

    def read(self, form: RowFormat, chunk: slice) -> Tensor:
        # Reading the file, not the mapping, keeps a copy from doubling the process's memory.
        return (
            OnDisk(self.file, len(self.rows)).read(form, chunk) if self.file else self.rows[chunk]
        )

    def write(self, form: RowFormat, ids: Tensor, rows: Tensor) -> None:
        self.file = None
        self.rows.index_copy_(0, ids.to(self.rows.device), rows.to(self.rows.device))


@dataclass
class OnDisk:
    file: RowFile
    num_rows: int
    location: Location = "disk"
    gpu: None = None

    def view(self, form: RowFormat) -> TableView:
        descriptor, offset = self.file.descriptor, self.file.offset
        return TableView.in_file(descriptor, offset, self.num_rows, form.encoding, form.width)

    def read(self, form: RowFormat, chunk: slice) -> Tensor:
        rows = torch.empty(chunk.stop - chunk.start, form.nbytes, dtype=torch.uint8)
        self.view(form).gather(torch.arange(chunk.start, chunk.stop), rows, form.encoding, 1)
        return rows

    def write(self, form: RowFormat, ids: Tensor, rows: Tensor) -> None:
        if not self.file.writable:  # A store never changes, so the table moves to a copy.
            self._store = self.file  # Passes that are under way still read it.
            chunks = chunks_of(self.num_rows, form.nbytes)
            self.file = RowFile.temporary(self.read(form, chunk) for chunk in chunks)
        self.view(form).write_rows(ids.cpu(), rows.cpu().contiguous())


@dataclass
class Cache:
    """Copies of a fixed choice of rows, in the order of their ids."""

    ids: Tensor
    index: Tensor
    rows: Tensor

    @classmethod
    def of_hottest(
        cls, home: InMemory | OnDisk, form: RowFormat, visits: NDArray[np.uint16], count: int
    ) -> "Cache":
        """Caches a disk's rows in host memory, and pinned rows on their GPU."""
        ids = torch.empty(count, dtype=torch.int64)
        index = torch.empty(-(-len(visits) // 32), dtype=torch.int64)
        choose_cached_rows(visits, ids, index)
        shape, view = (count, form.nbytes), home.view(form)
        if home.gpu is None:
            rows = host_bytes(*shape)
            for chunk in chunks_of(*shape):
                view.gather(ids[chunk], rows[chunk], form.encoding, 1)
            return cls(ids, index, rows)
        gpu = home.gpu
        rows = torch.empty(shape, dtype=torch.uint8, device=gpu.device)
        view.enqueue_gather(ids.to(gpu.device), rows, form.encoding, gpu.index, gpu.stream)
        return cls(ids, index.to(gpu.device), rows)

    def find(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Which of `ids` are cached, and where those are."""
        slots = torch.searchsorted(self.ids, ids).clamp_(max=len(self.ids) - 1)
        cached = self.ids[slots] == ids
        return cached, slots[cached]

    def write(self, ids: Tensor, rows: Tensor) -> None:
        cached, slots = self.find(ids.cpu())
        device = self.rows.device
        self.rows.index_copy_(0, slots.to(device), rows[cached.to(rows.device)].to(device))
