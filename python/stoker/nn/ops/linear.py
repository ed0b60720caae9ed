"""A dense layer with its activation. Torch multiplies; this arranges the memory around it.

On the CPU the rows go through in tiles, so that the activation finds its input in the cache and
the gradient before the activation never exists whole.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import empty, read, stream, write

_TILE_VALUES = 1 << 20


@torch.library.custom_op("stoker::linear", mutates_args=())
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dropout: float, seed: Tensor | None
) -> Tensor:
    """`x[:, head] @ weight[head].T` for each head, side by side, plus the float32 `bias`.

    With `relu`, the result is what `activate` makes of that.
    """
    heads, width, _ = weight.shape
    on = stream(x, weight, bias, seed)
    out = empty((x.size(0), heads * width), x.dtype, x.device)
    for rows in _tiles(out):
        tile = out[rows]
        torch.bmm(_by_head(x[rows], heads), weight.mT, out=_by_head(tile, heads))
        if relu or bias is not None:
            layers.activate(
                read(tile), read(bias), relu, dropout, read(seed), rows.start, write(tile), on
            )
    return out


@torch.library.custom_op("stoker::linear_backward", mutates_args=())
def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, out: Tensor | None, dropout: float, for_x: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x (no rows unless `for_x`), weight and bias. `out` is ReLU's, if any."""
    grad_x = empty((x.size(0) if for_x else 0, *x.shape[1:]), x.dtype, x.device)
    grad_weight = weight.new_zeros(weight.shape, dtype=torch.float32)
    grad_bias = grad.new_zeros(grad.size(1), dtype=torch.float32)
    heads, product, on = len(weight), weight.new_empty(weight.shape), stream(grad, out)
    sparse = out is not None and on is None and x.dtype == torch.float32
    if sparse:
        layers.weight_gradient(
            read(x), read(out), read(grad), dropout, write(grad_weight), write(grad_bias)
        )
    for rows in _tiles(grad) if for_x or not sparse else ():
        tile = grad[rows]
        if out is not None:
            after, tile = tile, empty(tile.shape, tile.dtype, tile.device)
            layers.activate_backward(read(after), read(out[rows]), dropout, write(tile), on)
        if for_x:
            torch.bmm(_by_head(tile, heads), weight, out=_by_head(grad_x[rows], heads))
        if not sparse:
            grad_bias += tile.sum(0, dtype=torch.float32)
            grad_weight += torch.bmm(
                _by_head(tile, heads).mT, _by_head(x[rows], heads), out=product
            )
    return grad_x, grad_weight.to(weight.dtype), grad_bias


def _by_head(rows: Tensor, heads: int) -> Tensor:
    """A [heads, rows, width] view."""
    return (rows if rows.dim() == 3 else rows.unflatten(1, (heads, -1))).transpose(0, 1)


def _tiles(matrix: Tensor) -> Iterator[slice]:
    rows, width = matrix.shape
    step = max(1, rows if matrix.is_cuda else _TILE_VALUES // width)
    return (slice(start, start + step) for start in range(0, rows, step))


@linear.register_fake
def _(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    return x.new_empty((x.size(0), weight.size(0) * weight.size(1)))


@linear_backward.register_fake
def _(
    grad: Tensor, x: Tensor, weight: Tensor, out: Tensor | None, dropout: float, for_x: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        x.new_empty((x.size(0) if for_x else 0, *x.shape[1:])),
        weight.new_empty(weight.shape),
        grad.new_empty(grad.size(1), dtype=torch.float32),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, relu, ctx.dropout, _ = inputs
    ctx.save_for_backward(x, weight, output if relu else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad
    grads = linear_backward(grad, *ctx.saved_tensors, ctx.dropout, needed[0])
    return *(g if need else None for g, need in zip(grads, needed, strict=False)), None, None, None


linear.register_autograd(_backward, setup_context=_remember)
