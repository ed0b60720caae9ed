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

def count_lines(text: bytes) -> tuple[int, int]: ...
def only_integers(text: bytes, delimiter: str) -> bool: ...
def keep_freed_memory() -> None: ...
