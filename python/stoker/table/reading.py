"""Gathers from the engine's view of a table into a new tensor, on the CPU or on a GPU."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from stoker._native.engine import core
from stoker._native.engine.table import Encoding, TableView
from stoker.runtime.gpu import Gpu
from stoker.runtime.tensors import as_byte_rows, from_bytes
from stoker.table.format import RowFormat


class Reader:
    """A view is passed as a function, since one of GPU memory can be made only on that device."""

    def __init__(self, gpu: Gpu | None, idle_blocks: int = 2) -> None:
        self._gpu = gpu
        self.device = gpu.device if gpu else torch.device("cpu")
        self._pool = core.BufferPool()
        self._pool.keep(idle_blocks)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if self._gpu:
            return torch.empty(shape, dtype=dtype, device=self.device)
        return from_bytes(self._pool.acquire(math.prod(shape) * dtype.itemsize), dtype, shape)

    def rows(
        self, view: Callable[[], TableView], form: RowFormat, ids: Tensor, dtype: torch.dtype
    ) -> Tensor:
        encoding, direct = form.gathered(dtype)
        out = self.empty((len(ids), *form.shape), direct)
        return self._fill(out, view, ids, encoding).to(dtype)

    def stored(self, view: Callable[[], TableView], form: RowFormat, ids: Tensor) -> Tensor:
        out = self.empty((len(ids), form.nbytes), torch.uint8)
        return self._fill(out, view, ids, form.encoding)

    def _fill(
        self, out: Tensor, view: Callable[[], TableView], ids: Tensor, encoding: Encoding
    ) -> Tensor:
        if gpu := self._gpu:
            with gpu.current():
                ids = gpu.upload(ids.contiguous())
                view().enqueue_gather(ids, as_byte_rows(out), encoding, gpu.index, gpu.stream)
        else:
            ids = ids.cpu().contiguous()
            view().gather(ids, as_byte_rows(out), encoding, torch.get_num_threads())
        return out
