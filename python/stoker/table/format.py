"""How a table's rows are stored, and what they are when they come back."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stoker._native.engine.table import Encoding, row_bytes
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_byte_rows
from stoker.store.rows import encode_rows
from stoker.store.storage import DTYPES

_FLOATS = {
    torch.float32: Encoding.float32,
    torch.float16: Encoding.float16,
    torch.bfloat16: Encoding.bfloat16,
}


@dataclass(frozen=True)
class RowFormat:
    shape: tuple[int, ...]
    dtype: torch.dtype
    encoding: Encoding

    @classmethod
    def of(cls, rows: Tensor) -> "RowFormat":
        return cls(tuple(rows.shape[1:]), rows.dtype, _FLOATS.get(rows.dtype, Encoding.bytes))

    def stored_as(self, dtype: torch.dtype | str | None) -> "RowFormat":
        name = str(dtype).removeprefix("torch.")
        if dtype is None or (self.plain and name == str(self.dtype).removeprefix("torch.")):
            return self
        if name not in DTYPES:
            raise InputError(f"dtype is {name}, but must be one of {', '.join(DTYPES)}")
        if not self.dtype.is_floating_point:
            raise InputError(f"only floats can be stored as {name}, but the rows are {self.dtype}")
        return replace(self, encoding=Encoding[name])

    @property
    def plain(self) -> bool:
        """Whether rows are stored just as they came."""
        return self.encoding == _FLOATS.get(self.dtype, Encoding.bytes)

    @property
    def width(self) -> int:
        """Values per row, in the engine's terms."""
        return math.prod(self.shape) * (
            self.dtype.itemsize if self.encoding == Encoding.bytes else 1
        )

    @property
    def nbytes(self) -> int:
        return row_bytes(self.encoding, self.width)

    def gathered(self, dtype: torch.dtype | None = None) -> tuple[Encoding, torch.dtype]:
        """The nearest thing to `dtype` that a gather can write directly."""
        if self.encoding == Encoding.bytes:
            return self.encoding, self.dtype
        direct = (
            dtype if dtype in _FLOATS else self.dtype if self.dtype in _FLOATS else torch.float32
        )
        return _FLOATS[direct], direct

    def values(self, stored: Tensor) -> Tensor:
        """Rows that are stored as they came, in place."""
        assert self.plain
        shape = len(stored), *self.shape
        if not stored.numel():
            return stored.new_empty(shape, dtype=self.dtype)
        return stored.view(self.dtype).view(shape)

    def encode(self, rows: Tensor, ids: Tensor | range) -> Tensor:
        """The stored bytes of each row. `ids` name them in errors."""
        if self.plain and rows.dtype == self.dtype:
            return as_byte_rows(rows)
        if self.encoding == Encoding.bytes:
            return as_byte_rows(rows.to(self.dtype))
        wide = rows.detach().to("cpu", torch.promote_types(rows.dtype, torch.float32))
        values = wide.reshape(len(rows), self.width).numpy()
        return torch.from_numpy(encode_rows(values, self.encoding.name, ids=ids))
