"""Rows addressed by id, wherever they are kept."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine.table import TableView
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device, Gpu, default_gpu, gpu_of
from stoker.runtime.memory import parse_size
from stoker.runtime.pickling import Call, allow_moves, call_for, portable
from stoker.runtime.ranks import ALONE, job_ranks
from stoker.runtime.tensors import as_byte_rows, as_ids, as_tensor, check_ids
from stoker.store.storage import DEALT_LAYOUTS, LAYOUTS, LOCATIONS, Location
from stoker.table.deal import Deal
from stoker.table.exchange import Sharded
from stoker.table.files import RowFile, file_of, has_been_written
from stoker.table.format import RowFormat
from stoker.table.layouts import BLOCK_ROWS, spread
from stoker.table.reading import Reader
from stoker.table.share import Share
from stoker.table.tiers import Cache, InBlocks, InMemory, OnDisk, fill, hottest, in_chunks

__all__ = ["Table"]

Home = InMemory | InBlocks | OnDisk | Sharded


class Table:
    """A copy of `rows` on the GPU (`"device"`), in host memory (`"host"`) or in a file (`"disk"`).

    Args:
        layout: How the ranks of a process group hold it. Unless it is "replicated" or on disk,
            making the table and `scatter` are collective; if "distributed", so is `gather`.
        dtype: How floats are stored. They come back as they came.
        cache: Room for the most visited rows, one tier up, or for those of other ranks.
        device: The GPU that holds or reads the rows: by default the current one, if there is any.
        block_rows: How many consecutive rows are dealt to a rank at a time; a power of two.
        weights: How often each row is read, such as its degree, so that busy rows are spread.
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
        block_rows: int | None = None,
        weights: Tensor | None = None,
    ) -> None:
        source = rows if isinstance(rows, Table) else Table.over(as_tensor(rows))
        form, count = source.format.stored_as(dtype), source.shape[0]
        block_rows = BLOCK_ROWS if block_rows is None else block_rows
        where = _check_options(location, layout, block_rows, weights, count)
        cache_bytes, gpu = parse_size(cache or 0, "cache"), _gpu_for(where, device)
        ranks = ALONE if layout == "replicated" or where == "disk" else job_ranks()
        home: Home
        share = None
        if where == "disk":
            file = source._true_file() if form == source.format else None
            if file is None or file.writable:
                file = RowFile.temporary(source.stored_rows(form))
            home = OnDisk(file, count)
        elif ranks.size == 1:
            home = InMemory.allocate((count, form.nbytes), where, gpu)
            fill(home.rows, source.stored_rows(form))
        else:
            home, share = spread(
                ranks,
                partial(source.stored_rows, form),
                count,
                form,
                location=where,
                layout=layout,
                gpu=gpu,
                block_rows=block_rows,
                weights=weights,
            )
        self._settle(form, count, home, cache_bytes)
        self.layout, self._share = layout, share

    @classmethod
    def over(cls, rows: Tensor, form: RowFormat | None = None) -> "Table":
        """A table that reads `rows` where they are. With a `form`, they are its stored bytes."""
        if rows.dim() == 0 or rows.layout != torch.strided:
            raise InputError("a table's rows must be a dense array of at least one dimension")
        location: Location = "host" if rows.is_cpu else "device"
        home = InMemory(as_byte_rows(rows), location, gpu_of(rows.device), file_of(rows))
        table = cls.__new__(cls)
        table._settle(form or RowFormat.of(rows), len(rows), home, 0)
        table.layout, table._share, table.borrowed = "replicated", None, True
        # A pickle holds the lender's own tensor, so that the two still share memory in the copy.
        table._lent = rows if home.rows.data_ptr() == rows.data_ptr() else home.rows
        return table

    def _settle(self, form: RowFormat, num_rows: int, home: Home, cache: int) -> None:
        self.format = form
        self.shape = torch.Size((num_rows, *form.shape))
        self.dtype = form.dtype
        self.location = home.location
        self.nbytes = num_rows * form.nbytes
        self.home = home
        self.borrowed = False
        """Whether nobody chose its location, so that a loader may."""
        self._lent: Tensor | None = None
        self.cache: Cache | None = None
        pinned = home.location == "host" and home.gpu is not None
        cacheable = form.nbytes > 0 and (pinned or isinstance(home, OnDisk | Sharded))
        self.cache_rows = min(cache // form.nbytes, num_rows, 2**32 - 1) if cacheable else 0
        self._readers = {gpu: Reader(gpu) for gpu in {None, home.gpu}}

    def gather(self, ids: Any, out_dtype: torch.dtype | None = None) -> Tensor:
        """The rows of `ids`, on the GPU if the table or the ids are there."""
        ids = as_ids(ids, "ids")
        if self.home.gpu or isinstance(self.home, Sharded):  # The CPU's gather checks for itself.
            check_ids(ids, "ids", self.shape[0], "the table", "rows")
        rows = self.gather_trusted(ids.reshape(-1), out_dtype)
        return rows.view((*ids.shape, *self.format.shape))

    def gather_trusted(self, ids: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
        """`gather` for a vector of ids known to be in range: it does not wait for a GPU."""
        dtype, gpu = out_dtype or self.dtype, self._gpu_that_reads(ids)
        if isinstance(self.home, Sharded):
            rows = self.home.start(ids, self.format, self.cache, dtype).finish()
        elif gpu and gpu.why_no_kernels:  # So this is a user's tensor, stored as it is.
            rows = self.plain()[gpu.upload(ids)].to(dtype)
        else:
            rows = self._readers[gpu].rows(partial(self.view, gpu), self.format, ids, dtype)
        return rows if self.location == "device" else rows.to(ids.device)

    def scatter(self, ids: Any, rows: Tensor | NDArray[Any]) -> None:
        """Overwrites rows, for all later reads. Of a repeated id, the last rank's last stays."""
        ids, rows = as_ids(ids, "ids"), as_tensor(rows)
        if list(rows.shape) != (needed := [*ids.shape, *self.format.shape]):
            raise InputError(f"rows has shape {list(rows.shape)}, but these ids need {needed}")
        if not torch.can_cast(rows.dtype, self.dtype):
            raise InputError(f"rows holds {rows.dtype}, but the table holds {self.dtype}")
        check_ids(ids, "ids", self.shape[0], "the table", "rows")
        ids = ids.reshape(-1)
        stored = self.format.encode(rows.reshape(len(ids), *self.format.shape), ids)
        self._outwait_kernels()
        if share := self._share:  # Any rank may have a row in its cache, so all hear of every row.
            size, sent = share.ranks.size, (ids.cpu(), stored.cpu())
            copies = (torch.cat([tensor] * size) for tensor in sent)
            ids, stored = share.ranks.deliver("scattering to a table", [len(ids)] * size, *copies)
        ordered, order = ids.sort(stable=True)
        last = ordered.diff(append=ordered.new_tensor([-1])) != 0
        ids, stored = ordered[last], stored[order[last].to(stored.device)]
        if self.cache:
            self.cache.write(ids, stored)
        if share:
            mine, positions = share.find(ids)
            share.stored.index_copy_(0, positions, stored[mine.cpu()].to(positions.device))
            share.publish()
        else:
            cast(InMemory | OnDisk, self.home).write(self.format, ids, stored)
        self._outwait_kernels()

    def fill_cache(self, visits: Tensor | NDArray[Any]) -> None:
        """Caches the rows with the highest counts. A loader does this for the tables it reads."""
        counts = np.asarray(visits.cpu() if isinstance(visits, Tensor) else visits)
        if counts.shape != self.shape[:1] or counts.dtype.kind not in "iub":
            raise InputError(f"visits must be {self.shape[0]} whole numbers, one for each row")
        if counts.dtype != np.uint16:
            counts = counts.astype(np.int64, copy=False).clip(0, 2**16 - 1).astype(np.uint16)
        if not self.cache_rows:
            return
        self._outwait_kernels()
        self.cache, gpu = None, self.home.gpu
        if isinstance(self.home, Sharded):
            self.cache = self.home.cache_hottest(self.format, counts, self.cache_rows)
        else:
            ids, index = hottest(counts, self.cache_rows)
            rows = Reader(gpu).stored(partial(self.view, gpu), self.format, ids)
            self.cache = Cache(ids, index.to(rows.device), rows)
        self._outwait_kernels()

    @property
    def share(self) -> Share:
        """The rows that this rank updates in place, as an optimiser does."""
        if self.cache_rows or isinstance(self.home, OnDisk) or not self.format.plain:
            raise InputError(
                "rows that are trained must be in memory, uncached, and stored as they came"
            )
        if self._share:
            return self._share
        assert isinstance(self.home, InMemory)
        ranks, whole = job_ranks(), Deal.in_ranges(self.shape[0], 1).to(self.home.rows.device)
        teams = [[rank] for rank in range(ranks.size)]
        return Share(ranks, teams, lambda _: whole, self.home.rows, self.format, self.home.gpu)

    def resident(self, device: torch.device) -> Tensor | None:
        """All rows as a plain tensor, if they are stored as one on `device`."""
        here = isinstance(self.home, InMemory) and self.home.rows.device == device
        return self.plain() if here and self.format.plain and self.nbytes else None

    def plain(self) -> Tensor:
        """All rows of a table that is in one range of memory and stored as it came."""
        assert isinstance(self.home, InMemory)
        return self.home.rows.view(self.dtype).view(self.shape)

    def view(self, reader: Gpu | None = None) -> TableView:
        """The engine's view for the CPU, or for the table's GPU, which must be current."""
        assert not isinstance(self.home, Sharded)
        view = self.home.view(self.format, reader)
        if self.cache and reader is self.home.gpu:
            return view.with_cache(self.cache.index, self.cache.rows)
        return view

    def tensors(self) -> list[Tensor]:
        """The memory that a gather reads, the rows themselves first."""
        cached = [self.cache.ids, self.cache.index, self.cache.rows] if self.cache else []
        match self.home:
            case InMemory(rows=rows):
                return [rows, *cached]
            case InBlocks() as home:
                return [home.memory, home.gpu_addresses, *cached]
            case Sharded() as home:
                return [home.shard.rows, home.deal.owners, home.deal.starts, *cached]
        return cached

    def stored_rows(self, form: RowFormat, ids: Tensor | range | None = None) -> Iterator[Tensor]:
        """The rows of `ids`, or all, as `form` stores them, a few at a time."""
        if isinstance(self.home, Sharded):
            raise InputError("a distributed table cannot be copied; gather the rows that you need")
        own, file = self.format, self._true_file()
        reader = Reader(None)  # Its buffers go back to the system at the end; malloc's would not.
        for chunk in in_chunks(range(self.shape[0]) if ids is None else ids, own.nbytes):
            if file:  # Reading it, and not its mapping, keeps a copy from doubling the memory.
                stored = file.read(self.shape[0], own, chunk, reader)
            elif isinstance(self.home, InMemory):
                run = isinstance(chunk, range)
                stored = self.home.rows[slice(chunk[0], chunk[-1] + 1) if run else chunk]
            else:
                stored = reader.stored(self.view, own, torch.as_tensor(chunk))
            if form != own:
                piece = Table.over(stored.cpu(), own)
                if (rows := piece.resident(torch.device("cpu"))) is None:
                    rows = piece.gather(torch.arange(len(chunk)))
                stored = form.encode(rows, chunk)
            yield stored

    def size(self, dim: int | None = None) -> Any:
        """As for a tensor, so that PyG can count features."""
        return self.shape if dim is None else self.shape[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        if self._lent is not None:
            stored = call_for(self._lent)
            if not stored and not self._lent.is_shared():
                allow_moves()
            return Table.over, (stored or self._lent, self.format)
        # As arrays: torch would move a tensor out of the pinned or shared memory that it is in.
        rows = call_for(self.home.file) or Call(
            _joined,
            (
                [rows.numpy(force=True) for rows in self.stored_rows(self.format)],
                self.format.nbytes,
            ),
        )
        # Host rows are pinned for whatever GPU the other process has, if any.
        gpu = None if self.location == "host" and self.home.gpu else self.home.gpu or "cpu"
        return _copy, (Call(Table.over, (rows, self.format)), *self._settings(gpu))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Table":
        if self._lent is not None:
            return Table.over(copy.deepcopy(portable(self._lent), memo), self.format)
        return _copy(self, *self._settings(self.home.gpu or "cpu"))

    def __copy__(self) -> "Table":
        twin = Table.__new__(Table)
        vars(twin).update(vars(self))
        return twin

    def _settings(self, device: Device | Gpu) -> tuple[dict[str, Any], str, Any]:
        """For `_copy`, which is collective only if making this table was."""
        options = {
            "location": self.location,
            "layout": self.layout if self._share else "replicated",
            "cache": self.cache_rows * self.format.nbytes,
            "device": device,
        }
        return options, self.layout, self.cache and self.cache.ids.numpy(force=True)

    def __repr__(self) -> str:
        stored = "" if self.format.plain else f" as {self.format.encoding.name}"
        return f"Table({list(self.shape)}, {self.dtype}{stored}, {self.location})"

    def _true_file(self) -> RowFile | None:
        """The file that holds the rows as they are now, if there is one."""
        home = self.home
        if isinstance(home, InMemory) and home.file:
            return None if home.rows.is_shared() or has_been_written(home.rows) else home.file
        return home.file

    def _gpu_that_reads(self, ids: Tensor) -> Gpu | None:
        gpu = self.home.gpu
        return gpu if gpu and (self.location == "device" or ids.device == gpu.device) else None

    def _outwait_kernels(self) -> None:
        if self.home.gpu:
            self.home.gpu.synchronize()


def _joined(chunks: list[NDArray[np.uint8]], row_bytes: int) -> Tensor:
    return torch.from_numpy(np.concatenate([np.empty((0, row_bytes), np.uint8), *chunks]))


def _copy(rows: Table, options: dict[str, Any], layout: str, cached: Any) -> Table:
    table = Table(rows, **options)
    table.layout = layout
    if cached is not None:
        visits = np.zeros(table.shape[0], np.uint16)
        visits[cached] = 1
        table.fill_cache(visits)
    return table


def _check_options(
    location: str, layout: str, block_rows: int, weights: Tensor | None, num_rows: int
) -> Location:
    if location not in LOCATIONS:
        raise InputError(f"location is {location!r}, but must be device, host or disk")
    if layout not in LAYOUTS:
        raise InputError(f"layout is {layout!r}, but must be one of {', '.join(LAYOUTS)}")
    if location == "disk" and layout in DEALT_LAYOUTS:
        raise InputError(f"a table on disk cannot be {layout}: each rank reads the whole file")
    if not 0 < block_rows <= 2**24 or block_rows & (block_rows - 1):
        raise InputError(f"block_rows is {block_rows}, but must be a power of two, up to 2^24")
    if weights is not None and weights.shape != (num_rows,):
        raise InputError(
            f"weights has shape {list(weights.shape)}, but the table has {num_rows} rows"
        )
    return location


def _gpu_for(location: Location, device: Device | Gpu) -> Gpu | None:
    if location != "device":
        gpu = default_gpu() if device is None and location == "host" else gpu_of(device)
        return gpu if gpu and not gpu.why_no_kernels else None
    gpu = gpu_of("cuda" if device is None else device)
    if gpu is None or gpu.why_no_kernels:
        reason = gpu.why_no_kernels if gpu else f"device is {device!r}"
        raise InputError(f"a table cannot be kept on the GPU: {reason}")
    return gpu
