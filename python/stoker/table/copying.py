"""How a table's rows enter a pickle or a deep copy."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.runtime.gpu import Device, Gpu
from stoker.runtime.pickling import Call, allow_moves, call_for, portable
from stoker.table.storage.base import Storage
from stoker.table.storage.borrowed import Borrowed
from stoker.table.storage.choice import store_rows
from stoker.table.storage.options import Options


def pickled(home: Storage, layout: str) -> Call:
    """Makes a storage like `home` when it is unpickled."""
    form = home.format
    if (
        home.lent is not None
    ):  # The lender's own tensor goes in, so that the two still share memory.
        stored = call_for(home.lent)
        if not stored and not home.lent.is_shared():
            allow_moves()
        return Call(Borrowed, (stored or home.lent, form))
    # As arrays: torch would move a tensor out of the pinned or shared memory that it is in.
    rows = call_for(home.file) or Call(
        _joined, ([rows.numpy(force=True) for rows in home.stored_rows(form)], form.nbytes)
    )
    # Host rows are pinned for whatever GPU the other process has, if any.
    device = None if home.location == "host" and home.gpu else home.gpu or "cpu"
    return Call(_copy, (Call(Borrowed, (rows, form)), *_place_of(home, layout), device))


def deep_copy(home: Storage, layout: str, memo: dict[int, Any]) -> Storage:
    if home.lent is not None:
        return Borrowed(copy.deepcopy(portable(home.lent), memo), home.format)
    return _copy(home, *_place_of(home, layout), home.gpu or "cpu")


def _place_of(home: Storage, layout: str) -> tuple[str, str]:
    """Making a copy is collective only if making `home` was."""
    return home.location, layout if home.share else "replicated"


def _copy(source: Storage, location: str, layout: str, device: Device | Gpu) -> Storage:
    options = Options.checked(source.num_rows, location, layout, device)
    return store_rows(source, source.format, options)


def _joined(chunks: list[NDArray[np.uint8]], row_bytes: int) -> Tensor:
    return torch.from_numpy(np.concatenate([np.empty((0, row_bytes), np.uint8), *chunks]))
