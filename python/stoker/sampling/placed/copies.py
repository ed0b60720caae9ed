"""The copies that loaders make of users' tensors, shared among loaders for as long as any lives."""

import weakref
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from stoker.placement.plan import Place
from stoker.runtime.gpu import Gpu
from stoker.runtime.ranks import Ranks
from stoker.runtime.tensors import as_byte_rows
from stoker.table import Table
from stoker.table.files import file_of

_ROWS_TO_GLANCE_AT = 128


@dataclass(eq=False)
class _Copy:
    original: Any  # Held, so that no other object can take its id.
    table: Table


_Key = tuple[Hashable, Gpu | None, str, tuple[str, bool]]

_everyones: weakref.WeakValueDictionary[_Key, _Copy] = weakref.WeakValueDictionary()


class Copies:
    """One loader's hold on them."""

    def __init__(self, gpu: Gpu | None, ranks: Ranks) -> None:
        self._gpu = gpu
        self._ranks = ranks
        self._held: dict[_Key, _Copy] = {}

    def of(self, original: Any, place: Place, make: Callable[[], Table]) -> Table:
        key = fingerprint(original), self._gpu, place.tier, (place.layout, place.cache > 0)
        if key not in self._held:
            copy = _everyones.get(key)
            # Making one may be collective, and the ranks need not collect garbage at the same time.
            if not all(self._ranks.tell("placing a graph", copy is not None)) or copy is None:
                copy = _everyones[key] = _Copy(original, make())
            self._held[key] = copy
        return self._held[key].table

    def keep_only(self, wanted: Callable[[Any, Table], bool]) -> None:
        """Lets go of copies that are out of date, and of those that `wanted` rejects."""
        self._held = {
            key: copy
            for key, copy in self._held.items()
            if key[0] == fingerprint(copy.original) and wanted(copy.original, copy.table)
        }

    def existing_bytes(self, originals: list[Any], tier: str) -> int:
        """Memory that is not free, but would serve this loader too."""
        prints = set(map(fingerprint, originals))
        return sum(
            copy.table.nbytes
            for key, copy in list(_everyones.items())
            if key[0] in prints and key[1:3] == (self._gpu, tier)
        )


def fingerprint(value: Any) -> Hashable:
    """Differs whenever `value` may have changed: every time, if there is no telling."""
    rows = value.tensors()[0] if isinstance(value, Table) and value.borrowed else value
    if not isinstance(rows, Tensor) or rows.is_inference():
        return object()
    # Torch counts no write through `.data` or NumPy, so a few rows are looked at too. A store's are
    # not, as they may be on disk, nor a GPU's.
    stored = value.home.file if isinstance(value, Table) else file_of(rows)
    step = max(1, len(rows) // _ROWS_TO_GLANCE_AT)
    some = as_byte_rows(rows[::step]) if rows.is_cpu and not stored else None
    glance = None if some is None else zlib.crc32(some.contiguous().numpy().data)
    return id(value), rows.data_ptr(), rows._version, glance
