"""An edge set whose lists the sampler reads from their files, but for those in a cache."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine import lists as native
from stoker.graph.lists import ArrayReader, values_of
from stoker.graph.topology import Csc
from stoker.runtime.tensors import as_byte_rows
from stoker.table.files import RowFile


class ListFiles:
    """One for all the loaders that draw from the same files, so that they share its cache."""

    def __init__(self, csc: Csc, files: tuple[RowFile | None, ...]) -> None:
        """An array without its file is copied to a temporary one."""
        self._csc = csc
        self._files = [
            file or (None if array is None else _temporary(array))
            for array, file in zip(csc.per_edge, files, strict=True)
        ]
        self._native = native.ListFiles(
            *(
                values_of(file.uncached, array.element_size())
                if file and array is not None
                else native.FileArray()
                for array, file in zip(csc.per_edge, self._files, strict=True)
            )
        )
        self.cache: native.ListCache | None = None

    def fill_cache(self, visits: NDArray[np.uint16], nbytes: int) -> None:
        self.cache = native.ListCache(self._csc.view(), self._native, visits, nbytes)

    def bind(self) -> native.DiskLists:
        return native.DiskLists(self._native, self.cache, self)


@dataclass(frozen=True)
class DiskCsc(Csc):
    """Its arrays stay mapped, but a sampler touches only the offsets."""

    files: ListFiles = field(kw_only=True)


_everyones: weakref.WeakValueDictionary[tuple[Any, ...], ListFiles] = weakref.WeakValueDictionary()


def on_disk(csc: Csc) -> DiskCsc:
    files = _everyones.get(key := _key_of(csc))
    if files is None:
        files = _everyones[key] = ListFiles(csc, tuple(map(_file_of, csc.per_edge)))
    return DiskCsc(**vars(csc), files=files)


def cached_bytes(topology: list[Csc]) -> int:
    """Memory that is not free, but would serve another loader of these edges."""
    shared = (_everyones.get(_key_of(csc)) for csc in topology) if _everyones else ()
    return sum(files.cache.nbytes for files in shared if files and files.cache)


def _key_of(csc: Csc) -> tuple[Any, ...]:
    """Files never change. An array in memory may, so nothing that is made from one is shared."""
    arrays = (array for array in csc.per_edge if array is not None)
    return id(csc.offsets), *(_file_of(array) or object() for array in arrays)


def _file_of(array: Tensor | None) -> RowFile | None:
    return None if array is None else ArrayReader(array).file


def _temporary(array: Tensor) -> RowFile:
    return RowFile.temporary(map(as_byte_rows, ArrayReader(array).chunks()))
