"""Rows addressed by id, wherever they are kept."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native import core
from stoker._native.table import TableView
from stoker.errors import InputError
from stoker.gpu import Device, Gpu, default_gpu, gpu_of
from stoker.memory import parse_size
from stoker.table.files import RowFile, file_of
from stoker.table.format import RowFormat
from stoker.table.tiers import Cache, InMemory, Location, OnDisk, chunks_of
from stoker.tensors import as_byte_rows, as_ids, as_tensor, check_ids, from_bytes

__all__ = ["Table"]


class Table:
    """A copy of `rows` on the GPU (`"device"`), in host memory (`"host"`) or in a file (`"disk"`).

    `dtype` is how floats are stored; they come back as they came. `cache` is a size for the most
    visited rows, kept one tier up. `device` is the GPU that holds or reads the rows: by default the
    current one, if there is any.
    """

    def __init__(
        self,
        rows: "Tensor | NDArray[Any] | Table",
        location: str = "host",
        layout: str = "continuous",
        dtype: torch.dtype | str | None = None,
        cache: int | str | None = None,
        *,
        device: Device | Gpu = None,
    ) -> None:
        if location not in get_args(Location):
            raise InputError(f"location is {location!r}, but must be device, host or disk")
        if layout != "continuous":
            raise NotImplementedError(f"layout={layout!r} is not implemented")
        cache_bytes = parse_size(cache or 0, "cache")
        source = rows if isinstance(rows, Table) else Table.over(as_tensor(rows))
        form = source.format.stored_as(dtype)
        shape = source.shape[0], form.nbytes
        home: InMemory | OnDisk
        if location == "disk":
            file = source.home.file if form == source.format else None
            if file is None or file.writable:
                file = RowFile.temporary(source.stored_rows(form))
            home = OnDisk(file, shape[0])
        elif location == "host":
            gpu = default_gpu() if device is None else gpu_of(device)
            home = InMemory.filled(source.stored_rows(form), shape, "host", gpu)
        else:
            gpu = gpu_of("cuda" if device is None else device)
            if gpu is None or gpu.why_no_kernels:
                reason = gpu.why_no_kernels if gpu else f"device is {device!r}"
                raise InputError(f"a table cannot be kept on the GPU: {reason}")
            home = InMemory.filled(source.stored_rows(form), shape, "device", gpu)
        self._settle(form, shape[0], home, cache_bytes)

    @classmethod
    def over(cls, rows: Tensor, form: RowFormat | None = None) -> "Table":
        """A table that reads `rows` where they are. With a `form`, they are its stored bytes."""
        if rows.dim() == 0 or rows.layout != torch.strided:
            raise InputError("a table's rows must be a dense array of at least one dimension")
        location: Location = "host" if rows.is_cpu else "device"
        home = InMemory(as_byte_rows(rows), location, gpu_of(rows.device), file_of(rows))
        table = cls.__new__(cls)
        table._settle(form or RowFormat.of(rows), len(rows), home, 0)
        table.borrowed = True
        return table

    def _settle(self, form: RowFormat, num_rows: int, home: InMemory | OnDisk, cache: int) -> None:
        self.format = form
        self.shape = torch.Size((num_rows, *form.shape))
        self.dtype = form.dtype
        self.location = home.location
        self.nbytes = num_rows * form.nbytes
        self.home = home
        self.borrowed = False
        """Whether nobody chose its location, so that a loader may."""
        self.cache: Cache | None = None
        has_faster_tier = home.location == "disk" or (home.location == "host" and home.gpu)
        fitting = cache // form.nbytes if has_faster_tier and form.nbytes else 0
        self.cache_rows = min(fitting, num_rows, 2**32 - 1)
        self._pool = core.BufferPool()
        self._pool.keep(2)

    def gather(self, ids: Any, out_dtype: torch.dtype | None = None) -> Tensor:
        """The rows of `ids`, on the GPU if the table or the ids are there."""
        ids = as_ids(ids, "ids")
        if self.home.gpu:
            self._check(ids)  # The CPU's gather checks for itself.
        rows = self.gather_trusted(ids.reshape(-1), out_dtype)
        return rows.view(*ids.shape, *self.format.shape) if ids.dim() else rows[0]

    def gather_trusted(self, ids: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
        """`gather` for a vector of ids that are known to be in range: it does not wait for a GPU."""
        encoding, dtype = self.format.gathered(out_dtype)
        shape, ids, gpu = (len(ids), *self.format.shape), ids.contiguous(), self.home.gpu
        if gpu and (self.location == "device" or ids.device == gpu.device):
            ids = gpu.upload(ids)
            if gpu.why_no_kernels:  # So this is a user's tensor, stored as it is.
                return self.plain()[ids].to(out_dtype or self.dtype)
            rows = torch.empty(shape, dtype=dtype, device=gpu.device)
            with gpu.current():
                view = self.view(gpu)
                view.enqueue_gather(ids, as_byte_rows(rows), encoding, gpu.index, gpu.stream)
        else:
            rows = from_bytes(self._pool.acquire(math.prod(shape) * dtype.itemsize), dtype, shape)
            self.view().gather(ids.cpu(), as_byte_rows(rows), encoding, torch.get_num_threads())
            rows = rows.to(ids.device)
        return rows.to(out_dtype or self.dtype)

    def scatter(self, ids: Any, rows: Tensor | NDArray[Any]) -> None:
        """Overwrites the rows of `ids`; of a repeated id's, the last stays. Any later read sees them."""
        ids, rows = as_ids(ids, "ids"), as_tensor(rows)
        if rows.shape != (*ids.shape, *self.format.shape):
            needed = [*ids.shape, *self.format.shape]
            raise InputError(f"rows has shape {list(rows.shape)}, but these ids need {needed}")
        if not torch.can_cast(rows.dtype, self.dtype):
            raise InputError(f"rows holds {rows.dtype}, but the table holds {self.dtype}")
        self._check(ids)
        stored = self.format.encode(rows.reshape(ids.numel(), *self.format.shape))
        ordered, order = ids.reshape(-1).sort(stable=True)
        last = ordered.diff(append=ordered.new_tensor([-1])) != 0
        ids, stored = ordered[last], stored[order[last].to(stored.device)]
        self._outwait_kernels()
        self.home.write(self.format, ids, stored)
        if self.cache:
            self.cache.write(ids, stored)
        self._outwait_kernels()

    def fill_cache(self, visits: Tensor | NDArray[Any]) -> None:
        """Caches the rows with the highest counts. A loader does this for the tables it reads."""
        counts = np.asarray(visits.cpu() if isinstance(visits, Tensor) else visits)
        if counts.shape != self.shape[:1] or counts.dtype.kind not in "iub":
            raise InputError(f"visits must be {self.shape[0]} whole numbers, one for each row")
        if counts.dtype != np.uint16:
            counts = counts.astype(np.int64, copy=False).clip(0, 2**16 - 1).astype(np.uint16)
        if self.cache_rows:
            self.cache = None
            with self._current():
                self.cache = Cache.of_hottest(self.home, self.format, counts, self.cache_rows)
            self._outwait_kernels()

    def resident(self, device: torch.device) -> Tensor | None:
        """All rows as a plain tensor, if they are stored as one on `device`."""
        here = isinstance(self.home, InMemory) and self.home.rows.device == device
        return self.plain() if here and self.format.plain and self.nbytes else None

    def plain(self) -> Tensor:
        """All rows of a table that is in memory and stored as it came."""
        assert isinstance(self.home, InMemory)
        return self.home.rows.view(self.dtype).view(self.shape)

    def view(self, reader: Gpu | None = None) -> TableView:
        """The engine's view for the CPU, or for the table's GPU, which must be the current device."""
        view = self.home.view(self.format)
        if self.cache and reader is self.home.gpu:
            return view.with_cache(self.cache.index, self.cache.rows)
        return view

    def tensors(self) -> list[Tensor]:
        """The memory that a gather reads."""
        cached = [self.cache.index, self.cache.rows] if self.cache else []
        return [self.home.rows, *cached] if isinstance(self.home, InMemory) else cached

    def stored_rows(self, form: RowFormat) -> Iterator[Tensor]:
        """All rows as `form` stores them, a few at a time."""
        for chunk in chunks_of(self.shape[0], self.format.nbytes):
            if form == self.format:
                yield self.home.read(form, chunk)
            else:
                rows = self.gather_trusted(torch.arange(chunk.start, chunk.stop))
                yield form.encode(rows, chunk.start)

    def size(self, dim: int | None = None) -> Any:
        """As for a tensor, so that PyG can count features."""
        return self.shape if dim is None else self.shape[dim]

    def __repr__(self) -> str:
        stored = "" if self.format.plain else f" as {self.format.encoding.name}"
        return f"Table({list(self.shape)}, {self.dtype}{stored}, {self.location})"

    def _check(self, ids: Tensor) -> None:
        check_ids(ids, "ids", self.shape[0], "the table", "rows")

    def _current(self) -> AbstractContextManager[None]:
        return self.home.gpu.current() if self.home.gpu else nullcontext()

    def _outwait_kernels(self) -> None:
        if self.home.gpu:
            self.home.gpu.synchronize()
