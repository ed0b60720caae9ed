"""Computes calls of PyG's layers with Stoker's kernels, where those are faster.

A layer stays an object of PyG's class, with PyG's `forward`. So a pickle, TorchScript, `to_hetero`
and `torch.compile` find nothing of Stoker's. For one call, an object of Stoker's class shares its
attributes.
"""

import inspect
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter, UninitializedParameter
from torch.nn.modules import module as torch_modules
from torch_geometric import nn as pyg

import stoker
from stoker.accelerating.account import Account
from stoker.accelerating.derivatives import has_outside_weights, with_second_derivatives
from stoker.accelerating.stock import is_stokers, replaced_method
from stoker.profiler.patches import Function, Patches
from stoker.runtime.errors import InputError

# The fewest edges times features from which the kernels win. benchmarks/bench_run.py checks them.
LEAST_WORK: dict[type[Module], int] = {
    pyg.GATConv: 300_000,
    pyg.GATv2Conv: 300_000,
    pyg.GCNConv: 300_000,
    pyg.GINConv: 800_000,
    pyg.RGCNConv: 1_000_000,
    pyg.SAGEConv: 800_000,
}
_STEPS = ("forward", "message", "aggregate", "update", "edge_update")
_GLOBAL_HOOKS = (
    torch_modules._global_forward_pre_hooks,
    torch_modules._global_forward_hooks,
    torch_modules._global_backward_pre_hooks,
    torch_modules._global_backward_hooks,
)


def take_over_layers(patches: Patches, account: Account) -> None:
    for kind, least_work in LEAST_WORK.items():
        layer = _Layer(kind, least_work, account)
        patches.wrap(kind, "_call_impl", layer.calling)
        patches.wrap(kind, "__getstate__", layer.pickling)
    patches.wrap(pyg.MessagePassing, "__init__", partial(_leaving_others, account))


def _leaving_others(account: Account, initialise: Function) -> Function:
    def wrapper(layer: Module, /, *args: Any, **kwargs: Any) -> None:
        kind = type(layer)
        if kind not in LEAST_WORK and not is_stokers(kind):
            account.left(kind.__name__, "layer", "Stoker has no faster layer of this class")
        initialise(layer, *args, **kwargs)

    return wrapper


class _Layer:
    """One of PyG's classes."""

    def __init__(self, kind: type[Module], least_work: int, account: Account) -> None:
        self._kind, self._least_work, self._account = kind, least_work, account
        self._parameters = list(inspect.signature(kind.forward).parameters)[1:]
        self._needs_second_derivatives = False

    @cached_property
    def _stokers(self) -> Any:
        return getattr(stoker.nn, self._kind.__name__)

    def calling(self, call: Function) -> Function:
        kind, name, account = self._kind, self._kind.__name__, self._account

        @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
        def note_compiling() -> None:
            """The compiler runs this as it traces, and keeps it out of the graph."""
            account.left(name, "compiled call", "torch.compile has it")

        def wrapper(layer: Module, /, *args: Any, **kwargs: Any) -> Any:
            if type(layer) is not kind:
                return call(layer, *args, **kwargs)
            if torch.compiler.is_compiling():
                note_compiling()
                return call(layer, *args, **kwargs)
            given = dict(zip(self._parameters, args, strict=False)) | kwargs
            twin = object.__new__(self._stokers)
            object.__setattr__(twin, "__dict__", vars(layer))
            if not (why := self._why_not(layer, twin, given)):
                try:
                    out = call(twin, *args, **kwargs)
                except InputError:  # PyG lets more pass, and has its own words for the rest.
                    why = "its inputs break a rule of Stoker's"
                else:
                    account.took(name, "call")
                    return with_second_derivatives(out, layer, given, self._give_up)
            account.left(name, "call", why)
            return call(layer, *args, **kwargs)

        return wrapper

    def pickling(self, get_state: Function) -> Function:
        """Without the caches that Stoker's class keeps among the attributes."""

        def wrapper(layer: Module) -> dict[str, Any]:
            caches = vars(self._stokers).keys() - dir(self._kind)
            return {key: value for key, value in get_state(layer).items() if key not in caches}

        return wrapper

    def _give_up(self) -> None:
        self._needs_second_derivatives = True

    def _why_not(self, layer: Any, twin: Any, given: dict[str, Any]) -> str | None:
        from stoker.nn.stock import is_observed

        kind, x = self._kind, given.get("x")
        edge_index: Any = given.get("edge_index")
        if self._needs_second_derivatives:
            return "the script takes second derivatives"
        if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
            return "it is being traced or transformed"
        rows = [each for each in (x if isinstance(x, tuple | list) else [x]) if each is not None]
        if not rows or any(type(each) not in (Tensor, Parameter) for each in (*rows, edge_index)):
            return "its features or edges are not plain tensors"
        if not rows[0].is_cpu:
            return "Stoker's layers are known to be faster only on the CPU"
        if rows[0].dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return "it does not compute in float32"
        if given.get("return_attention_weights") is not None:
            return "it returns its attention weights"
        if kind is pyg.GATv2Conv and given.get("edge_attr") is not None:
            return "with edge features Stoker's is no faster"
        if is_observed(layer) or any(_GLOBAL_HOOKS) or replaced_method(kind, _STEPS):
            return "it has a hook, or a method was replaced"
        if not twin.covers(rows[0], edge_index):
            return "Stoker has no kernel for its aggregation, flow, hooks, mask or kind of input"
        width = max(rows[0].size(1), getattr(layer, "out_channels", 0))
        if edge_index.size(-1) * width < self._least_work:
            return "on so few edges Stoker's is no faster"
        if isinstance(getattr(layer._modules.get("res"), "weight", None), UninitializedParameter):
            return "Stoker's would draw its lazy weights in another order"
        if torch.is_grad_enabled() and has_outside_weights(layer):
            return "it may compute with weights that are not its parameters"
        return None
