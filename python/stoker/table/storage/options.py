"""Where and how a table is to be kept."""

from dataclasses import dataclass

from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device, Gpu, default_gpu, gpu_of
from stoker.store.storage import DEALT_LAYOUTS, LAYOUTS, LOCATIONS, Location

# Small enough to spread hubs with neighbouring ids, and large enough to keep the deal in cache.
_BLOCK_ROWS = 64


@dataclass(frozen=True)
class Options:
    location: Location
    layout: str
    gpu: Gpu | None
    block_rows: int
    weights: Tensor | None

    @classmethod
    def checked(
        cls,
        num_rows: int,
        location: str,
        layout: str,
        device: Device | Gpu,
        block_rows: int | None = None,
        weights: Tensor | None = None,
    ) -> "Options":
        """From `Table`'s arguments."""
        block_rows = _BLOCK_ROWS if block_rows is None else block_rows
        if location not in LOCATIONS:
            raise InputError(f"location is {location!r}, but must be device, host or disk")
        if layout not in LAYOUTS:
            raise InputError(f"layout is {layout!r}, but must be one of {', '.join(LAYOUTS)}")
        if location == "disk" and layout in DEALT_LAYOUTS:
            raise InputError(f"a table on disk cannot be {layout}: each rank reads the whole file")
        if not 0 < block_rows <= 2**24 or block_rows & (block_rows - 1):
            raise InputError(f"block_rows is {block_rows}, but must be a power of two, up to 2^24")
        if weights is not None and weights.shape != (num_rows,):
            raise InputError(
                f"weights has shape {list(weights.shape)}, but the table has {num_rows} rows"
            )
        return cls(location, layout, _gpu_for(location, device), block_rows, weights)


def _gpu_for(location: Location, device: Device | Gpu) -> Gpu | None:
    if location != "device":
        gpu = default_gpu() if device is None and location == "host" else gpu_of(device)
        return gpu if gpu and not gpu.why_no_kernels else None
    gpu = gpu_of("cuda" if device is None else device)
    if gpu is None or gpu.why_no_kernels:
        reason = gpu.why_no_kernels if gpu else f"device is {device!r}"
        raise InputError(f"a table cannot be kept on the GPU: {reason}")
    return gpu
