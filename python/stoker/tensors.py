"""Moves between tensors and the plain bytes that the engine reads and writes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def from_bytes(data: NDArray[np.uint8], dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    """A tensor that shares `data` and keeps it alive."""
    if data.size == 0:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(data, dtype=dtype).view(shape)


def as_byte_rows(tensor: Tensor) -> Tensor:
    """A `[rows, bytes per row]` view of `tensor`, copied only if its rows are not contiguous."""
    rows, width = len(tensor), math.prod(tensor.shape[1:])
    if tensor.numel() == 0:
        return tensor.new_empty((rows, width * tensor.element_size()), dtype=torch.uint8)
    flat = tensor.detach().resolve_conj().resolve_neg().reshape(rows, width)
    if width == 1:  # Torch leaves the stride of a dimension of one arbitrary.
        flat = flat.as_strided(flat.shape, (flat.stride(0), 1))
    return (flat if flat.stride(1) == 1 else flat.contiguous()).view(torch.uint8)
