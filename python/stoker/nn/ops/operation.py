"""A kernel as a `torch.library` operation, which plain eager code calls without the dispatcher.

The dispatcher's way through Python takes longer than most of these kernels do on a GPU. It is
needed only while something compiles, traces or intercepts the calls.
"""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast

import torch
from torch import Tensor

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Operation(Generic[_P, _R]):
    """Decorates a function of positional arguments, the first a tensor, that changes none."""

    def __init__(self, function: Callable[_P, _R]) -> None:
        self._name = f"stoker::{function.__name__}"
        self._function = function
        self._differentiable: Callable[..., _R] | None = None
        self.registered = torch.library.custom_op(self._name, function, mutates_args=())
        self.register_fake = self.registered.register_fake

    def register_autograd(
        self, backward: Callable[..., Any], *, setup_context: Callable[[Any, Any, Any], None]
    ) -> None:
        self.registered.register_autograd(backward, setup_context=setup_context)
        function: Callable[..., _R] = self._function

        def forward(ctx: Any, *inputs: Any) -> _R:
            output = function(*inputs)
            ctx.materialize_grads = False
            setup_context(ctx, inputs, output)
            return output

        def unless_unreached(ctx: Any, grad: Tensor | None, *others: None) -> Any:
            """Only an operation's first output has a gradient."""
            if grad is None:
                return (None,) * len(ctx.needs_input_grad)
            return backward(ctx, grad, *others)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(unless_unreached)}
        self._differentiable = cast(
            Any, type(self._name, (torch.autograd.Function,), methods)
        ).apply

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not (
            torch.compiler.is_dynamo_compiling()
            or kwargs
            or type(args[0]) is not Tensor
            or args[0]._is_zerotensor()  # Some gradients are zeros that have no memory.
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or torch._C._is_tracing()
        ):
            if not torch.is_grad_enabled():
                return self._function(*args, **kwargs)
            if self._differentiable is not None:
                return self._differentiable(*args)
        # Without a gradient of its own, the dispatcher also makes a second derivative an error.
        out: _R = self.registered(*args, **kwargs)
        return out
