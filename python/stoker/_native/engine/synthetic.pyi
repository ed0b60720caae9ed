import numpy as np
from numpy.typing import NDArray

class SyntheticGraph:
    def __init__(
        self,
        num_nodes: int,
        num_edges: int,
        median_degree: int,
        max_degree: int,
        num_features: int,
        num_classes: int,
        homophily: float,
        signal: float,
        seed: int,
    ) -> None: ...
    def degrees(self, first: int, out: NDArray[np.int64]) -> None: ...
    def labels(self, first: int, out: NDArray[np.int64]) -> None: ...
    def places(self, first: int, out: NDArray[np.int64]) -> None: ...
    def neighbors(
        self, first: int, offsets: NDArray[np.int64], out: NDArray[np.int32], threads: int
    ) -> None: ...
    def features(self, first: int, out: NDArray[np.float32], threads: int) -> None: ...
