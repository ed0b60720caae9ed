"""GATv2's score of each edge, without the row per edge that it is a sum of."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import empty, read, stream, write
from stoker.nn.ops.operation import Operation
from stoker.nn.ops.sort import sort_edges


@Operation
def pair_scores(
    x: Tensor,
    y: Tensor,
    att: Tensor,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    slope: float,
) -> Tensor:
    """`att[head] · leaky_relu(x[source, head] + y[target, head])` in float32, and 0 for padding.

    `x` and `y` are [rows, heads, width], and `att` is float32.
    """
    out = empty((sources.size(0), x.size(1)), torch.float32, x.device)
    on = stream(x, y, att, sources, targets)
    layers.pair_scores(
        [*map(read, (x, y, att))], slope, read(sources), read(targets), write(out), on
    )
    return out


@Operation
def pair_scores_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    att: Tensor,
    offsets: Tensor,
    sources: Tensor,
    slope: float,
    for_att: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of y and of att, which is empty if not asked for."""
    grad_y = empty(y.shape, y.dtype, y.device)
    terms = empty(y.shape, torch.float32, y.device) if for_att else None
    inputs, edges = [*map(read, (x, y, att))], (read(offsets), read(sources))
    out = write(grad_y), None if terms is None else write(terms)
    on = stream(grad, x, y, att, offsets, sources)
    layers.pair_scores_backward(inputs, slope, *edges, read(grad), *out, on)
    return grad_y, att.new_empty(0) if terms is None else terms.sum(0).view(att.shape)


@pair_scores.register_fake
def _(x: Tensor, y: Tensor, att: Tensor, offsets: Tensor, sources: Tensor, *_: object) -> Tensor:
    return att.new_empty((sources.size(0), x.size(1)))


@pair_scores_backward.register_fake
def _(grad: Tensor, x: Tensor, y: Tensor, att: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    *_, for_att = others
    return y.new_empty(y.shape), att.new_empty(att.shape if for_att else (0,))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.slope = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, y, att, offsets, sources, targets = ctx.saved_tensors
    for_x, _, for_att, *_ = ctx.needs_input_grad
    of_y, of_att = pair_scores_backward(grad, x, y, att, offsets, sources, ctx.slope, for_att)
    of_x = None
    if for_x:  # The score is symmetric in its ends.
        present = (targets < y.size(0)) & (sources < x.size(0))
        offsets, sources, _, order = sort_edges(targets, sources, present, y.size(0), x.size(0))
        grad = grad.index_select(0, order)
        of_x, _ = pair_scores_backward(grad, y, x, att, offsets, sources, ctx.slope, False)
    return of_x, of_y, of_att if for_att else None, None, None, None, None


pair_scores.register_autograd(_backward, setup_context=_remember)
