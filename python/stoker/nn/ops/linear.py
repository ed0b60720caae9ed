"""A dense layer with its activation. Torch multiplies; this arranges the memory around it.

On the CPU the rows go through in tiles, so that the activation finds its input in the cache and
the gradient before the activation never exists whole. A GPU takes them all at once.
"""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import Stream, empty, read, stream, write
from stoker.nn.ops.operation import Operation

_TILE_VALUES = 1 << 20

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
    for start, rows, tile in _tiles(x, out) if on is None else [(0, x, out)]:
        torch.bmm(rows.transpose(0, 1), weight.mT, out=_by_head(tile, heads))
        if relu or bias is not None:
            layers.activate(
                write(tile), read(bias), relu, dropout, read(seed), start, write(tile), on
            )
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
        grad_weight, grad_bias = _in_tiles(grad, x, weight, out, dropout, grad_x if for_x else None)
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


def _in_tiles(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    out: Tensor | None,
    dropout: float,
    grad_x: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The CPU's gradients of weight and bias. It also fills `grad_x`."""
    grad_weight = weight.new_zeros(weight.shape, dtype=torch.float32)
    grad_bias = grad.new_zeros(grad.size(1), dtype=torch.float32)
    heads, product = weight.size(0), weight.new_empty(weight.shape)
    sparse = out is not None and x.dtype == torch.float32
    if sparse:
        layers.weight_gradient(
            read(x), read(out), read(grad), dropout, write(grad_weight), write(grad_bias)
        )
    for start, rows, after in _tiles(x, grad) if grad_x is not None or not sparse else ():
        part = slice(start, start + rows.size(0))
        tile = after if out is None else _before_activation(after, out[part], dropout, None)
        if grad_x is not None:
            torch.bmm(_by_head(tile, heads), weight, out=grad_x[part].transpose(0, 1))
        if not sparse:
            grad_bias += tile.sum(0, dtype=torch.float32)
            grad_weight += torch.bmm(_by_head(tile, heads).mT, rows.transpose(0, 1), out=product)
    return grad_weight.to(weight.dtype), grad_bias


def _before_activation(grad: Tensor, out: Tensor, dropout: float, on: Stream) -> Tensor:
    before = empty(grad.shape, grad.dtype, grad.device)
    layers.activate_backward(read(grad), read(out), dropout, write(before), on)
    return before


def _by_head(matrix: Tensor, heads: int) -> Tensor:
    """A [heads, rows, width] view."""
    return torch.unflatten(matrix, 1, (heads, -1)).transpose(0, 1)


def _tiles(x: Tensor, matrix: Tensor) -> list[tuple[int, Tensor, Tensor]]:
    """Each tile's first row, and its rows of both."""
    step = max(1, _TILE_VALUES // matrix.size(1))
    return [(i, x[i : i + step], matrix[i : i + step]) for i in range(0, x.size(0), step)]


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
