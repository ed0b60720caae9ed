"""The files behind the disk tier: a store's own, or private ones that go with the process."""

import functools
import os
import tempfile
import weakref
from collections.abc import Iterable

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from stoker._native.table import TableView
from stoker.table.format import RowFormat


class RowFile:
    """An open file that holds packed rows from `offset` on. It takes over the descriptor."""

    def __init__(self, descriptor: int, offset: int = 0, writable: bool = False) -> None:
        self.descriptor = descriptor
        self.offset = offset
        self.writable = writable
        weakref.finalize(self, os.close, descriptor)

    def view(self, num_rows: int, form: RowFormat) -> TableView:
        return TableView.in_file(self.descriptor, self.offset, num_rows, form.encoding, form.width)

    @functools.cached_property
    def uncached(self) -> "RowFile":
        """The same file, read past the page cache where its file system allows.

        Scattered rows would fill that cache with their neighbours, and push the graph's edges out.
        """
        try:
            path = f"/proc/self/fd/{self.descriptor}"
            return RowFile(os.open(path, os.O_RDONLY | os.O_DIRECT), self.offset)
        except OSError:
            return RowFile(os.dup(self.descriptor), self.offset)

    @classmethod
    def temporary(cls, chunks: Iterable[Tensor]) -> "RowFile":
        with tempfile.TemporaryFile(prefix="stoker-") as file:
            for chunk in chunks:
                file.write(chunk.cpu().contiguous().numpy().data)
            file.flush()
            return cls(os.dup(file.fileno()), writable=True)


_mapped = WeakIdKeyDictionary()


def remember_file(tensor: Tensor, file: RowFile) -> None:
    """Notes that `tensor` maps `file`, so that its rows can be read without the mapping."""
    _mapped[tensor] = file, tensor.data_ptr()


def file_of(tensor: Tensor) -> RowFile | None:
    """The file that `tensor` maps, unless the tensor has been written to since."""
    file: RowFile | None
    file, address = _mapped.get(tensor, (None, 0))
    unchanged = address == tensor.data_ptr() and (tensor.is_inference() or tensor._version == 0)
    return file if unchanged else None
