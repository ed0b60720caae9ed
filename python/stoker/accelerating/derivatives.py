"""Second derivatives through a layer that Stoker's kernels computed, although they have none.

Only the backward pass tells whether a script wants them, by `create_graph=True`. Then PyG's layer
is computed again from the same inputs, and differentiated in the kernels' place.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy


def has_outside_weights(layer: Module) -> bool:
    """Such as a hypernetwork's or a closure's, to which no second derivative would be sent."""
    if "nn" in vars(layer):  # A network that is no module.
        return True
    return any(
        isinstance(value, Tensor) and value.requires_grad
        for part in layer.modules()
        for value in (*vars(part).values(), *part._buffers.values())
    )


def with_second_derivatives(
    out: Tensor, layer: Module, arguments: dict[str, Any], use_pyg: Callable[[], None]
) -> Tensor:
    """`out` is the layer's for these arguments. After `use_pyg()`, its calls must be PyG's."""
    if not out.requires_grad:
        return out
    weights = {name: each for name, each in layer.named_parameters() if not is_lazy(each)}
    tensors: list[Tensor] = list(weights.values())

    def set_aside(tensor: Tensor) -> _Place:
        tensors.append(tensor)
        return _Place(len(tensors) - 1)

    # Only autograd may hold the inputs, so that it can free or offload them.
    places = {name: _replaced(value, Tensor, set_aside) for name, value in arguments.items()}

    def again(saved: list[Tensor]) -> Tensor:
        use_pyg()
        given = {name: _replaced(each, _Place, saved.__getitem__) for name, each in places.items()}
        state = dict(zip(weights, saved, strict=False))
        state |= {name: statistic.clone() for name, statistic in layer.named_buffers()}
        generator = torch.get_rng_state()
        result: Tensor = torch.func.functional_call(layer, state, (), given)
        if not torch.equal(generator, torch.get_rng_state()):
            raise NotImplementedError(
                f"create_graph=True needs second derivatives of a {type(layer).__name__} with "
                "dropout, which Stoker lacks; use `stoker run --no-layers`, or "
                "`stoker.accelerate(layers=False)`"
            )
        return result

    joined: Tensor = _Junction.apply(again, out, *tensors)
    return joined


class _Place(int):
    """Stands for the saved tensor of this number."""


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_replaced(each, kind, replace) for each in value)
    return replace(value) if isinstance(value, kind) else value


class _Junction(torch.autograd.Function):
    """Takes a layer's result and then its inputs, and sends a gradient to one or the others."""

    @staticmethod
    def forward(ctx: Any, again: Any, out: Tensor, *inputs: Tensor) -> Tensor:
        ctx.again = again
        ctx.save_for_backward(*inputs)
        return out.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            return None, grad, *[None] * len(needed)
        # Views, or an input that was computed from another would pass its gradient on twice.
        inputs = [each.view_as(each) for each in ctx.saved_tensors]
        wanted = [each for each, need in zip(inputs, needed, strict=True) if need]
        found = iter(
            torch.autograd.grad(
                ctx.again(inputs), wanted, grad, create_graph=True, allow_unused=True
            )
        )
        return None, None, *[next(found) if need else None for need in needed]
