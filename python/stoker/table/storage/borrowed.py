"""Rows that are read where their owner keeps them: in a user's tensor, or a store's mapping."""

import torch
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.runtime.gpu import gpu_of
from stoker.runtime.tensors import as_byte_rows
from stoker.table.cache import Cache
from stoker.table.files import RowFile, file_of, has_been_written
from stoker.table.format import RowFormat
from stoker.table.storage.memory import InMemory


class Borrowed(InMemory):
    def __init__(self, rows: Tensor, form: RowFormat | None = None) -> None:
        """With a `form`, `rows` are its stored bytes."""
        if rows.dim() == 0 or rows.layout != torch.strided:
            raise InputError("a table's rows must be a dense array of at least one dimension")
        form, gpu = form or RowFormat.of(rows), gpu_of(rows.device)
        super().__init__(as_byte_rows(rows), form, "device" if gpu else "host", gpu)
        self.file = file_of(rows)
        self.lent = rows if self.rows.data_ptr() == rows.data_ptr() else self.rows

    def gather(self, ids: Tensor, cache: Cache | None, dtype: torch.dtype) -> Tensor:
        if self.gpu and self.gpu.why_no_kernels:  # So this is a user's tensor, stored as it is.
            return self.format.values(self.rows)[self.gpu.upload(ids)].to(dtype)
        return super().gather(ids, cache, dtype)

    def write(self, ids: Tensor, rows: Tensor) -> None:
        self.file = None
        super().write(ids, rows)

    def true_file(self) -> RowFile | None:
        changed = self.file and (self.rows.is_shared() or has_been_written(self.rows))
        return None if changed else self.file
