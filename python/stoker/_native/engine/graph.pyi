from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

_Vector: TypeAlias = Tensor | NDArray[Any]

def needs_wide_ids(count: int) -> bool: ...
def build_csc(
    sources: Tensor, destinations: Tensor, num_sources: int, num_destinations: int, threads: int
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.uint8] | None]: ...

class CscView:
    def __init__(
        self, num_sources: int, offsets: _Vector, neighbors: _Vector, edge_ids: Tensor | None
    ) -> None: ...

def weigh_edges(csc: CscView, weights: Tensor, cumulative: Tensor, threads: int) -> bool: ...
def is_in_time_order(
    csc: CscView, of_edges: _Vector | None, of_sources: _Vector | None, threads: int
) -> bool: ...
def order_by_time(
    csc: CscView,
    of_edges: _Vector | None,
    of_sources: _Vector | None,
    times: _Vector,
    positions: _Vector,
    threads: int,
) -> None: ...
def mark_repeats(csc: CscView, repeats: Tensor, threads: int) -> bool: ...
def add_neighbors(
    csc: CscView,
    x: Tensor,
    first_source: int,
    scales: Tensor | None,
    one_loop: bool,
    out: Tensor,
    first_destination: int,
    threads: int,
) -> None: ...
def count_degrees(
    csc: CscView, others: Tensor, loops: Tensor, threads: int, first_node: int
) -> None: ...
