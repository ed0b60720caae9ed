"""The files behind the disk tier: a store's own, or private ones that go with the process."""

import functools
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from stoker._native.engine.table import Encoding, TableView
from stoker.runtime.memory import folder_on_disk
from stoker.table.chunks import fill
from stoker.table.format import RowFormat
from stoker.table.reading import Reader

# The top bits of a page's entry in /proc/PID/pagemap.
_PRESENT, _SWAPPED, _OF_A_FILE = 4, 2, 1
_PAGES_AT_ONCE = 1 << 20
_MOST_BYTES_IN_MEMORY = 256 << 20


class OrderedRows(NamedTuple):
    """A second copy of some rows, in which those that are read together lie together."""

    file: "RowFile"
    positions: Tensor
    """Of each row in the copy."""


class RowFile:
    """An open file that holds packed rows from `offset` on. It takes over the descriptor."""

    ordered: OrderedRows | None = None

    def __init__(self, descriptor: int, offset: int = 0, writable: bool = False) -> None:
        self.descriptor = descriptor
        self.offset = offset
        self.writable = writable
        weakref.finalize(self, os.close, descriptor)

    def view(self, num_rows: int, form: RowFormat) -> TableView:
        return TableView.in_file(self.descriptor, self.offset, num_rows, form.encoding, form.width)

    def scattered_view(self, num_rows: int, form: RowFormat) -> TableView:
        """For reads all over the file: past the page cache, and of the ordered copy if any."""
        if not self.ordered:
            return self.uncached.view(num_rows, form)
        return self.ordered.file.uncached.view(num_rows, form).with_order(self.ordered.positions)

    @property
    def index_bytes(self) -> int:
        """The memory that such reads need."""
        return self.ordered.positions.nbytes if self.ordered else 0

    def read(self, num_rows: int, form: RowFormat, ids: Tensor | range, reader: Reader) -> Tensor:
        """Stored rows, through the page cache. A range is read as one piece."""
        rows = reader.empty((len(ids), form.nbytes), torch.uint8)
        if isinstance(ids, range):
            offset = self.offset + ids.start * form.nbytes
            view = TableView.in_file(self.descriptor, offset, 1, Encoding.bytes, rows.numel())
            view.gather(torch.zeros(1, dtype=torch.int64, device="cpu"), rows, Encoding.bytes, 1)
        else:
            self.view(num_rows, form).gather(ids, rows, form.encoding, 1)
        return rows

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
        with tempfile.TemporaryFile(prefix="stoker-", dir=folder_on_disk()) as file:
            for chunk in chunks:
                file.write(chunk.cpu().contiguous().numpy().data)
            file.flush()
            return cls(os.dup(file.fileno()), writable=True)


_mapped = WeakIdKeyDictionary()


def remember_file(tensor: Tensor, file: RowFile) -> None:
    """Notes that `tensor` maps `file`, so that its rows can be read without the mapping."""
    _mapped[tensor] = file, tensor.data_ptr()


def collected(chunks: Iterable[Tensor], shape: Sequence[int]) -> Tensor:
    """These float32 rows as one array. A large one maps a temporary file, as a store's does."""
    if math.prod(shape) * torch.float32.itemsize <= _MOST_BYTES_IN_MEMORY:
        rows = torch.empty(shape, dtype=torch.float32, device="cpu")
        fill(rows, chunks)
        return rows
    file = RowFile.temporary(chunks)
    pages = mmap.mmap(file.descriptor, 0)
    rows = torch.from_numpy(np.frombuffer(pages, np.float32).reshape(shape))
    remember_file(rows, RowFile(os.dup(file.descriptor)))
    return rows


def file_of(tensor: Tensor) -> RowFile | None:
    """The file that `tensor` maps, unless the tensor has been written to since."""
    file: RowFile | None
    file, address = _mapped.get(tensor, (None, 0))
    unchanged = address == tensor.data_ptr() and (tensor.is_inference() or tensor._version == 0)
    return file if unchanged else None


def has_been_written(mapped: Tensor) -> bool:
    """Whether a file's private mapping has pages of its own, however they were written to."""
    first = mapped.data_ptr() // mmap.PAGESIZE
    end = -(-(mapped.data_ptr() + mapped.nbytes) // mmap.PAGESIZE)
    try:
        with Path("/proc/self/pagemap").open("rb", buffering=0) as pages:
            for page in range(first, end, _PAGES_AT_ONCE):
                entries = os.pread(pages.fileno(), 8 * min(end - page, _PAGES_AT_ONCE), 8 * page)
                flags = np.frombuffer(entries, np.uint64) >> 61
                if ((flags & (_PRESENT | _SWAPPED) != 0) & (flags & _OF_A_FILE == 0)).any():
                    return True
    except OSError:  # Some sandboxes hide it.
        return _has_own_pages_by_smaps(mapped)
    return False


def _has_own_pages_by_smaps(mapped: Tensor) -> bool:
    """Slow, for the kernel walks every mapping of the process."""
    inside = False
    for line in Path("/proc/self/smaps").read_bytes().splitlines():
        name, value = line.split(maxsplit=2)[:2] if b" " in line else (line, b"")
        if not name.endswith(b":"):
            begin, end = (int(bound, 16) for bound in name.split(b"-"))
            inside = begin < mapped.data_ptr() + mapped.nbytes and mapped.data_ptr() < end
        elif inside and name in (b"Anonymous:", b"Swap:") and int(value):
            return True
    return False
