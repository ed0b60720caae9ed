"""One call of a user's step, and the exception that says why it cannot be replayed."""

from collections.abc import Callable
from typing import Any

import torch
from torch_geometric.data.data import BaseData

PLAIN = (bool, int, float, str, type(None))
"""Values that are compared, where any other must stay the same object."""


class Refusal(Exception):
    """Its text completes "the step runs eagerly, because"."""


class Call:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.function, self._args, self._kwargs = function, args, kwargs
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        self.batches: list[Any] = [value for value in given.values() if isinstance(value, BaseData)]
        self.others = {at: value for at, value in given.items() if not isinstance(value, BaseData)}

    def run(self, stand_in: BaseData | None = None) -> Any:
        """Calls the function, with `stand_in` in place of the batch if there is one."""
        if stand_in is None:
            return self.function(*self._args, **self._kwargs)
        args = [self.others.get(at, stand_in) for at in range(len(self._args))]
        return self.function(*args, **{at: self.others.get(at, stand_in) for at in self._kwargs})

    def form(self) -> tuple[object, ...]:
        """The other arguments, and those of torch's settings that choose kernels."""
        return (
            *[(at, type(v), v if type(v) in PLAIN else id(v)) for at, v in self.others.items()],
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
            torch.are_deterministic_algorithms_enabled(),
            uses_tf32(),
        )


def device_of(batch: Any) -> torch.device:
    """That of the edges of a batch that can be padded."""
    device: torch.device = batch.edge_stores[0]["edge_index"].device
    return device


def uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # Where torch has both settings, reading the older one raises once the newer has been used.
    precision = getattr(matmul, "fp32_precision", None)
    return bool(matmul.allow_tf32 if precision is None else precision == "tf32")
