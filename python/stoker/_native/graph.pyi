import numpy as np
from numpy.typing import NDArray
from torch import Tensor

def needs_wide_ids(count: int) -> bool: ...
def build_csc(
    sources: Tensor, destinations: Tensor, num_sources: int, num_destinations: int, threads: int
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.uint8] | None]: ...
