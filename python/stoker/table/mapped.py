"""A store's arrays as tensors, which are pickled as the store's path for as long as it has them."""

import os
from operator import getitem
from pathlib import Path

import torch
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Call, call_for, remember
from stoker.store.manifest import Array
from stoker.store.npy import DATA_OFFSET
from stoker.store.reader import StoreReader, read_store
from stoker.table.files import OrderedRows, RowFile, file_of, has_been_written, remember_file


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


def origin_of(tensor: Tensor) -> tuple[str, int] | None:
    """The digest of a store and the number of its array, if that is what the tensor still holds."""
    call = call_for(tensor)
    if call is None or call.function is not getitem:
        return None
    reopened, number = call.arguments
    return reopened.arguments[1], number


def _map(store: StoreReader, array: Array, path: Path, again: Call) -> Tensor:
    values = store.map(array)
    tensor = torch.from_numpy(values.view("uint8") if array.narrowed else values)
    if array.dtype == "bfloat16" and not array.narrowed:
        tensor = tensor.view(torch.bfloat16)
    file, layout = RowFile(store.descriptor(array), DATA_OFFSET), _layout(tensor)
    if array.ordered:
        copy = RowFile(store.descriptor(array.ordered.rows), DATA_OFFSET)
        file.ordered = OrderedRows(copy, torch.from_numpy(store.map(array.ordered.positions)))

    def recipe(now: Tensor) -> Call | None:
        untouched = file_of(now) and _layout(now) == layout and not has_been_written(now)
        return call_for(file) if untouched else None

    remember_file(tensor, file)
    remember(tensor, recipe)
    remember(file, lambda opened: again if _is_at(opened, path) else None)
    return tensor


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad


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
