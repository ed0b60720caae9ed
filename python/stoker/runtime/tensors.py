"""Moves between users' arrays, tensors, and the plain bytes that the engine reads and writes."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from stoker.runtime.errors import InputError


def from_bytes(data: NDArray[np.uint8], dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    """A tensor that shares `data` and keeps it alive."""
    if data.size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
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


def as_tensor(values: Any) -> Tensor:
    """A tensor that shares an array's memory wherever torch can, for reading only."""
    if isinstance(values, np.ndarray):
        if not values.dtype.isnative or any(s < 0 or s % values.itemsize for s in values.strides):
            values = values.astype(values.dtype.newbyteorder("="), order="C")
        with warnings.catch_warnings(action="ignore"):  # Torch warns of read-only arrays.
            return torch.from_numpy(values)
    if isinstance(values, Tensor):
        return values
    if hasattr(values, "__dlpack__"):  # Torch 2.4's `as_tensor` does not ask.
        values = from_dlpack(values)
    return torch.as_tensor(values, device="cpu")


def as_ids(values: Any, name: str) -> Tensor:
    ids = as_tensor(values)
    if ids.numel() and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
        raise InputError(f"{name} holds {ids.dtype}, but ids must be integers")
    return ids.long()


def check_ids(ids: Tensor, name: str, count: int, whole: str, unit: str) -> None:
    """Names the first id that is not below `count`, the number of `unit` that `whole` has."""
    flat = ids.reshape(-1)
    wrong = (flat < 0) | (flat >= count)
    if wrong.any():
        at = int(wrong.nonzero()[0])
        raise InputError(
            f"{name}[{at}] is {int(flat[at])}, but {whole} has {count} {unit} "
            f"(ids 0 to {count - 1})"
        )


def version_of(value: object) -> int | None:
    """Torch's count of the writes to a tensor, if it keeps one."""
    return value._version if isinstance(value, Tensor) and not value.is_inference() else None
