import enum

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

class Encoding(enum.Enum):
    bytes = 0
    float32 = 1
    float16 = 2
    bfloat16 = 3
    int8 = 4

def row_bytes(encoding: Encoding, width: int) -> int: ...

class TableView:
    @staticmethod
    def in_memory(rows: Tensor, encoding: Encoding, width: int) -> TableView: ...
    @staticmethod
    def in_blocks(
        addresses: Tensor,
        shift: int,
        num_rows: int,
        encoding: Encoding,
        width: int,
        in_host_memory: bool = False,
    ) -> TableView: ...
    @staticmethod
    def in_file(
        file: int, offset: int, num_rows: int, encoding: Encoding, width: int
    ) -> TableView: ...
    def with_order(self, positions: Tensor) -> TableView: ...
    def with_cache(self, index: Tensor, rows: Tensor) -> TableView: ...
    def gather(self, ids: Tensor, out: Tensor, encoding: Encoding, threads: int) -> None: ...
    def enqueue_gather(
        self, ids: Tensor, out: Tensor, encoding: Encoding, device: int, stream: int
    ) -> None: ...
    def write_rows(self, ids: Tensor, rows: Tensor) -> None: ...

def encode_rows(
    values: NDArray[np.float32], out: NDArray[np.uint8], encoding: Encoding, threads: int
) -> int: ...
def choose_cached_rows(visits: NDArray[np.uint16], ids: Tensor, index: Tensor) -> None: ...
def uses_io_uring() -> bool: ...
def read_totals() -> tuple[int, int]: ...
