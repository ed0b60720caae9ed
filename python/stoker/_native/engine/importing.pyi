from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class EdgeSorter:
    def __init__(
        self, values_per_edge: int, distinct: bool, memory_bytes: int, scratch_file: int
    ) -> None: ...
    def add(
        self, sources: NDArray[np.int64], targets: NDArray[np.int64], values: NDArray[np.float32]
    ) -> None: ...
    def read(
        self,
        num_targets: int,
        offsets: NDArray[np.int64],
        neighbors: NDArray[np.int32],
        values: NDArray[np.float32],
    ) -> tuple[int, int]: ...

class Dialect:
    def __init__(
        self,
        delimiter: str,
        quote: str | None,
        markers: Sequence[str],
        most_values: int,
        most_quoted_bytes: int,
    ) -> None: ...
    @property
    def delimiter(self) -> str: ...
    def first_rows(
        self, text: bytes, fewest: int, most: int, enough_bytes: int
    ) -> list[TextRow]: ...
    def whole_rows(self, text: bytes) -> int: ...

class TextRow:
    line: int
    is_misquoted: bool
    values: list[str]

class BrokenRows:
    count: int
    first_line: int
    first_text: str

class LeftOut:
    comments: list[str]
    headers: int
    extra_lines: int
    ragged: BrokenRows
    misquoted: BrokenRows

class TextCells:
    num_rows: int
    left_out: LeftOut
    def __init__(
        self,
        text: bytes,
        dialect: Dialect,
        width: int,
        header: Sequence[str],
        keeps_empty_values: bool,
    ) -> None: ...
    def holds_integers(self, column: int) -> bool: ...
    def line(self, row: int) -> int: ...
    def value(self, row: int, column: int) -> str: ...
    def csv(self, columns: Sequence[int], separator: str) -> bytes: ...

def count_lines(text: bytes) -> int: ...
def only_integers(text: bytes, delimiter: str) -> bool: ...
def has_width(text: bytes, delimiter: str, width: int) -> bool: ...
def keep_freed_memory() -> None: ...
def open_memory_file() -> int: ...
