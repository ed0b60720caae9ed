"""A dense layer with its activation."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops import products
from stoker.nn.ops.native import Stream, empty, read, stream, write
from stoker.nn.ops.operation import Operation

# Up to these, the heads' weight gradients are too few blocks of output to occupy a GPU.
_FEW_HEADS, _FEW_WEIGHTS = 8, 1 << 18


@Operation
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dropout: float, seed: Tensor | None
) -> Tensor:
    """`x[:, head] @ weight[head].T` for each head, side by side, plus the float32 `bias`.

    With `relu`, the result is what `activate` makes of that.
    """
    heads, width, _ = weight.shape
    on = stream(x, weight, bias, seed)
    out = empty((x.size(0), heads * width), x.dtype, x.device)
    if on is None:
        products.forward(x, weight, bias, relu, dropout, seed, out)
        return out
    torch.bmm(x.transpose(0, 1), weight.mT, out=_by_head(out, heads))
    if relu or bias is not None:
        layers.activate(write(out), read(bias), relu, dropout, read(seed), 0, write(out), on)
    return out


@Operation
def linear_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    out: Tensor | None,
    dropout: float,
    for_x: bool,
    for_bias: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, weight and bias, empty if not asked for. `out` is ReLU's, if any."""
    grad_x = empty(x.shape, x.dtype, x.device) if for_x else x.new_empty(0)
    on = stream(grad, out)
    if on is None:
        wanted = grad_x if for_x else None, for_bias
        grad_weight, grad_bias = products.backward(grad, x, weight, out, dropout, *wanted)
        return grad_x, grad_weight, grad_bias if for_bias else grad_bias.new_empty(0)
    grad = grad.contiguous() if out is None else _before_activation(grad, out, dropout, on)
    heads = weight.size(0)
    by_head = _by_head(grad, heads)
    if for_x:
        torch.bmm(by_head, weight, out=grad_x.transpose(0, 1))
    grad_weight = weight.new_empty(weight.shape)
    if 1 < heads <= _FEW_HEADS and weight.numel() <= _FEW_WEIGHTS:
        # cuBLAS can split a plain product's long sums among blocks. It pairs every two heads.
        pairs = (grad.T @ x.flatten(1)).view(heads, weight.size(1), heads, weight.size(2))
        grad_weight.copy_(pairs.diagonal(0, 0, 2).permute(2, 0, 1))
    else:
        torch.bmm(by_head.mT, x.transpose(0, 1), out=grad_weight)
    if for_bias:
        return grad_x, grad_weight, grad.sum(0, dtype=torch.float32)
    return grad_x, grad_weight, grad.new_empty(0, dtype=torch.float32)


def _before_activation(grad: Tensor, out: Tensor, dropout: float, on: Stream) -> Tensor:
    before = empty(grad.shape, grad.dtype, grad.device)
    layers.activate_backward(read(grad), read(out), dropout, write(before), on)
    return before


def _by_head(matrix: Tensor, heads: int) -> Tensor:
    """A [heads, rows, width] view."""
    return torch.unflatten(matrix, 1, (heads, -1)).transpose(0, 1)


@linear.register_fake
def _(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    return x.new_empty((x.size(0), weight.size(0) * weight.size(1)))


@linear_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, *others: object) -> tuple[Tensor, Tensor, Tensor]:
    *_, for_x, for_bias = others
    return (
        x.new_empty(x.shape if for_x else (0,)),
        weight.new_empty(weight.shape),
        grad.new_empty(grad.size(1) if for_bias else 0, dtype=torch.float32),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, relu, ctx.dropout, _ = inputs
    ctx.save_for_backward(x, weight, output if relu else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    for_x, _, for_bias, *_ = ctx.needs_input_grad
    x, weight, out = ctx.saved_tensors
    of_x, of_weight, of_bias = linear_backward(grad, x, weight, out, ctx.dropout, for_x, for_bias)
    return of_x if for_x else None, of_weight, of_bias if for_bias else None, None, None, None


linear.register_autograd(_backward, setup_context=_remember)
