from typing import overload

from torch import Tensor

from stoker._native.engine.graph import CscView

class Candidates:
    @overload
    def __init__(self, count: int) -> None: ...
    @overload
    def __init__(
        self, nodes: Tensor, cumulative_weights: Tensor | None, times: Tensor | None
    ) -> None: ...

class NegativePlan:
    def __init__(
        self,
        sources: Candidates,
        destinations: Candidates,
        rejected: tuple[CscView, ...],
        rejected_pairs: Tensor | None = None,
    ) -> None: ...
    def draw_pairs(
        self, key: int, sources: Tensor, destinations: Tensor, times: Tensor | None
    ) -> None: ...
    def draw_destinations(
        self, key: int, sources: Tensor, destinations: Tensor, times: Tensor | None
    ) -> None: ...

def find_edges(csc: CscView, pairs: Tensor, found: Tensor) -> None: ...
