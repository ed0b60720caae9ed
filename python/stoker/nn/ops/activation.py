"""Bias, ReLU and dropout in one pass over the rows."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import empty, read, stream, write
from stoker.nn.ops.operation import Operation


@Operation
def activate(x: Tensor, bias: Tensor | None, dropout: float, seed: Tensor | None) -> Tensor:
    """`dropout(relu(x + bias))`. The mask is a function of `seed`, an int64 on the device of x."""
    out = empty(x.shape, x.dtype, x.device)
    on = stream(x, bias, seed)
    layers.activate(read(x), read(bias), True, dropout, read(seed), 0, write(out), on)
    return out


@Operation
def activate_backward(grad: Tensor, out: Tensor, dropout: float) -> Tensor:
    """No mask is kept: the output is 0 just where ReLU or dropout stops the gradient."""
    grad_x = empty(out.shape, out.dtype, out.device)
    layers.activate_backward(read(grad), read(out), dropout, write(grad_x), stream(out, grad))
    return grad_x


def _like_first(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, _, ctx.dropout, _ = inputs
    ctx.save_for_backward(output)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (out,) = ctx.saved_tensors
    grad_x = activate_backward(grad, out, ctx.dropout)
    grad_bias = grad_x.sum(0, dtype=torch.float32) if ctx.needs_input_grad[1] else None
    return grad_x, grad_bias, None, None


activate.register_fake(_like_first)
activate.register_autograd(_backward, setup_context=_remember)
activate_backward.register_fake(_like_first)
