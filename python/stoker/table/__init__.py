"""Rows addressed by id, wherever they are kept."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine.table import TableView
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device, Gpu
from stoker.runtime.memory import parse_size
from stoker.runtime.tensors import as_ids, as_tensor, check_ids
from stoker.table.cache import MOST_CACHED_ROWS, Cache, as_visits
from stoker.table.copying import deep_copy, pickled
from stoker.table.format import RowFormat
from stoker.table.share import Share
from stoker.table.storage.base import Fetch, Storage
from stoker.table.storage.borrowed import Borrowed
from stoker.table.storage.choice import store_rows
from stoker.table.storage.options import Options

__all__ = ["Table"]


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
        source = rows.home if isinstance(rows, Table) else Borrowed(as_tensor(rows))
        form, cache_bytes = source.format.stored_as(dtype), parse_size(cache or 0, "cache")
        options = Options.checked(source.num_rows, location, layout, device, block_rows, weights)
        self._settle(store_rows(source, form, options), layout, cache_bytes)

    @classmethod
    def over(cls, rows: Tensor, form: RowFormat | None = None) -> "Table":
        """A table that reads `rows` where they are. With a `form`, they are its stored bytes."""
        return _table_of(Borrowed(rows, form))

    @classmethod
    def of(cls, home: Storage) -> "Table":
        """A table over a storage that is already made."""
        return _table_of(home)

    def _settle(self, home: Storage, layout: str, cache_bytes: int) -> None:
        self.home = home
        self.format = form = home.format
        self.shape = torch.Size((home.num_rows, *form.shape))
        self.dtype = form.dtype
        self.location = home.location
        self.layout = layout
        self.nbytes = home.num_rows * form.nbytes
        self.borrowed = home.lent is not None
        """Whether nobody chose its location, so that a loader may."""
        self.version = 0
        """How many times `scatter` has written to it."""
        self.cache: Cache | None = None
        room = cache_bytes // form.nbytes if form.nbytes and home.cacheable else 0
        self.cache_rows = min(room, home.num_rows, MOST_CACHED_ROWS)

    def gather(self, ids: Any, out_dtype: torch.dtype | None = None) -> Tensor:
        """The rows of `ids`, on the GPU if the table or the ids are there."""
        ids = as_ids(ids, "ids")
        if self.home.gpu or self.home.collective:  # The CPU's gather checks for itself.
            check_ids(ids, "ids", self.shape[0], "the table", "rows")
        rows = self.gather_trusted(ids.reshape(-1), out_dtype)
        return rows.view((*ids.shape, *self.format.shape))

    def gather_trusted(self, ids: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
        """`gather` for a vector of ids known to be in range: it does not wait for a GPU."""
        rows = self.home.gather(ids, self.cache, out_dtype or self.dtype)
        return rows if self.location == "device" else rows.to(ids.device)

    def request(self, ids: Tensor) -> Callable[[], Fetch]:
        """Prepares to gather trusted ids. Calling the result sets the rows on their way."""
        return self.home.request(ids, self.cache, self.dtype)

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
        if self.home.share:  # Any rank may have a row in its cache, so all hear of every row.
            ids, stored = self.home.share.ranks.pool("scattering to a table", ids, stored)
        ordered, order = ids.sort(stable=True)
        last = ordered.diff(append=ordered.new_tensor([-1])) != 0
        ids, stored = ordered[last], stored[order[last].to(stored.device)]
        if self.cache:
            self.cache.write(ids, stored)
        self.home.write(ids, stored)
        self.version += 1
        self._outwait_kernels()

    def fill_cache(self, visits: Tensor | NDArray[Any]) -> None:
        """Caches the rows with the highest counts. A loader does this for the tables it reads."""
        counts = as_visits(visits, self.shape[0])
        if self.cache_rows:
            self._outwait_kernels()
            self.cache = None  # So that there are never two.
            self.cache = self.home.cache_hottest(counts, self.cache_rows)
            self._outwait_kernels()

    @property
    def share(self) -> Share:
        """The rows that this rank updates in place, as an optimiser does."""
        home = self.home
        if self.format.plain and not self.cache_rows:
            if home.share:
                return home.share
            if home.rows is not None:
                return Share.of_a_replica(home.rows, self.format, home.reader)
        raise InputError(
            "rows that are trained must be in memory, uncached, and stored as they came"
        )

    def resident(self, device: torch.device) -> Tensor | None:
        """All rows as a plain tensor, if they are stored as one on `device`."""
        here = self.home.rows is not None and self.home.rows.device == device
        return self.plain() if here and self.format.plain and self.nbytes else None

    def plain(self) -> Tensor:
        """All rows of a table that is in one range of memory and stored as it came."""
        assert self.home.rows is not None
        return self.format.values(self.home.rows)

    def view(self) -> TableView:
        """The engine's view for the CPU."""
        return self.home.view(None, self.cache)

    def tensors(self) -> list[Tensor]:
        """The memory that a gather reads, the rows themselves first."""
        cached = [self.cache.ids, self.cache.index, self.cache.rows] if self.cache else []
        return self.home.tensors() + cached

    def stored_rows(self, form: RowFormat, ids: Tensor | range | None = None) -> Iterator[Tensor]:
        """The rows of `ids`, or all, as `form` stores them, a few at a time."""
        return self.home.stored_rows(form, ids)

    def size(self, dim: int | None = None) -> Any:
        """As for a tensor, so that PyG can count features."""
        return self.shape if dim is None else self.shape[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return _table_of, (pickled(self.home, self.layout), *self._settings())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Table":
        return _table_of(deep_copy(self.home, self.layout, memo), *self._settings())

    def __copy__(self) -> "Table":
        twin = Table.__new__(Table)
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        stored = "" if self.format.plain else f" as {self.format.encoding.name}"
        return f"Table({list(self.shape)}, {self.dtype}{stored}, {self.location})"

    def _settings(self) -> tuple[str, int, NDArray[Any] | None]:
        cached = self.cache.ids.numpy(force=True) if self.cache else None
        return self.layout, self.cache_rows * self.format.nbytes, cached

    def _outwait_kernels(self) -> None:
        if self.home.gpu:
            self.home.gpu.synchronize()


def _table_of(
    home: Storage,
    layout: str = "replicated",
    cache_bytes: int = 0,
    cached: NDArray[Any] | None = None,
) -> Table:
    table = Table.__new__(Table)
    table._settle(home, layout, cache_bytes)
    if cached is not None:
        visits = np.zeros(home.num_rows, np.uint16)
        visits[cached] = 1
        table.fill_cache(visits)
    return table
