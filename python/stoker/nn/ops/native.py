"""What every operation needs in order to call a kernel: output memory, arrays and a stream."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from stoker._native import layers
from stoker._native.engine import core
from stoker.runtime.errors import InputError

Stream = tuple[int, int] | None

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# The C library returns larger blocks to the system when they are freed, and faulting their pages
# in again costs as much as the matrix product that fills them.
_POOLED_BYTES = 1 << 20


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def has_kernels(device: torch.device) -> bool:
    return device.type == "cpu" or (device.type == "cuda" and _runs_on_gpu(device.index))


@functools.cache
def _runs_on_gpu(index: int) -> bool:
    if reason := core.why_no_kernels(index):
        warnings.warn(
            f"Stoker's layers use slower torch code on cuda:{index}: {reason}", stacklevel=1
        )
    return not reason


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised tensor. Large ones on the CPU reuse the memory of those that are gone."""
    if device.type != "cpu" or (size := math.prod(shape) * dtype.itemsize) < _POOLED_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    # Not a view: autograd lets nobody change one in place, and adds no gradient into one.
    return torch.frombuffer(layers.pooled_bytes(size), dtype=dtype).resize_(shape)


def read(tensor: Tensor | None) -> object:
    """A kernel's input."""
    return None if tensor is None else to_dlpack(tensor.contiguous())


def read_edges(
    offsets: Tensor, sources: Tensor, weights: Tensor | None
) -> tuple[object, object, object]:
    """`read` of each, in one call."""
    values = None if weights is None else to_dlpack(weights.contiguous())
    return to_dlpack(offsets.contiguous()), to_dlpack(sources.contiguous()), values


write: Callable[[Tensor], object] = to_dlpack
"""A kernel's output."""


def stream(tensor: Tensor, *others: Tensor | None) -> Stream:
    """The GPU and stream on which to work on these tensors, or None for the CPU's kernels."""
    device = tensor.device
    for other in others:
        if other is not None and other.device != device:
            raise InputError(
                f"a layer's features, edges and weights must share a device, but some are on "
                f"{device} and some on {other.device}"
            )
    if not tensor.is_cuda:
        return None
    # As torch's own compiled code does: `current_stream` builds an object in Python.
    return device.index, torch._C._cuda_getCurrentRawStream(device.index)
