"""Sums of neighbours' rows, and the products along edges that are their gradient."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import empty, read, stream, write
from stoker.nn.ops.sort import sort_edges


@torch.library.custom_op("stoker::aggregate", mutates_args=())
def aggregate(
    x: Tensor,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    roots: Tensor | None,
    mean: bool,
    heads: int,
    dtype: torch.dtype,
) -> Tensor:
    """For each target, the sum or mean of `weights[edge, head] * x[source, head]`.

    `x` is [rows, heads, width], and so is the result. A single head in `x` is shared by all the
    heads of the float32 `weights`, and with `heads=1` the result is the sum over them.
    `roots` adds to an unweighted result a second head, `x[roots]`: GraphSAGE then multiplies
    neighbours and root by their weights in one product.
    """
    out = empty(_shape(x, offsets, roots, heads), dtype, x.device)
    on = stream(x, offsets, sources, weights, roots)
    for part in parts_of(x, offsets, sources, weights, roots, mean, out):
        layers.aggregate(part, on)
    return out


@torch.library.custom_op("stoker::edge_products", mutates_args=())
def edge_products(x: Tensor, y: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """`x[source, head] · y[target, head]` for each edge in float32, and 0 for padding."""
    out = _products(x, y, sources, targets)
    on = stream(x, y, sources, targets)
    layers.edge_products(read(x), read(y), read(sources), read(targets), write(out), on)
    return out


def parts_of(
    x: Tensor,
    offsets: Tensor,
    sources: Tensor,
    weights: Tensor | None,
    roots: Tensor | None,
    mean: bool,
    out: Tensor,
) -> list[tuple[object, object, object, object, bool, object]]:
    """What the kernel must do to fill `out`. To it, a root is a target's only neighbour."""
    x, heads = x.contiguous(), out.size(1) - (roots is not None)
    parts = [(read(x), read(offsets), read(sources), read(weights), mean, write(out[:, :heads]))]
    if roots is not None:
        one_each = torch.arange(len(offsets), device=x.device)
        parts.append((read(x), read(one_each), read(roots), None, False, write(out[:, heads:])))
    return parts


def at_targets(values: Tensor, targets: Tensor) -> Tensor:
    """The value of each edge's target, and 0 for padding."""
    return F.pad(values, (0, 1)).index_select(0, targets.clamp(max=values.size(0)))


def _shape(x: Tensor, offsets: Tensor, roots: Tensor | None, heads: int) -> tuple[int, int, int]:
    return offsets.size(0) - 1, heads + (roots is not None), x.size(2)


@aggregate.register_fake
def _(
    x: Tensor,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    roots: Tensor | None,
    mean: bool,
    heads: int,
    dtype: torch.dtype,
) -> Tensor:
    return x.new_empty(_shape(x, offsets, roots, heads), dtype=dtype)


def _products(x: Tensor, y: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    heads = y.size(1) if x.size(1) == 1 else x.size(1)
    return x.new_empty((sources.size(0), heads), dtype=torch.float32)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, offsets, sources, targets, weights, roots, ctx.mean, _, _ = inputs
    ctx.shape, ctx.dtype = x.shape, x.dtype
    # Only the weights' gradient reads x, which is by far the largest of these.
    rows = x if weights is not None and weights.requires_grad else None
    ctx.save_for_backward(rows, offsets, sources, targets, weights, roots)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, offsets, sources, targets, weights, roots = ctx.saved_tensors
    share = at_targets(1 / offsets.diff().clamp(min=1).float(), targets) if ctx.mean else None
    grad_x = grad_weights = None
    if x is not None:
        grad_weights = edge_products(x, grad.to(x.dtype), sources, targets)
        if share is not None:
            grad_weights = grad_weights * share[:, None]
    if ctx.needs_input_grad[0]:
        if share is not None:
            weights = share[:, None] if weights is None else weights * share[:, None]
        if roots is not None:
            # Each head becomes a target of its own, and the root the one edge into the second.
            second_heads = torch.arange(1, 2 * grad.size(0) + 1, 2, device=grad.device)
            sources, targets = torch.cat([sources, roots]), torch.cat([2 * targets, second_heads])
            if weights is not None:
                weights = F.pad(weights, (0, 0, 0, roots.size(0)), value=1)
            grad = grad.flatten(0, 1).unsqueeze(1)
        # Aggregating along the reversed edges needs no atomics, so the sums are repeatable.
        rows, heads, _ = ctx.shape
        *reverse, order = sort_edges(targets, sources, targets < grad.size(0), grad.size(0), rows)
        if weights is not None:
            weights = weights.index_select(0, order)
        grad_x = aggregate(grad, *reverse, weights, None, False, heads, ctx.dtype)
    return grad_x, None, None, None, grad_weights, None, None, None, None


aggregate.register_autograd(_backward, setup_context=_remember)
edge_products.register_fake(_products)
