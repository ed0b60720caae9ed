"""The memory that a batch is written to, and its way from there to the consumer."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import recursive_apply

from stoker.runtime.gpu import Gpu
from stoker.runtime.stages import BatchStages, Stage, observers

_ALIGNMENT = 16
# A smaller copy takes the GPU less time than the host needs to change streams.
_WORTH_A_SIDE_STREAM = 1 << 20


@dataclass(eq=False, slots=True)
class Output:
    """A tensor that a batch will have."""

    shape: list[int]
    dtype: torch.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Host:
    """Each output is an ordinary tensor, which is written in place."""

    def __init__(self, pinned: bool = False, named: bool = False) -> None:
        self._pinned = pinned
        self._named = named

    def reserve(self, outputs: list[Output]) -> tuple[list[Tensor], list[int]]:
        """Memory for `deliver`, and the address of each output in it."""
        memory = [
            torch.empty(each.shape, dtype=each.dtype, device="cpu", pin_memory=self._pinned)
            for each in outputs
        ]
        return memory, [tensor.data_ptr() for tensor in memory]

    def deliver(
        self, memory: list[Tensor], outputs: list[Output], cost: BatchStages
    ) -> list[Tensor]:
        return memory

    def adopt(self, value: Any) -> Any:
        """Moves what was made elsewhere."""
        if self._named:
            value = _moved(value, torch.device("cpu"))
        return pin_memory(value) if self._pinned else value


class OnGpu:
    """The outputs cross the bus in one copy from one pinned buffer, and one launch parts them.

    As views of that buffer, a label that the user keeps would hold its whole batch.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def reserve(self, outputs: list[Output]) -> tuple[list[Tensor], list[int]]:
        *offsets, size = _offsets(outputs)
        staging = self._gpu.staging(size)
        start = staging.data_ptr()
        return [staging], [start + offset for offset in offsets]

    def deliver(
        self, memory: list[Tensor], outputs: list[Output], cost: BatchStages
    ) -> list[Tensor]:
        arrived, device = self._upload(memory[0], cost), self._gpu.device
        tensors = [torch.empty(each.shape, dtype=each.dtype, device=device) for each in outputs]
        targets, sources = [], []
        for tensor, offset in zip(tensors, _offsets(outputs), strict=False):
            if size := tensor.nbytes:
                targets.append(tensor.view(-1).view(torch.uint8))
                sources.append(arrived[offset : offset + size])
        if targets:
            torch._foreach_copy_(targets, sources)
        return tensors

    def adopt(self, value: Any) -> Any:
        return _moved(value, self._gpu.device)

    def _upload(self, staging: Tensor, cost: BatchStages) -> Tensor:
        """Torch reuses the pinned buffer only once the copy has run."""
        gpu, timed, aside = self._gpu, bool(observers), staging.nbytes >= _WORTH_A_SIDE_STREAM
        if not (timed or aside):
            return gpu.upload_pinned(staging)
        with gpu.aside() if aside else nullcontext():  # There it overlaps the steps still queued.
            began = gpu.mark(timed) if timed else None
            arrived = gpu.upload_pinned(staging)
            ready = gpu.mark(timed)
        if aside:
            gpu.hand_over([arrived], ready)
        if began:
            cost.stages["copy"] = Stage(staging.nbytes, events=(began, ready))
        return arrived


Destination = Host | OnGpu


def _moved(value: Any, device: torch.device) -> Any:
    move = methodcaller("to", device, non_blocking=device.type == "cuda")

    def move_leaf(leaf: Any) -> Any:
        # PyG's function would take a graph that does not fit for something that cannot be moved.
        return move(leaf) if isinstance(leaf, BaseData) else recursive_apply(leaf, move)

    return tree_map(move_leaf, value)


def _offsets(outputs: list[Output]) -> list[int]:
    sizes = (-(-each.nbytes // _ALIGNMENT) * _ALIGNMENT for each in outputs)
    return list(accumulate(sizes, initial=0))
