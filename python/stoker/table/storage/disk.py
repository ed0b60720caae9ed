"""Rows in a file, read past the page cache."""

from torch import Tensor

from stoker._native.engine.table import TableView
from stoker.runtime.gpu import Gpu
from stoker.table.files import RowFile
from stoker.table.format import RowFormat
from stoker.table.storage.base import Storage


class OnDisk(Storage):
    file: RowFile

    def __init__(self, source: Storage, form: RowFormat) -> None:
        """Reads a store's own file if that has the rows in this form, and else a temporary one."""
        super().__init__(form, source.num_rows, "disk", None)
        file = source.true_file() if form == source.format else None
        if file is None or file.writable:
            file = RowFile.temporary(source.stored_rows(form))
        self.file = self._first_file = file  # Passes that are under way go on reading the first.

    @property
    def cacheable(self) -> bool:
        return True

    def _view(self, reader: Gpu | None) -> TableView:
        return self.file.scattered_view(self.num_rows, self.format)

    def write(self, ids: Tensor, rows: Tensor) -> None:
        if not self.file.writable:  # A store never changes, so the table moves to a copy.
            self.file = RowFile.temporary(self.stored_rows(self.format))
        self.file.view(self.num_rows, self.format).write_rows(ids.cpu(), rows.cpu().contiguous())
