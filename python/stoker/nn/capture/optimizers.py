"""Makes torch's optimisers fit for a graph, whatever options they were built with."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from stoker.nn.capture.call import Refusal


def require_capturable(optimizer: Optimizer) -> None:
    """Any other may count its steps in Python, or update through kernels that cannot be undone."""
    kind = type(optimizer)
    known = "capturable" in optimizer.defaults or kind is torch.optim.SGD
    if not (known and kind.__module__.startswith("torch.optim.")):
        raise Refusal(f"its optimiser, {kind.__name__}, is not one of torch's capturable ones")


def move_counters(optimizers: Iterable[Optimizer]) -> list[tuple[dict[str, Any], str]]:
    """Puts step counts beside their weights, and says which were on the host."""
    moved = []
    for optimizer in optimizers:
        for weight, state in optimizer.state.items():
            for key, value in state.items():
                if isinstance(value, Tensor) and value.is_cpu and weight.is_cuda:
                    state[key] = value.to(weight.device)
                    moved.append((state, key))
    return moved


def rates_of(optimizers: Iterable[Optimizer]) -> list[float]:
    return [float(group["lr"]) for group in _scheduled_groups(optimizers)]


class Rates:
    """The learning rates on the device, where a graph reads them. The optimisers keep their own."""

    def __init__(self, optimizers: list[Optimizer], device: torch.device) -> None:
        self._optimizers, self._groups = optimizers, _scheduled_groups(optimizers)
        self._known = rates_of(optimizers)
        self._tensors = [
            torch.full((), rate, dtype=torch.float32, device=device) for rate in self._known
        ]

    def refresh(self) -> None:
        for index, group in enumerate(self._groups):
            if (rate := float(group["lr"])) != self._known[index]:
                self._tensors[index].fill_(rate)
                self._known[index] = rate

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Meanwhile the optimisers read these rates, and ask nothing of the host."""
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        saved = [dict(group) for group in groups]
        for group in groups:
            if "capturable" in group:
                group.update(capturable=True, foreach=not group.get("fused"))
            else:  # Only SGD's fused form takes its rate from the device.
                group.update(fused=True, foreach=False)
        for group, rate in zip(self._groups, self._tensors, strict=True):
            group["lr"] = rate
        try:
            yield
        finally:
            for group, settings in zip(groups, saved, strict=True):
                group.update(settings)


def _scheduled_groups(optimizers: Iterable[Optimizer]) -> list[dict[str, Any]]:
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return [group for group in groups if not getattr(group["lr"], "is_cuda", False)]
