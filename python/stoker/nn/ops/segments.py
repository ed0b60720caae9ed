"""A dense layer whose rows come in runs, each with a weight of its own."""

# Torch 2.4 infers a schema only from `typing`'s own `List`.
# ruff: noqa: UP006, UP035

from typing import Any, List

import torch
from torch import Tensor

from stoker.nn.ops import products
from stoker.nn.ops.native import empty, stream
from stoker.nn.ops.operation import Operation


@Operation
def linear_by_segment(x: Tensor, weights: Tensor, counts: List[int]) -> Tensor:
    """`linear` of the first `counts[0]` rows with `weights[0]`, and so on. Heads stay apart."""
    out, on = empty(_shape(x, weights), x.dtype, x.device), stream(x, weights)
    for rows, weight, part in zip(x.split(counts), weights, out.split(counts), strict=True):
        if not rows.size(0):
            continue
        if on is None:
            products.forward(rows, weight, None, False, 0.0, None, part.flatten(1))
        else:
            torch.bmm(rows.transpose(0, 1), weight.mT, out=part.transpose(0, 1))
    return out


@Operation
def linear_by_segment_backward(
    grad: Tensor, x: Tensor, weights: Tensor, counts: List[int], for_x: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of x, empty if not asked for, and of the weights."""
    of_x = empty(x.shape if for_x else (x.size(0), 0, 0), x.dtype, x.device)
    of_weights, on = weights.new_zeros(weights.shape), stream(grad, x, weights)
    parts = (each.split(counts) for each in (grad.contiguous(), x, of_x))
    for part, rows, of_rows, weight, of_weight in zip(*parts, weights, of_weights, strict=True):
        if not rows.size(0):
            continue
        if on is None:
            wanted = of_rows if for_x else None, False
            of_weight.copy_(products.backward(part.flatten(1), rows, weight, None, 0.0, *wanted)[0])
            continue
        torch.bmm(part.permute(1, 2, 0), rows.transpose(0, 1), out=of_weight)
        if for_x:
            torch.bmm(part.transpose(0, 1), weight, out=of_rows.transpose(0, 1))
    return of_x, of_weights


def _shape(x: Tensor, weights: Tensor) -> tuple[int, ...]:
    return x.size(0), weights.size(1), weights.size(2)


@linear_by_segment.register_fake
def _(x: Tensor, weights: Tensor, counts: List[int]) -> Tensor:
    return x.new_empty(_shape(x, weights))


@linear_by_segment_backward.register_fake
def _(grad: Tensor, x: Tensor, weights: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    *_, for_x = others
    return x.new_empty(x.shape if for_x else (x.size(0), 0, 0)), weights.new_empty(weights.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.counts = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weights = ctx.saved_tensors
    for_x = ctx.needs_input_grad[0]
    of_x, of_weights = linear_by_segment_backward(grad, x, weights, ctx.counts, for_x)
    return of_x if for_x else None, of_weights, None


linear_by_segment.register_autograd(_backward, setup_context=_remember)
