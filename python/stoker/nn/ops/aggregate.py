"""Sums of neighbours' rows, and their gradients."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import empty, read, read_edges, stream, write
from stoker.nn.ops.operation import Operation
from stoker.nn.ops.sort import sort_edges
from stoker.runtime.errors import InputError


@Operation
def aggregate(
    x: Tensor,
    ids: Tensor | None,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    mean: bool,
    with_roots: bool,
    heads: int,
    dtype: torch.dtype,
) -> Tensor:
    """For each target, the sum or mean of `weights[edge, head] * x[source, head]`.

    `x` is [rows, heads, width], and so is the result. A single head in `x` is shared by all the
    heads of the float32 `weights`, and with `heads=1` the result is the sum over them. With `ids`,
    `x` is a table that takes no gradient, in which node i has row `ids[i]`. `with_roots` appends
    each target's own row as a second head: GraphSAGE then needs one product for both its weights.
    """
    out = empty((offsets.size(0) - 1, heads + with_roots, x.size(2)), dtype, x.device)
    edges = *read_edges(offsets, sources, weights), mean, with_roots
    on = stream(x, ids, offsets, sources, weights)
    layers.aggregate(read(x), read(ids), edges, None, write(out), on)
    return out


@Operation
def aggregate_backward(
    grad: Tensor,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    mean: bool,
    with_roots: bool,
    rows: int,
    heads: int,
    dtype: torch.dtype,
) -> Tensor:
    """The gradient of an `x` with so many rows and heads, and of that type.

    A GPU adds with atomics. If it is asked to be deterministic, it aggregates along the reversed
    edges, which costs a sort but fixes the order of every sum.
    """
    on = stream(grad, offsets, sources, weights)
    if on is None or not torch.are_deterministic_algorithms_enabled():
        out = empty(
            (rows, heads, grad.size(2)), dtype if on is None else torch.float32, grad.device
        )
        edges = *read_edges(offsets, sources, weights), mean, with_roots
        layers.scatter(read(grad), edges, write(out), on)
        return out.to(dtype)
    if mean:
        weights = _shares(offsets, targets) * (1 if weights is None else weights)
    if with_roots:
        # Each head becomes a target of its own, and the root the one edge into the second.
        roots = torch.arange(grad.size(0), device=grad.device)
        sources, targets = torch.cat([sources, roots]), torch.cat([2 * targets, 2 * roots + 1])
        if weights is not None:
            weights = F.pad(weights, (0, 0, 0, roots.size(0)), value=1)
        grad = grad.flatten(0, 1).unsqueeze(1)
    present = (targets < grad.size(0)) & (sources < rows)
    offsets, sources, targets, order = sort_edges(targets, sources, present, grad.size(0), rows)
    if weights is not None:
        weights = weights.index_select(0, order)
    return aggregate(grad, None, offsets, sources, targets, weights, False, False, heads, dtype)


@Operation
def edge_products(
    x: Tensor, ids: Tensor | None, y: Tensor, sources: Tensor, targets: Tensor
) -> Tensor:
    """`x[source, head] · y[target, head]` for each edge in float32, and 0 for padding."""
    inputs = x, ids, y, sources, targets
    out = _products(*inputs)
    layers.edge_products(
        read(x), read(ids), read(y), read(sources), read(targets), write(out), stream(*inputs)
    )
    return out


def at_targets(values: Tensor, targets: Tensor) -> Tensor:
    """The value of each edge's target, and 0 for padding."""
    return F.pad(values, (0, 1)).index_select(0, targets.clamp(max=values.size(0)))


def _shares(offsets: Tensor, targets: Tensor) -> Tensor:
    """What each edge counts for in a mean, as a column."""
    return at_targets(1 / offsets.diff().clamp(min=1).float(), targets)[:, None]


@aggregate.register_fake
def _(x: Tensor, ids: Tensor | None, offsets: Tensor, *others: Any) -> Tensor:
    *_, with_roots, heads, dtype = others
    return x.new_empty((offsets.size(0) - 1, heads + int(with_roots), x.size(2)), dtype=dtype)


@aggregate_backward.register_fake
def _(grad: Tensor, *others: Any) -> Tensor:
    *_, rows, heads, dtype = others
    return grad.new_empty((rows, heads, grad.size(2)), dtype=dtype)


def _products(x: Tensor, ids: Tensor | None, y: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    heads = y.size(1) if x.size(1) == 1 else x.size(1)
    return x.new_empty((sources.size(0), heads), dtype=torch.float32)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ids, offsets, sources, targets, weights, ctx.mean, ctx.with_roots, _, _ = inputs
    if ids is not None and x.requires_grad:
        raise InputError("a table that is read through ids takes no gradient; pass x[ids] instead")
    ctx.like_x = x.size(0), x.size(1), x.dtype
    # Only the weights' gradient reads x, which is by far the largest of these.
    rows = x if weights is not None and weights.requires_grad else None
    ctx.save_for_backward(rows, ids, offsets, sources, targets, weights)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, ids, offsets, sources, targets, weights = ctx.saved_tensors
    grad_x = grad_weights = None
    if x is not None:
        sums = grad[:, :-1] if ctx.with_roots else grad
        grad_weights = edge_products(x, ids, sums.to(x.dtype), sources, targets)
        if ctx.mean:
            grad_weights = grad_weights * _shares(offsets, targets)
    if ctx.needs_input_grad[0]:
        grad_x = aggregate_backward(
            grad, offsets, sources, targets, weights, ctx.mean, ctx.with_roots, *ctx.like_x
        )
    return grad_x, None, None, None, None, grad_weights, None, None, None, None


aggregate.register_autograd(_backward, setup_context=_remember)
edge_products.register_fake(_products)
