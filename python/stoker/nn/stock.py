"""Whether a module is as its library made it, so that a kernel may stand in for calling it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg
from torch_geometric.nn.models import MLP

Step = Callable[..., Tensor] | None

_ROW_NORMS = (torch.nn.Identity, torch.nn.Dropout, torch.nn.LayerNorm, torch.nn.RMSNorm)
_LINEARS = (torch.nn.Linear, pyg.Linear)
_NETWORK_PARTS = (*_LINEARS, torch.nn.Sequential, torch.nn.ModuleList, MLP)
_ACTIVATION_MODULES = ("torch.nn.modules.activation", "torch.nn.functional", "torch._C._nn")
_ACTIVATIONS = (torch.relu, torch.tanh, torch.sigmoid, pyg.resolver.swish)


def is_observed(module: Module) -> bool:
    """Whether a call runs more than the class's `forward`. Pruning and `weight_norm` are hooks."""
    before = len(module._forward_pre_hooks)
    return bool(
        (before and before > hasattr(module, "_hook"))  # A lazy layer's own does not count.
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or "forward" in module.__dict__
    )


def is_stock(module: Module, kind: type[Module]) -> bool:
    """Whether calling the module does what that class's `forward` does, and no more."""
    return type(module).forward is kind.forward and not is_observed(module)


def is_row_wise(step: Step) -> bool:
    """Whether a norm or an activation is known to compute each row from that row alone."""
    if step is None or type(step) in _ROW_NORMS:
        return True
    if type(step) is pyg.LayerNorm:
        return bool(step.mode == "node")
    norm = step.module if type(step) is pyg.BatchNorm else step
    if type(norm) is torch.nn.BatchNorm1d:
        return not norm.training and norm.running_mean is not None
    if isinstance(step, Module):
        return type(step).__module__ in _ACTIVATION_MODULES and getattr(step, "dim", 1) in (1, -1)
    return step in _ACTIVATIONS or getattr(step, "__module__", None) in _ACTIVATION_MODULES


def is_row_wise_network(network: Step) -> bool:
    """The same of linear layers and such steps in turn, with no hook that could see the rows."""
    if not isinstance(network, Module):
        return is_row_wise(network)
    return all(
        (type(part) in _NETWORK_PARTS or is_row_wise(part))
        and not is_observed(part)
        and (type(part) is not MLP or is_row_wise(part.act))
        for part in network.modules()
    )


def dense_layers(network: Any) -> list[tuple[Any, bool]]:
    """Its linear layers, and whether ReLU follows each. Empty if the network does anything else."""
    steps = [*network] if type(network) is torch.nn.Sequential else [network]
    if type(network) is MLP and not (network.training and any(network.dropout)):
        hidden = zip(network.lins, network.norms, strict=False)
        steps = [step for lin, norm in hidden for step in (lin, norm, network.act)]
        steps += [network.lins[-1]] if network.plain_last else []
    layers: list[tuple[Any, bool]] = []
    for step in steps:
        if type(step) in _LINEARS:
            layers.append((step, False))
        elif type(step) is torch.nn.ReLU and layers:
            layers[-1] = layers[-1][0], True
        elif type(step) is not torch.nn.Identity:
            return []
    return [] if any(map(is_observed, (network, *steps))) else layers
