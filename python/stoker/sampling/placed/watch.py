"""Notices, in microseconds, that a graph may no longer be what was placed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.graph.source import PygData
from stoker.sampling.placed.copies import fingerprint


class Watch:
    """A value that is read in place need only be the same array; a copied one, hold the same."""

    def __init__(self, data: PygData, copied: list[Any]) -> None:
        # Held, so that no other object can take one of their ids.
        self._values = [value for store in data.stores for value in store.values()]
        self._marks = _marks(data)
        self._copied = [(value, fingerprint(value)) for value in copied]

    def sees_change(self, data: PygData) -> bool:
        return _marks(data) != self._marks or any(
            fingerprint(value) != before for value, before in self._copied
        )


def _marks(data: PygData) -> list[Any]:
    return [
        (store._key, key, id(value), mark(value))
        for store in data.stores
        for key, value in store.items()
    ]


def mark(value: Any) -> Any:
    """What can be told of a value without reading it."""
    if isinstance(value, Tensor):
        plain = type(value) in (Tensor, torch.nn.Parameter) and value.layout == torch.strided
        memory = plain and (value.data_ptr(), value.stride(), value.dtype)
        return value.shape, memory, value.requires_grad, value.is_inference() or value._version
    if isinstance(value, np.ndarray):
        return value.shape
    return len(value) if isinstance(value, list) else None
