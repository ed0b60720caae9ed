from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

# Offsets, neighbours, weights, the first source, and the number of sources.
_Slice: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.uint32] | None, int, int]

class Window:
    def __init__(
        self, num_nodes: int, first: int, size: int, slices: tuple[_Slice, ...]
    ) -> None: ...
    @property
    def first(self) -> int: ...
    @property
    def end(self) -> int: ...

def skew(window: Window, threads: int) -> int: ...
def count_cut(window: Window, owners: NDArray[np.uint8], threads: int) -> tuple[int, int]: ...

class Clusters:
    def __init__(
        self,
        sizes: NDArray[np.uint32],
        of_node: NDArray[np.int32],
        filled: NDArray[np.uint32],
        capacity: int,
    ) -> None: ...

def propagate(window: Window, clusters: Clusters, seed: int, threads: int) -> tuple[int, int]: ...
def join_loners(
    window: Window, clusters: Clusters, waiting: NDArray[np.int32], seed: int, threads: int
) -> None: ...

class Contraction:
    def __init__(self, clusters: NDArray[np.int32] | None, divisor: int, seed: int) -> None: ...

def count_edges(
    window: Window, contraction: Contraction, lengths: NDArray[np.int64], threads: int
) -> None: ...
def deal_edges(
    window: Window,
    contraction: Contraction,
    first: int,
    cursors: NDArray[np.int64],
    edges: NDArray[np.uint32],
    threads: int,
) -> None: ...
def merge_edges(offsets: NDArray[np.int64], edges: NDArray[np.uint32], threads: int) -> None: ...
def refine(
    window: Window,
    loads: NDArray[np.float32],
    owners: NDArray[np.uint8],
    totals: NDArray[np.float64],
    slack: NDArray[np.float64],
    price: float,
    heaviest: float,
    seed: int,
    threads: int,
) -> tuple[int, int]: ...
def spread_visits(
    window: Window,
    frontier: NDArray[np.float32],
    fanout: int,
    quantum: float,
    arrivals: NDArray[np.float32],
    seed: int,
) -> None: ...
