"""Watches the operators of one call: what they write, what they bake in, and what a graph lacks."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from stoker.nn.capture.call import Refusal

_STATISTICS = frozenset(
    {"sum", "nansum", "mean", "prod", "var", "std", "var_mean", "std_mean", "logsumexp", "median"}
    | {"max", "min", "amax", "amin", "aminmax", "norm", "linalg_vector_norm"}
)
_FILLS = frozenset({"fill_", "full", "full_like", "new_full", "scalar_tensor"})
# What these draw for an element depends on how many there are.
_DRAWS = frozenset(
    {"native_dropout", "bernoulli_", "uniform_", "normal_", "rand_like", "randn_like"}
)


class Witness(TorchDispatchMode):
    """While `capturing`, a fault is raised before its operator runs. Otherwise it is only noted.

    Given a capture's `draws`, random operators draw as they do there, padding and all.
    """

    def __init__(
        self, device: torch.device, *, capturing: bool = False, draws: Sequence[torch.Size] = ()
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.fault = ""
        self.found: dict[int, Tensor] = {}  # Made before the call, by `address`.
        self.written: dict[tuple[object, ...], Tensor] = {}  # The parts of those that it changed.
        self.weights: dict[int, Tensor] = {}
        self.optimizers: list[Optimizer] = []
        self.gradients: list[Tensor] = []  # As the optimisers got them.
        self.numbers: dict[float, str] = {}  # What a graph would hold as constants, and where.
        self.draws: list[torch.Size] = []
        self.went_backward = self.used_half = False
        self._device, self._capturing, self._padded_draws = device, capturing, iter(draws)
        self._made: set[int] = set()
        self._thread, self._in_optimizer = threading.get_ident(), False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(register_optimizer_step_pre_hook(self._before_update))
            stack.enter_context(register_optimizer_step_post_hook(self._after_update))
            if hasattr(torch.compiler, "set_stance"):  # Compiled kernels would go unseen.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(self)
            yield

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        given = tree_leaves((args, kwargs))
        if name != "lift_fresh":  # That one is handed a tensor that was made just now.
            self._note_inputs(func, name, args, kwargs)
        # An optimiser is set up differently for a capture, so only there do its operators count.
        if (self._capturing or not self._in_optimizer) and (
            fault := self._fault(func, name, given)
        ):
            self._refuse(fault)
        if name in _DRAWS:
            self.draws.append(args[0].shape)
            result = _draw(func, args, kwargs, next(self._padded_draws, args[0].shape))
        else:
            result = func(*args, **kwargs)
        outputs = _dense(result)
        self._made.update({*map(address, outputs)} - self.found.keys())
        if outputs and not self._in_optimizer:
            self._note_numbers(func, name, args, given, outputs[0])
        return result

    def _before_update(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        if any(map(callable, (*args[1:], *kwargs.values()))):
            self._refuse("it gives its optimiser a closure")
        self._in_optimizer = True
        self.optimizers.append(optimizer)
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        self.gradients += [weight.grad for weight in weights if weight.grad is not None]

    def _after_update(self, *_: object) -> None:
        if threading.get_ident() == self._thread:
            self._in_optimizer = False

    def _refuse(self, fault: str) -> None:
        self.fault = self.fault or fault
        if self._capturing:
            raise Refusal(fault)

    def _fault(self, func: OpOverload, name: str, given: list[Any]) -> str:
        tensors = [value for value in given if isinstance(value, Tensor)]
        if "c10d" in func.namespace:
            return "it communicates with other ranks, which would not all capture at the same step"
        if "sparse" in name or len(_dense(tensors)) < len(tensors):
            return f"it uses a sparse tensor or a subclass of Tensor, in {name}"
        here = [tensor for tensor in tensors if tensor.device == self._device]
        away = [tensor for tensor in tensors if tensor.device != self._device and tensor.numel()]
        if here and _waits(func, name, tensors):
            what = "item()" if name == "_local_scalar_dense" else name
            return f"it waits for a value from the GPU, in {what}; return the tensor instead"
        if name == "lift_fresh":
            return "it makes a tensor from Python values; make it outside the step" if here else ""
        to = next((value.type for value in given if isinstance(value, torch.device)), None)
        crosses = (here and to == "cpu") or (away and to == "cuda")
        if crosses or (here and away and (name == "copy_" or any(t.dim() for t in away))):
            return f"it moves data between devices, in {name}"
        if any(address(tensor) not in self._made for tensor in away):
            return f"it uses a tensor that is on {away[0].device}, in {name}"
        if torch.Tag.nondeterministic_seeded in func.tags and not here and to != "cuda":
            return f"it draws random numbers on the CPU, in {name}"
        return ""

    def _note_inputs(self, func: OpOverload, name: str, args: Any, kwargs: Any) -> None:
        for index, argument in enumerate(func._schema.arguments):
            writes = argument.alias_info is not None and argument.alias_info.is_write
            writes |= argument.name.startswith("running_")  # BatchNorm's schema does not say so.
            for tensor in _dense(args[index] if index < len(args) else kwargs.get(argument.name)):
                self.used_half |= tensor.dtype in (torch.float16, torch.bfloat16)
                if not tensor.numel() or address(tensor) in self._made:
                    continue
                self.found.setdefault(address(tensor), tensor)
                if tensor.requires_grad and tensor.is_leaf and not tensor._is_view():
                    self.weights[id(tensor)] = tensor
                if writes:
                    self.written[tensor.data_ptr(), tensor.shape, tensor.stride()] = tensor

    def _note_numbers(
        self, func: OpOverload, name: str, args: Any, given: list[Any], result: Tensor
    ) -> None:
        backward = torch._C._current_graph_task_id() != -1
        self.went_backward |= backward
        # Any other integer is a size, a position or a bound on ids, which padding does change.
        counted = result.is_floating_point() and (
            torch.Tag.pointwise in func.tags or name in _FILLS
        )
        for value in given:
            if type(value) is float or (counted and type(value) is int):
                self.numbers.setdefault(value, f"{name} with {value:g}")
        # The backward pass sums over padding too, but only its zero gradients.
        if backward or not result.is_floating_point() or not result.numel():
            return
        if name in _STATISTICS:
            count = args[0].numel() // result.numel()
        elif name in ("_softmax", "_log_softmax") and result.dim():
            count = result.size(args[1])
        elif "batch_norm" in name and any(value is True for value in args):  # It is training.
            count = result.size(0)
        elif ("_loss" in name or "cross_entropy" in name) and result.dim() < args[0].dim():
            count = args[0].size(0)  # A mask that ignores the check's padding may not ignore all.
        else:
            return
        self.numbers[count] = f"{name} over {count:,} values"


def address(tensor: Tensor) -> int:
    """The same for all views of one allocation."""
    return tensor.untyped_storage().data_ptr()


def _dense(values: Any) -> list[Tensor]:
    return [
        value
        for value in tree_leaves(values)
        if isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and value.layout == torch.strided
    ]


def _waits(func: OpOverload, name: str, tensors: list[Tensor]) -> bool:
    if name == "index":
        return any(index.dtype == torch.bool for index in tensors[1:])
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(
        func.tags
    )


def _draw(func: Callable[..., Any], args: Any, kwargs: Any, shape: torch.Size) -> Any:
    """A random operator's result, as the corner of what it gives in this larger shape."""
    real = args[0]
    if len(shape) != real.dim() or shape == real.shape or any(map(int.__lt__, shape, real.shape)):
        return func(*args, **kwargs)
    corner, padded = tuple(map(slice, real.shape)), real.new_zeros(shape)
    padded[corner] = real
    result = func(padded, *args[1:], **kwargs)
    if result is padded:
        return real.copy_(padded[corner])
    return tree_map_only(Tensor, lambda drawn: drawn[corner].clone(), result)
