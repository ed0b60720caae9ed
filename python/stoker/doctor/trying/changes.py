"""The edits that the doctor advises, made from outside. Each takes its setting."""

from collections.abc import Callable
from multiprocessing import current_process
from threading import current_thread, main_thread
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from stoker.profiler.patches import Function, Patches

FUSIBLE = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)

_USUAL_PREFETCH = 2


def workers(patches: Patches, count: int) -> None:
    def change(loader: DataLoader[Any]) -> None:
        if isinstance(loader.dataset, IterableDataset):  # each worker would give all of it
            return
        vars(loader).update(  # torch lets nobody set some of these
            num_workers=count,
            persistent_workers=count > 0,
            prefetch_factor=(loader.prefetch_factor or _USUAL_PREFETCH) if count else None,
            timeout=loader.timeout if count else 0,
        )

    _change_loaders(patches, change)


def pin_memory(patches: Patches, value: bool) -> None:
    _change_loaders(patches, lambda loader: setattr(loader, "pin_memory", value))


def is_the_scripts_thread() -> bool:
    """Not a loader's worker or pinning thread, which set their own number of threads."""
    return current_thread() is main_thread() and not current_process().daemon


def threads(patches: Patches, count: int) -> None:
    def setting(call: Function) -> Function:
        return lambda asked: call(count if is_the_scripts_thread() else asked)

    patches.wrap(torch, "set_num_threads", setting)


def precision(patches: Patches, name: str) -> None:
    before = torch.get_float32_matmul_precision()
    patches.on_undo(lambda: torch.set_float32_matmul_precision(before))
    torch.set_float32_matmul_precision(name)


def fused(patches: Patches, value: bool) -> None:
    def fusing(initialise: Function) -> Function:
        return lambda *args, **kwargs: initialise(*args, **kwargs | {"fused": value})

    for kind in FUSIBLE:
        patches.wrap(kind, "__init__", fusing)


def _change_loaders(patches: Patches, change: Callable[[DataLoader[Any]], None]) -> None:
    def changing(initialise: Function) -> Function:
        def wrapper(loader: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
            initialise(loader, *args, **kwargs)
            change(loader)

        return wrapper

    patches.wrap(DataLoader, "__init__", changing)


CHANGES: dict[str, Callable[[Patches, Any], None]] = {
    change.__name__: change for change in (workers, pin_memory, threads, precision, fused)
}
