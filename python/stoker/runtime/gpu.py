"""The one place that talks to `torch.cuda` for loaders and tables: streams, events and memory.

Stoker works on a side stream of its own, so that it overlaps training. Torch allocates all device
memory, and reuses it in the order of the stream that allocated it; a tensor that another stream
touches must therefore be declared, by `lend` or `hand_over`.
"""

import functools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from stoker._native.engine import core, sharing
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import from_bytes


class Gpu:
    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)
        self.index = index
        # At high priority, the loader's short kernels need not queue behind the model's long ones.
        self._side = torch.cuda.Stream(self.device, priority=-1)

    @functools.cached_property
    def why_no_kernels(self) -> str:
        """Empty if Stoker's own kernels can run here."""
        with self.current():
            return core.why_no_kernels(self.index)

    @property
    def stream(self) -> int:
        """The handle of the current stream."""
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def current(self) -> AbstractContextManager[None]:
        """Makes this the current device, which torch requires of a tensor that DLPack exports."""
        return torch.cuda.device(self.device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Makes this the current device, and the side stream the current stream."""
        with self.current(), torch.cuda.stream(self._side):
            yield

    def mark(self, timed: bool = False) -> torch.cuda.Event:
        """An event after all that the current stream has been given."""
        event = torch.cuda.Event(enable_timing=timed)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def lend(self, tensors: Iterable[Tensor]) -> None:
        """Lets the side stream read tensors as the current stream leaves them."""
        self._side.wait_stream(torch.cuda.current_stream(self.device))
        self._declare(tensors, self._side)

    def hand_over(self, tensors: Iterable[Tensor], ready: torch.cuda.Event) -> None:
        """Lets the current stream use tensors that the side stream has written by `ready`."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(ready)
        self._declare(tensors, stream)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    def staging(self, size: int) -> Tensor:
        """A few pinned bytes for asynchronous copies, which torch reuses once those have run."""
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def upload(self, tensor: Tensor) -> Tensor:
        """Copies a small tensor on the current stream, without waiting for that stream."""
        if (
            tensor.is_cpu and tensor.numel()
        ):  # Even if it is pinned: its owner may write to it next.
            tensor = self.staging(tensor.nbytes).view(tensor.dtype).view(tensor.shape).copy_(tensor)
        return tensor.to(self.device, non_blocking=True)

    def upload_pinned(self, tensor: Tensor) -> Tensor:
        """The same from Stoker's own pool. The caller holds the tensor until the copy has run."""
        return tensor.to(self.device, non_blocking=True)

    def pinned(self, size: int) -> Tensor | None:
        """Host bytes that this GPU's kernels can read in place, if the driver allows it."""
        memory = None if self.why_no_kernels else core.allocate_for_device(size, self.index)
        return None if memory is None else from_bytes(memory, torch.uint8, [size])

    def make_piece(self, size: int) -> int:
        """A descriptor for new device memory, which other processes can map."""
        return sharing.make_device_piece(size, self.index)

    def map_pieces(self, pieces: list[int], size: int, on_gpu: bool) -> tuple[Tensor, bool]:
        """Pieces of device or host memory side by side, and whether kernels can read them."""
        map_them = sharing.map_device_pieces if on_gpu else sharing.map_host_pieces
        return map_them(pieces, size, self.index)

    def free_memory(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self.index,)

    def _declare(self, tensors: Iterable[Tensor], stream: torch.cuda.Stream) -> None:
        for tensor in tensors:
            if tensor.device == self.device:
                tensor.record_stream(stream)


Device = torch.device | str | int | None


def gpu_of(device: Device | Gpu) -> Gpu | None:
    """The GPU that `device` names; None for the CPU or for no device."""
    if device is None or isinstance(device, Gpu):
        return device
    try:
        named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except RuntimeError:
        named = None
    if named is None or named.type not in ("cpu", "cuda"):
        raise InputError(f"device is {device!r}, but must be cpu, cuda or cuda:N")
    return None if named.type == "cpu" else _open(named.index)


def default_gpu() -> Gpu | None:
    return _open(None) if torch.cuda.is_available() else None


def _reopen(index: int) -> Gpu:
    return _open(index)


def _open(index: int | None) -> Gpu:
    if not torch.cuda.is_available():
        raise InputError("device is cuda, but torch finds no GPU; `stoker doctor` says why")
    count = torch.cuda.device_count()
    if index is not None and index >= count:
        raise InputError(f"device is cuda:{index}, but torch finds only cuda:0 to cuda:{count - 1}")
    return _gpu(torch.cuda.current_device() if index is None else index)


_gpu = functools.cache(Gpu)
