"""What a table asks of whatever keeps its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from stoker._native.engine.table import TableView
from stoker.runtime.gpu import Gpu
from stoker.store.storage import Location
from stoker.table.cache import Cache, Visits, hottest
from stoker.table.chunks import in_chunks
from stoker.table.files import RowFile
from stoker.table.format import RowFormat
from stoker.table.reading import Reader
from stoker.table.share import Share


@dataclass
class Fetch:
    """Rows on their way. `finish` returns them in the order asked for."""

    finish: Callable[[], Tensor]
    nbytes: int = 0
    """Sent and received by this rank."""


class Storage(ABC):
    """Keeps rows of stored bytes. The table owns the cache, and passes it to each read.

    A storage must give the engine a view of its rows, and take writes. All else has a default that
    is built on that view. Ids are in range by the time they get here.
    """

    collective: ClassVar[bool] = False
    """Whether all ranks must gather together."""
    file: RowFile | None = None
    """The file that holds the rows, or that they are a mapping of."""
    rows: Tensor | None = None
    """All the rows, if they are in one range of this process's memory."""
    lent: Tensor | None = None
    """The tensor that the rows belong to, if they are not the table's own."""
    share: Share | None = None
    """This rank's part, if the rows span ranks. Writes then go through it."""

    def __init__(self, form: RowFormat, num_rows: int, location: Location, gpu: Gpu | None) -> None:
        self.format = form
        self.num_rows = num_rows
        self.location = location
        self.gpu = gpu
        """The GPU whose kernels can read the rows."""
        self.reader = Reader(gpu)
        self._host_reader = Reader(None) if gpu else self.reader

    @abstractmethod
    def _view(self, reader: Gpu | None) -> TableView:
        """The engine's view of the rows, without a cache."""

    def tensors(self) -> list[Tensor]:
        """The memory that a gather reads, the rows themselves first."""
        return []

    def write(self, ids: Tensor, rows: Tensor) -> None:
        """Overwrites the stored rows of distinct ids. Ranks that share rows are given the same."""
        assert self.share
        self.share.write(ids, rows)

    @property
    def cacheable(self) -> bool:
        """Whether there is a faster place to keep some of the rows."""
        return self.location == "host" and self.gpu is not None

    def view(self, reader: Gpu | None, cache: Cache | None = None) -> TableView:
        """The engine's view for the CPU, or for this storage's GPU, which must be current."""
        view = self._view(reader)
        return view.with_cache(cache.index, cache.rows) if cache and reader is self.gpu else view

    def gather(self, ids: Tensor, cache: Cache | None, dtype: torch.dtype) -> Tensor:
        """The GPU reads the rows if they or the ids are on it, and otherwise the CPU does."""
        on_gpu = self.gpu and (self.location == "device" or ids.device == self.gpu.device)
        reader = self.reader if on_gpu else self._host_reader
        return reader.rows(partial(self.view, reader.gpu, cache), self.format, ids, dtype)

    def request(self, ids: Tensor, cache: Cache | None, dtype: torch.dtype) -> Callable[[], Fetch]:
        """`gather` in three calls, with time for other work between: this, its result, `finish`."""
        return partial(Fetch, partial(self.gather, ids, cache, dtype))

    def cache_hottest(self, visits: Visits, count: int) -> Cache:
        ids, index = hottest(visits, count)
        rows = Reader(self.gpu).stored(partial(self.view, self.gpu), self.format, ids)
        return Cache(ids, index.to(rows.device), rows)

    def true_file(self) -> RowFile | None:
        """The file that holds the rows as they are now, if there is one."""
        return self.file

    def stored_rows(self, form: RowFormat, ids: Tensor | range | None = None) -> Iterator[Tensor]:
        """The rows of `ids`, or all, as `form` stores them, a few at a time."""
        own, file = self.format, self.true_file()
        reader = Reader(None)  # Its buffers go back to the system at the end; malloc's would not.
        for chunk in in_chunks(range(self.num_rows) if ids is None else ids, own.nbytes):
            if file:  # Reading it, and not its mapping, keeps a copy from doubling the memory.
                stored = file.read(self.num_rows, own, chunk, reader)
            else:
                stored = self._read(chunk, reader)
            yield stored if form == own else form.encode(reader.decoded(stored, own), chunk)

    def _read(self, ids: Tensor | range, host_reader: Reader) -> Tensor:
        """A few stored rows, on any device."""
        reader = self.reader if self.location == "device" else host_reader
        return reader.stored(partial(self.view, reader.gpu), self.format, torch.as_tensor(ids))
