"""GAT's attention coefficients: a softmax over each target's edges."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import empty, read, stream, write
from stoker.nn.ops.operation import Operation


@Operation
def attention(
    scores: Tensor, edge_scores: Tensor | None, offsets: Tensor, sources: Tensor, slope: float
) -> Tensor:
    """The softmax, per target and head, of `leaky_relu(source + target + edge score)`.

    `scores` is [nodes, 2, heads]: each node's as a source, and as a target. All are float32.
    Padding gets 0.
    """
    out = empty((sources.size(0), scores.size(2)), scores.dtype, scores.device)
    inputs = scores, edge_scores, offsets, sources
    layers.attention([*map(read, inputs)], slope, write(out), stream(*inputs))
    return out


@Operation
def attention_backward(
    grad: Tensor,
    coefficients: Tensor,
    scores: Tensor,
    edge_scores: Tensor | None,
    offsets: Tensor,
    sources: Tensor,
    slope: float,
) -> tuple[Tensor, Tensor]:
    """The gradients of the nodes' scores and the edges'."""
    of_nodes, of_edges = (empty(like.shape, grad.dtype, grad.device) for like in (scores, grad))
    inputs = scores, edge_scores, offsets, sources
    on = stream(grad, coefficients, *inputs)
    # A GPU's kernel adds to the sources with atomics, where torch has a repeatable way.
    by_torch = on is not None and torch.are_deterministic_algorithms_enabled()
    out = write(of_nodes), write(of_edges)
    layers.attention_backward(
        [*map(read, inputs)], slope, read(coefficients), read(grad), not by_torch, out, on
    )
    if by_torch:  # An absent source has a gradient of 0, which any row may take.
        of_nodes[:, 0].index_add_(0, sources.clamp(max=scores.size(0) - 1), of_edges)
    return of_nodes, of_edges


def _coefficients(
    scores: Tensor, edge_scores: Tensor | None, offsets: Tensor, sources: Tensor, slope: float
) -> Tensor:
    return scores.new_empty((sources.size(0), scores.size(2)))


def _gradients(
    grad: Tensor, coefficients: Tensor, scores: Tensor, *_: object
) -> tuple[Tensor, Tensor]:
    return grad.new_empty(scores.shape), grad.new_empty(coefficients.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.slope = inputs
    ctx.save_for_backward(output, *tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    out, scores, edge_scores, offsets, sources = ctx.saved_tensors
    of_nodes, of_edges = attention_backward(
        grad, out, scores, edge_scores, offsets, sources, ctx.slope
    )
    return of_nodes, of_edges if ctx.needs_input_grad[1] else None, None, None, None


attention.register_fake(_coefficients)
attention.register_autograd(_backward, setup_context=_remember)
attention_backward.register_fake(_gradients)
