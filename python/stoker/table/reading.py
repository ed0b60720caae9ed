"""Gathers from the engine's view of a table into a new tensor, on the CPU or on a GPU."""

import math
from collections.abc import Callable
from functools import partial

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
        self.gpu = gpu
        self.device = gpu.device if gpu else torch.device("cpu")
        self._pool = core.BufferPool()
        self._pool.keep(idle_blocks)
        self._last_gathers: dict[int, torch.cuda.Event] | None = None
        """By stream, once `follow_gathers` has been called."""
        self._captured = False

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if self.gpu:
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

    def decoded(self, stored: Tensor, form: RowFormat) -> Tensor:
        """What some stored rows were when they came."""
        stored = self.upload(stored)
        if form.plain:
            return form.values(stored)
        view = partial(TableView.in_memory, stored, form.encoding, form.width)
        return self.rows(view, form, torch.arange(len(stored), device=self.device), form.dtype)

    def upload(self, tensor: Tensor) -> Tensor:
        return self.gpu.upload(tensor) if self.gpu else tensor.cpu()

    def download(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Starts to copy a small tensor to the host. The result waits for that copy alone."""
        if not self.gpu:
            return lambda: tensor
        copy = self.gpu.staging(tensor.nbytes).view(tensor.dtype).copy_(tensor, non_blocking=True)
        copied = self.gpu.mark()

        def wait() -> Tensor:
            _wait_for(copied)
            return copy

        return wait

    def follow_gathers(self) -> None:
        """Lets `outwait` wait for this reader's gathers alone, at the cost of an event for each.

        It is for rows in host memory, which no other kernel touches.
        """
        if self.gpu and self._last_gathers is None:
            self.gpu.synchronize()
            self._last_gathers = {self.gpu.stream: self.gpu.mark()}

    def outwait(self) -> None:
        """Returns once no kernel that has been launched is using the rows."""
        if self._last_gathers and not self._captured:
            for gathered in list(self._last_gathers.values()):
                _wait_for(gathered)
        elif self.gpu:
            self.gpu.synchronize()

    def _fill(
        self, out: Tensor, view: Callable[[], TableView], ids: Tensor, encoding: Encoding
    ) -> Tensor:
        if gpu := self.gpu:
            with gpu.current():
                ids = gpu.upload(ids.contiguous())
                view().enqueue_gather(ids, as_byte_rows(out), encoding, gpu.index, gpu.stream)
                if self._last_gathers:
                    # The replays of a CUDA graph leave no event to wait for.
                    self._captured |= ids.is_cuda and torch.cuda.is_current_stream_capturing()
                    self._last_gathers[gpu.stream] = gpu.mark()
        else:
            ids = ids.cpu().contiguous()
            view().gather(ids, as_byte_rows(out), encoding, torch.get_num_threads())
        return out


def _wait_for(event: torch.cuda.Event) -> None:
    if not event.query():
        event.synchronize()
