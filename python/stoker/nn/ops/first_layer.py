"""Aggregation and a dense layer in one CPU kernel, for features that need no gradient."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.aggregate import parts_of
from stoker.nn.ops.linear import linear_backward
from stoker.nn.ops.native import empty, read, write

# The kernel reads the whole weight for every few rows, so it must stay in the L2 cache.
MOST_WEIGHTS = 96 << 10


@torch.library.custom_op("stoker::first_layer", mutates_args=(), device_types="cpu")
def first_layer(
    x: Tensor,
    offsets: Tensor,
    sources: Tensor,
    weights: Tensor | None,
    roots: Tensor | None,
    mean: bool,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    dropout: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """`linear` of `aggregate`, with one head and in float32. Also returns the aggregated rows."""
    out, rows = (
        empty(shape, torch.float32, x.device) for shape in _shapes(x, offsets, roots, weight)
    )
    parts = parts_of(x, offsets, sources, weights, roots, mean, rows)
    layers.first_layer(
        parts,
        read(rows.flatten(1)),
        read(weight),
        read(bias),
        relu,
        dropout,
        read(seed),
        write(out),
    )
    return out, rows


def _shapes(x: Tensor, offsets: Tensor, roots: Tensor | None, weight: Tensor) -> list[list[int]]:
    targets = offsets.size(0) - 1
    return [[targets, weight.size(0)], [targets, 1 + (roots is not None), x.size(2)]]


@first_layer.register_fake
def _(
    x: Tensor,
    offsets: Tensor,
    sources: Tensor,
    weights: Tensor | None,
    roots: Tensor | None,
    mean: bool,
    weight: Tensor,
    *_: object,
) -> tuple[Tensor, ...]:
    return tuple(map(weight.new_empty, _shapes(x, offsets, roots, weight)))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *_, weight, _, relu, ctx.dropout, _ = inputs
    out, rows = output
    ctx.mark_non_differentiable(rows)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(rows, weight, out if relu else None)


def _backward(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
    rows, weight, out = ctx.saved_tensors
    x = rows.flatten(1).unsqueeze(1)
    _, grad_weight, grad_bias = linear_backward(grad, x, weight[None], out, ctx.dropout, False)
    return *[None] * 6, grad_weight[0], grad_bias if ctx.needs_input_grad[7] else None, *[None] * 3


first_layer.register_autograd(_backward, setup_context=_remember)
