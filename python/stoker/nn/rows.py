"""A layer's input: a tensor, or rows that are still in the table they came from."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class RowSource(Protocol):
    """What the layers need of a feature table."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def gather_trusted(self, ids: Tensor, out_dtype: torch.dtype | None = None, /) -> Tensor:
        """The rows of ids that are known to be in range."""

    def resident(self, device: torch.device, /) -> Tensor | None:
        """All the rows, if kernels on that device can read them where they are."""


@dataclass(frozen=True)
class StoredRows:
    """`table[ids]`, wanted on the device of `ids` as `dtype`, but not yet copied."""

    table: RowSource
    ids: Tensor
    dtype: torch.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.ids.size(0), self.table.shape[1]

    @property
    def device(self) -> torch.device:
        return self.ids.device


Rows = Tensor | StoredRows


def gathered(x: Rows, dtype: torch.dtype | None = None) -> Tensor:
    """A table's rows are converted as they are copied."""
    if isinstance(x, Tensor):
        return x if dtype is None else x.to(dtype)
    rows: Tensor = _copied(x, dtype or x.dtype)
    return rows


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _copied(x: StoredRows, dtype: torch.dtype) -> Tensor:
    return x.table.gather_trusted(x.ids, dtype).to(x.device)
