from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine.core import BufferPool
from stoker._native.engine.loader import SamplingPlan
from stoker._native.engine.table import Encoding, TableView

class _Lane(Protocol):
    rank: int
    size: int
    pool: BufferPool
    def exchange(
        self, sent: NDArray[np.uint8], sizes: list[int]
    ) -> tuple[NDArray[np.uint8], list[int]]: ...

class HeldNodes:
    def __init__(self, owners: Tensor, index: Tensor) -> None: ...

class HeldLists:
    def __init__(
        self, owners: Tensor, num_edges: int, whole_offsets: Tensor, held_offsets: Tensor
    ) -> None: ...

class PartedGather:
    def __init__(
        self,
        held: TableView,
        holding: HeldNodes | HeldLists,
        encoding: Encoding,
        ids: Tensor,
        destinations: NDArray[np.int64] | None,
        repeats: bool,
    ) -> None: ...

def parted_plan(held: SamplingPlan, lists: tuple[HeldLists, ...], lane: _Lane) -> SamplingPlan: ...
def gather_parted(
    gathers: tuple[PartedGather, ...], lane: _Lane, pool: BufferPool
) -> list[NDArray[np.uint8]]: ...
