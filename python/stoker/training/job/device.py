"""Which device to work on, and how to say so."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stoker._native.engine import core
from stoker.runtime.errors import InputError
from stoker.training.settings import Settings


def choose_device(name: str) -> tuple[torch.device, str]:
    """The device that `--device` names, and a description that says why if it is the CPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name)
    if match is None:
        raise InputError(f"--device is {name!r}, but must be auto, cpu, cuda or cuda:N")
    obstacle = "of --device cpu" if name == "cpu" else _why_no_gpu()
    if obstacle and name.startswith("cuda"):
        raise InputError(f"--device is {name}, but {obstacle}; `stoker doctor` says more")
    if obstacle:
        threads = "one thread" if (count := torch.get_num_threads()) == 1 else f"{count} threads"
        return torch.device("cpu"), f"the CPU ({threads}), because {obstacle}"
    index, count = int(match[1] or os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        wish = f"--device is {name}" if match[1] else "there are more ranks than GPUs"
        raise InputError(f"{wish}: the last GPU is cuda:{count - 1}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index), f"cuda:{index} ({torch.cuda.get_device_name(index)})"


def half_precision(device: torch.device) -> torch.dtype:
    """What `--amp` computes in: bfloat16, unless the GPU is older than Ampere."""
    old = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    return torch.float16 if old else torch.bfloat16


def has_half_precision(device: torch.device) -> bool:
    """A CPU without instructions for bfloat16 multiplies it more slowly than float32."""
    return device.type != "cpu" or core.has_bfloat16_unit()


def autocast(settings: Settings, device: torch.device) -> torch.autocast:
    enabled = settings.amp and has_half_precision(device)
    return torch.autocast(device.type, half_precision(device), enabled)


@contextmanager
def matmul_precision(settings: Settings, device: torch.device) -> Iterator[None]:
    """Lets a GPU multiply float32 matrices on its tensor cores, unless `--no-tf32` is given."""
    if device.type != "cuda":
        yield
        return
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if settings.tf32 else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    """Turns running out of memory into one message."""
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise InputError(f"the GPU ran out of memory; {remedy}") from error
    except (MemoryError, RuntimeError) as error:
        # Torch's CPU allocator raises a plain RuntimeError.
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        raise InputError(f"the machine ran out of memory; {remedy}") from error


def _why_no_gpu() -> str | None:
    if torch.cuda.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return "this PyTorch was built without CUDA"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"PyTorch finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}"
    return "PyTorch finds no GPU with a working driver"
