"""The chunked layout: blocks of rows in memory that ranks share, found by their addresses."""

from torch import Tensor

from stoker._native.engine.table import TableView
from stoker.runtime.gpu import Gpu
from stoker.store.storage import Location
from stoker.table.deal import Deal
from stoker.table.format import RowFormat
from stoker.table.storage.base import Storage


class InBlocks(Storage):
    def __init__(
        self, pieces: Tensor, deal: Deal, form: RowFormat, location: Location, gpu: Gpu | None
    ) -> None:
        """`pieces` has a row of bytes for each player of the deal, which starts with its blocks."""
        super().__init__(form, deal.num_rows, location, gpu)
        self._pieces = pieces
        self._shift = deal.block_rows.bit_length() - 1
        addresses = deal.owners * pieces.stride(0) + deal.starts * form.nbytes + pieces.data_ptr()
        self._addresses = {gpu: addresses.to(self.reader.device), None: addresses.cpu()}

    def _view(self, reader: Gpu | None) -> TableView:
        addresses, form = self._addresses[reader], self.format
        return TableView.in_blocks(
            addresses,
            self._shift,
            self.num_rows,
            form.encoding,
            form.width,
            self.location == "host",
        )

    def tensors(self) -> list[Tensor]:
        return [self._pieces, self._addresses[self.gpu]]
