"""Copies of a table's most visited rows. A gather looks here first, inside the same kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine.table import choose_cached_rows
from stoker.runtime.errors import InputError

Visits = NDArray[np.uint16]

MOST_CACHED_ROWS = 2**32 - 1  # The engine's index counts them in 32 bits.


def as_visits(visits: Tensor | NDArray[Any], num_rows: int) -> Visits:
    counts = np.asarray(visits.cpu() if isinstance(visits, Tensor) else visits)
    if counts.shape != (num_rows,) or counts.dtype.kind not in "iub":
        raise InputError(f"visits must be {num_rows} whole numbers, one for each row")
    if counts.dtype == np.uint16:
        return counts
    return counts.astype(np.int64, copy=False).clip(0, 2**16 - 1).astype(np.uint16)


def hottest(visits: Visits, count: int) -> tuple[Tensor, Tensor]:
    """The ids of the most visited rows, ascending, and the engine's index of them."""
    ids = torch.empty(count, dtype=torch.int64, device="cpu")
    index = torch.empty(-(-len(visits) // 32), dtype=torch.int64, device="cpu")
    choose_cached_rows(visits, ids, index)
    return ids, index


@dataclass
class Cache:
    """Copies of a fixed choice of rows, in the order of their ids."""

    ids: Tensor
    index: Tensor
    rows: Tensor

    def find(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each of `ids` is cached, and its slot if so."""
        ids = ids.to(self.ids.device)
        slots = torch.searchsorted(self.ids, ids).clamp_(max=len(self.ids) - 1)
        return self.ids.index_select(0, slots) == ids, slots

    def write(self, ids: Tensor, rows: Tensor) -> None:
        cached, slots = self.find(ids)
        device = self.rows.device
        self.rows.index_copy_(0, slots[cached].to(device), rows[cached.to(rows.device)].to(device))
