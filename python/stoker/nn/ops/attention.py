"""GAT's attention coefficients: a softmax over each target's edges."""

from typing import Any

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import read, stream, write


@torch.library.custom_op("stoker::attention", mutates_args=())
def attention(
    source_scores: Tensor,
    target_scores: Tensor,
    edge_scores: Tensor | None,
    offsets: Tensor,
    sources: Tensor,
    slope: float,
) -> Tensor:
    """The softmax, per target and head, of `leaky_relu(source + target + edge score)`.

    All scores are float32 with a column per head. Padding gets 0.
    """
    out = _coefficients(source_scores, target_scores, edge_scores, offsets, sources, slope)
    inputs = source_scores, target_scores, edge_scores, offsets, sources
    layers.attention([*map(read, inputs)], slope, write(out), stream(*inputs))
    return out


@torch.library.custom_op("stoker::attention_backward", mutates_args=())
def attention_backward(
    grad: Tensor,
    coefficients: Tensor,
    source_scores: Tensor,
    target_scores: Tensor,
    edge_scores: Tensor | None,
    offsets: Tensor,
    sources: Tensor,
    slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the source, target and edge scores."""
    grads = _gradients(grad, coefficients, source_scores, target_scores)
    inputs = source_scores, target_scores, edge_scores, offsets, sources
    on = stream(grad, coefficients, *inputs)
    layers.attention_backward(
        [*map(read, inputs)], slope, read(coefficients), read(grad), [*map(write, grads)], on
    )
    return grads


def _coefficients(
    source_scores: Tensor,
    target_scores: Tensor,
    edge_scores: Tensor | None,
    offsets: Tensor,
    sources: Tensor,
    slope: float,
) -> Tensor:
    return source_scores.new_zeros((sources.size(0), source_scores.size(1)))


def _gradients(
    grad: Tensor, coefficients: Tensor, source_scores: Tensor, target_scores: Tensor, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        grad.new_zeros(source_scores.shape),
        grad.new_empty(target_scores.shape),
        grad.new_zeros(coefficients.shape),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.slope = inputs
    ctx.save_for_backward(output, *tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    source, target, edge = attention_backward(grad, *ctx.saved_tensors, ctx.slope)
    return source, target, edge if ctx.needs_input_grad[2] else None, None, None, None


attention.register_fake(_coefficients)
attention.register_autograd(_backward, setup_context=_remember)
attention_backward.register_fake(_gradients)
