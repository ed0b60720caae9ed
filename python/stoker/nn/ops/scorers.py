"""GAT's attention vectors folded into its weight, in one launch each way. Only a GPU has it."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import read, stream, write
from stoker.nn.ops.operation import Operation


@Operation
def scorers(weight: Tensor, of_sources: Tensor, of_targets: Tensor, dtype: torch.dtype) -> Tensor:
    """`of_sources[head] @ weight[head]` for each head, and then the same of `of_targets`.

    All three are float32. `weight` is [heads, channels, width], and the result [2 * heads, width].
    """
    inputs = weight, of_sources, of_targets
    out = _result(*inputs, dtype)
    layers.scorers([*map(read, inputs)], write(out), stream(*inputs))
    return out


@Operation
def scorers_backward(
    grad: Tensor, weight: Tensor, of_sources: Tensor, of_targets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = weight, of_sources, of_targets
    grads = _gradients(grad, *inputs)
    on = stream(grad, *inputs)
    layers.scorers_backward([*map(read, inputs)], read(grad), [*map(write, grads)], on)
    return grads


def _result(weight: Tensor, of_sources: Tensor, of_targets: Tensor, dtype: torch.dtype) -> Tensor:
    return weight.new_empty((2 * weight.size(0), weight.size(2)), dtype=dtype)


def _gradients(
    grad: Tensor, weight: Tensor, of_sources: Tensor, of_targets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    new = weight.new_empty
    return new(weight.shape), new(of_sources.shape), new(of_targets.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *scorers_backward(grad, *ctx.saved_tensors), None


scorers.register_fake(_result)
scorers.register_autograd(_backward, setup_context=_remember)
scorers_backward.register_fake(_gradients)
