"""Importing torch and PyG and taking them apart again, which is most of a small run's time."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """They make a million objects that never die, so the collector is kept from visiting them.

    A program that has torch already is not the `stoker` command, and keeps its collector as it is.
    """
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Triton would report its frozen objects as leaks.


def leave_at_once() -> None:
    """After `heavy_imports`, ends the process with success, but without freeing each object.

    One that has used a GPU ends in the usual way, which CUDA's profilers rely on.
    """
    torch = sys.modules.get("torch")
    if gc.get_freeze_count() and torch and not torch.cuda.is_initialized():
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
