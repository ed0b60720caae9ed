"""The ranks of a `torch.distributed` job, and the few collectives that tables and loaders use.

All are called on the user's own thread, so every rank makes them in the order of its program. Host
data travels in a Gloo group of Stoker's own, and so does GPU data unless the job has NCCL.
"""

import functools
import os
import warnings
import weakref
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from stoker.runtime.errors import InputError

T = TypeVar("T")


class Ranks:
    """Making one is collective, as is every method. Without a process group it is a job of one."""

    def __init__(self, alone: bool = False) -> None:
        self.rank, self.size = (0, 1) if alone else (dist.get_rank(), dist.get_world_size())
        self.machines = [[0]]
        """The ranks that can share memory, machine by machine."""
        if self.size > 1:
            self._group = new_group("gloo")
            places = self.gather("joining", _machine())
            self.machines = [
                [rank for rank, other in enumerate(places) if other == place]
                for place in dict.fromkeys(places)
            ]
        self.local = next(ranks for ranks in self.machines if self.rank in ranks)

    def trade(self, purpose: str, numbers: Sequence[int]) -> list[int]:
        """Sends each rank one number and gets one from each, and checks that all are in step."""
        if self.size == 1:
            return list(numbers)
        tag = zlib.crc32(purpose.encode())
        sent = torch.tensor([[tag, number] for number in numbers], device="cpu")
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent, group=self._group)
        tags, answers = received.T.tolist()
        if others := [rank for rank, other in enumerate(tags) if other != tag]:
            raise RuntimeError(
                f"rank {self.rank} is {purpose}, but rank {others[0]} is doing something else; all "
                "ranks must make the same tables, and take the same batches from each pass"
            )
        return list(answers)

    def tell(self, purpose: str, number: int = 0) -> list[int]:
        """Every rank's number. It is also a barrier."""
        return self.trade(purpose, [number] * self.size)

    def gather(self, purpose: str, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        self.tell(purpose)
        values: list[Any] = [None] * self.size
        # Torch 2.4 warns of its own way to unpickle a tensor.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            dist.all_gather_object(values, value, group=self._group)
        return values

    def exchange(
        self, rows: Tensor, counts: list[int], into: Tensor, expected: list[int]
    ) -> Callable[[], Tensor]:
        """Starts sending `counts[r]` rows to rank r. The result waits, and returns `into`.

        Over NCCL only the current stream waits, and not the host. The group is one of Stoker's own:
        in the default one, a loader's rows would queue behind the last step's gradients.
        """
        group = self._nccl_group if self._goes_by_nccl(rows) else None
        return self._send(rows, counts, into, expected, group)

    def deliver(self, purpose: str, counts: list[int], *tensors: Tensor) -> list[Tensor]:
        """Sends `counts[r]` rows of each tensor to rank r, and returns what came, in rank order.

        It is part of a training step, so it stays out of `exchange`'s group.
        """
        expected, received = self.trade(purpose, counts), []
        for rows in tensors:
            into = rows.new_empty(sum(expected), *rows.shape[1:])
            group = dist.group.WORLD if self._goes_by_nccl(rows) else None
            received.append(self._send(rows, counts, into, expected, group)())
        return received

    def pool(self, purpose: str, *tensors: Tensor) -> list[Tensor]:
        """Every rank's rows of each tensor, in rank order, on the CPU."""
        copies = (torch.cat([rows.cpu()] * self.size) for rows in tensors)
        return self.deliver(purpose, [len(tensors[0])] * self.size, *copies)

    def _goes_by_nccl(self, rows: Tensor) -> bool:
        return self.size > 1 and rows.is_cuda and "nccl" in dist.get_backend_config()

    @functools.cached_property
    def _nccl_group(self) -> Any:
        """Made at the first exchange, since its buffers take GPU memory."""
        return new_group("nccl")

    def _send(
        self, rows: Tensor, counts: list[int], into: Tensor, expected: list[int], nccl_group: Any
    ) -> Callable[[], Tensor]:
        """With no `nccl_group`, the rows go by way of the host."""
        if self.size == 1:
            return lambda: into.copy_(rows)
        direct = nccl_group is not None
        landing = into if direct or into.is_cpu else torch.empty_like(into, device="cpu")
        group, source = (nccl_group, rows) if direct else (self._group, rows.cpu())
        work = dist.all_to_all_single(
            landing, source.contiguous(), expected, counts, group, async_op=True
        )

        def wait() -> Tensor:
            assert work is not None
            work.wait()
            return into if landing is into else into.copy_(landing)

        return wait


ALONE = Ranks(alone=True)

_joined: weakref.WeakKeyDictionary[Any, Ranks] = weakref.WeakKeyDictionary()


def job_ranks(required: bool = False) -> Ranks:
    """The ranks of the default process group. The first call for a group is collective."""
    if not (dist.is_available() and dist.is_initialized()):
        if required and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError("distributed=True needs torch.distributed.init_process_group() first")
        return ALONE
    if dist.group.WORLD not in _joined:
        _joined[dist.group.WORLD] = Ranks()
    return _joined[dist.group.WORLD]


def _machine() -> tuple[str, int]:
    """Equal for processes that can reach each other's abstract sockets."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return boot, Path("/proc/self/ns/net").stat().st_ino


def new_group(backend: str) -> Any:
    """Collective. It has the user's timeout, for which torch has no getter, and not 30 minutes."""
    world: Any = dist.group.WORLD
    timeout = world._get_backend(world._device_types[0]).options._timeout
    return dist.new_group(backend=backend, timeout=timeout)
