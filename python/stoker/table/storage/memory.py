"""Rows in one range of memory: a GPU's or the host's, pinned or not, shared by ranks or not."""

import torch
from torch import Tensor

from stoker._native.engine import core
from stoker._native.engine.table import TableView
from stoker.runtime.gpu import Gpu
from stoker.runtime.tensors import from_bytes
from stoker.store.storage import Location
from stoker.table.format import RowFormat
from stoker.table.reading import Reader
from stoker.table.storage.base import Storage


class InMemory(Storage):
    rows: Tensor

    def __init__(self, rows: Tensor, form: RowFormat, location: Location, gpu: Gpu | None) -> None:
        super().__init__(form, len(rows), location, gpu)
        self.rows = rows

    @staticmethod
    def allocate(num_rows: int, form: RowFormat, location: Location, gpu: Gpu | None) -> "InMemory":
        """Host rows are pinned for `gpu` if its driver allows, and else have no GPU."""
        shape, size = (num_rows, form.nbytes), num_rows * form.nbytes
        if gpu and location == "device":
            rows = torch.empty(shape, dtype=torch.uint8, device=gpu.device)
        elif gpu and (pinned := gpu.pinned(size)) is not None:
            rows = pinned.view(shape)
        else:
            rows, gpu = from_bytes(core.allocate(size), torch.uint8, shape), None
        return InMemory(rows, form, location, gpu)

    def _view(self, reader: Gpu | None) -> TableView:
        return TableView.in_memory(self.rows, self.format.encoding, self.format.width)

    def tensors(self) -> list[Tensor]:
        return [self.rows]

    def write(self, ids: Tensor, rows: Tensor) -> None:
        if self.share:
            self.share.write(ids, rows)
        else:
            self.rows.index_copy_(0, ids.to(self.rows.device), rows.to(self.rows.device))

    def _read(self, ids: Tensor | range, host_reader: Reader) -> Tensor:
        return self.rows[slice(ids.start, ids.stop) if isinstance(ids, range) else ids]
