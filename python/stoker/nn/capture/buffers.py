"""Room for the attributes of batches, with the real rows first and padding after them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from stoker.nn.capture.call import PLAIN, Refusal
from stoker.sampling.layout import Layout
from stoker.table import Table

Rows = Literal["nodes", "edges", "fixed"]
Pair = tuple[Tensor, Tensor]
"""A buffer, and the value that goes at its start."""

# A loader gives these per seed or per pair, and by chance there may be as many nodes or edges.
_PER_INPUT = ("input_id", "seed_time", "edge_label", "edge_label_time", "src_index")


class Counts(NamedTuple):
    """Of one of a batch's stores. A typed batch has none with both."""

    nodes: int | None = None
    edges: int | None = None


def capacity(count: int) -> int:
    """Room for the batches to come: a count is a sum of many draws, so it varies as its root."""
    return 8 * math.ceil((count + count / 32 + 8 * math.sqrt(count) + 1) / 8)


class Padded(ABC):
    """Holds any batch of one form that is not much larger than the `largest` sizes.

    Rows past the real ones keep what an earlier batch or `fill` left there, which is valid.
    """

    @abstractmethod
    def __init__(self, batch: Any, largest: Layout) -> None: ...

    @staticmethod
    @abstractmethod
    def sizes_of(batch: Any) -> Layout:
        """What the other methods take with a batch. Refuses one that cannot be padded."""

    @staticmethod
    @abstractmethod
    def form_of(batch: Any, layout: Layout) -> Hashable:
        """Equal among batches that differ only in what `load` copies."""

    @abstractmethod
    def tensors(self) -> Iterable[Tensor]: ...

    @abstractmethod
    def holds(self, layout: Layout) -> bool: ...

    @abstractmethod
    def load(self, batch: Any, layout: Layout) -> None: ...

    @abstractmethod
    def view(self) -> BaseData:
        """A batch of the buffers, which a step may rearrange. It is good until the next `load`."""

    @abstractmethod
    def _pairs(self, batch: Any, layout: Layout) -> list[Pair]:
        """All but the edges."""

    def fill(self, batch: Any, layout: Layout, *, loud: bool = False) -> None:
        """Sets the padding's attributes. `loud` ones show in any result that they reach."""
        for buffer, value in self._pairs(batch, layout):
            if buffer.shape == value.shape:
                continue
            padding = buffer[value.size(0) :]
            if not value.numel() or value.is_complex():
                padding.fill_(loud and value.is_floating_point())
            elif value.is_floating_point():
                padding.copy_(4 * value.abs().amax(0) + 1 if loud else value[0])
            else:  # These may be ids or classes, so only values that occur are safe.
                padding.copy_(value.amax(0) if loud else value.amin(0))


class Buffers:
    """The `values` of one store in a padded batch."""

    def __init__(
        self, given: Mapping[str, Any], device: torch.device, real: Counts, room: Counts
    ) -> None:
        self.values: dict[str, Any] = {}
        self._copied: list[str] = []
        for key, value in given.items():
            if key == "edge_index" and room.edges is not None:
                value = value.new_empty(2, room.edges)
            elif _is_copied(value, device):
                rows = _rows_of(key, value, real)
                length = room.nodes if rows == "nodes" else room.edges
                value = value.new_empty(
                    value.shape if rows == "fixed" else (length, *value.shape[1:])
                )
                self._copied.append(key)
            elif key == "num_nodes" and room.nodes is not None:
                value = room.nodes
            elif not _is_kept(value):
                value = _Absent(key)
            self.values[key] = value

    def tensors(self) -> list[Tensor]:
        return [value for value in self.values.values() if type(value) is Tensor]

    def pairs(self, given: Mapping[str, Any]) -> list[Pair]:
        return [(self.values[key], given[key]) for key in self._copied]


def form_of_store(given: Mapping[str, Any], device: torch.device, real: Counts) -> Hashable:
    form: list[object] = []
    for key, value in given.items():
        if key == "edge_index" and real.edges is not None:
            form.append((value.device, value.dtype))
        elif _is_copied(value, device):
            if value.requires_grad:
                raise Refusal(f"batch.{key} needs a gradient; compute it inside the step")
            rows = _rows_of(key, value, real)
            form.append((key, value.dtype, rows, value.shape[rows != "fixed" :]))
        else:
            varies = key == "num_nodes" and real.nodes is not None
            form.append((key, value if _is_kept(value) and not varies else _Absent))
    return tuple(form)


def copy_in(pairs: Iterable[Pair]) -> None:
    by_type: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
    for buffer, value in pairs:
        starts, sources = by_type.setdefault(value.dtype, ([], []))
        starts.append(buffer if buffer.shape == value.shape else buffer[: value.size(0)])
        sources.append(value)
    for starts, sources in by_type.values():  # One launch each.
        torch._foreach_copy_(starts, sources)


class _Absent:
    """Stands for an attribute that lives on the host, where a replay could not follow it."""

    def __init__(self, key: str) -> None:
        self._key = key

    def _refuse(self, *_: object) -> NoReturn:
        raise Refusal(f"it reads batch.{self._key}, which is not a dense tensor on the GPU")

    __getattr__ = __getitem__ = __iter__ = __len__ = _refuse


def _is_copied(value: Any, device: torch.device) -> bool:
    return type(value) is Tensor and value.device == device and value.layout == torch.strided


def _is_kept(value: Any) -> bool:
    return type(value) in PLAIN or isinstance(value, Table)


def _rows_of(key: str, value: Tensor, real: Counts) -> Rows:
    if value.dim() == 0 or key in _PER_INPUT or key.endswith("_index"):
        return "fixed"
    per_node, per_edge = value.size(0) == real.nodes, value.size(0) == real.edges
    if per_edge and (not per_node or "edge" in key or key == "e_id"):  # PyG's way to break a tie.
        return "edges"
    return "nodes" if per_node else "fixed"
