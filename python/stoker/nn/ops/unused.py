"""Gradients of zero for what a batch gave no work, which an optimiser would otherwise skip."""

from typing import Any

import torch
from torch import Tensor


class _ZeroGradients(torch.autograd.Function):
    @staticmethod
    def forward(value: Tensor, *unused: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.set_materialize_grads(False)
        ctx.unused = [(each.shape, each.dtype) for each in inputs[1:]]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = zip(ctx.unused, ctx.needs_input_grad[1:], strict=True)
        return grad, *[
            grad.new_zeros(shape, dtype=dtype) if needed and grad is not None else None
            for (shape, dtype), needed in wanted
        ]


def depending_on(value: Tensor, unused: list[Tensor]) -> Tensor:
    """A copy of `value`, whose backward pass gives each of the others a gradient of zero."""
    if not unused or not torch.is_grad_enabled():
        return value
    out: Tensor = _ZeroGradients.apply(value, *dict.fromkeys(unused))
    return out
