"""A store's arrays as tensors, which are pickled as the store's path for as long as it has them."""

import mmap
import os
from operator import getitem
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Call, call_for, remember
from stoker.store.manifest import Array
from stoker.store.npy import DATA_OFFSET
from stoker.store.reader import StoreReader, read_store
from stoker.table.files import RowFile, file_of, has_been_written, remember_file

# The top bits of a page's entry in /proc/PID/pagemap.
_PRESENT, _SWAPPED, _OF_A_FILE = 4, 2, 1
_PAGES_AT_ONCE = 1 << 20


def map_arrays(store: StoreReader) -> list[Tensor]:
    """In the order of the manifest's `arrays()`. A narrowed array comes as rows of bytes.

    The recipe of each one's `RowFile` gives the tensor too.
    """
    folder = store.path.resolve()
    reopened = Call(_reopen, (str(folder), store.digest))  # One object, so one opening a pickle.
    return [
        _map(store, array, folder / array.file, Call(getitem, (reopened, number)))
        for number, array in enumerate(store.manifest.arrays())
    ]


def _map(store: StoreReader, array: Array, path: Path, again: Call) -> Tensor:
    values = store.map(array)
    tensor = torch.from_numpy(values.view("uint8") if array.narrowed else values)
    if array.dtype == "bfloat16" and not array.narrowed:
        tensor = tensor.view(torch.bfloat16)
    file, layout = RowFile(store.descriptor(array), DATA_OFFSET), _layout(tensor)

    def recipe(now: Tensor) -> Call | None:
        untouched = file_of(now) and _layout(now) == layout and not _has_own_pages(now)
        return call_for(file) if untouched else None

    remember_file(tensor, file)
    remember(tensor, recipe)
    remember(file, lambda opened: again if _is_at(opened, path) else None)
    return tensor


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad


def _has_own_pages(mapped: Tensor) -> bool:
    """`has_been_written` for many arrays: it reads only this one's pages, and not the process's."""
    first = mapped.data_ptr() // mmap.PAGESIZE
    end = -(-(mapped.data_ptr() + mapped.nbytes) // mmap.PAGESIZE)
    try:
        with Path("/proc/self/pagemap").open("rb", buffering=0) as pages:
            for page in range(first, end, _PAGES_AT_ONCE):
                entries = os.pread(pages.fileno(), 8 * min(end - page, _PAGES_AT_ONCE), 8 * page)
                flags = np.frombuffer(entries, np.uint64) >> 61
                if ((flags & (_PRESENT | _SWAPPED) != 0) & (flags & _OF_A_FILE == 0)).any():
                    return True
    except OSError:  # Some sandboxes hide it.
        return has_been_written(mapped)
    return False


def _is_at(file: RowFile, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.descriptor), path.stat())
    except OSError:
        return False


def _reopen(path: str, digest: str) -> list[Tensor]:
    remedy = "restore it, or make the pickle again from the store as it is now"
    if not Path(path).exists():
        raise InputError(f"this pickle refers to the store {path}, which is missing; {remedy}")
    with read_store(path) as store:
        if store.digest != digest:
            raise InputError(
                f"this pickle refers to the store {path}, which has been replaced; {remedy}"
            )
        return map_arrays(store)
