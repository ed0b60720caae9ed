"""A few steps under `torch.profiler`, to see what the GPU does between its kernels."""

import sys
from pathlib import Path
from typing import Any

import torch

from stoker.profiler.patches import Function, Patches

_WAITING_METHODS = ("item", "tolist", "cpu", "nonzero", "__bool__", "__float__", "__int__")


class Window:
    """Gives way to any profiler that the script makes, as torch allows one at a time, and to the
    capture of a CUDA graph, whose replays would never reach the step that closes it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._profiler: torch.profiler.profile | None = None
        self._allowed = True
        self._starting = False
        self._patches = Patches()
        for kind in (torch.profiler.profile, torch.autograd.profiler.profile):
            self._patches.wrap(kind, "__init__", self._giving_way)
        self._patches.wrap(torch.cuda.CUDAGraph, "capture_begin", self._giving_way)

    def open(self, *, on_gpu: bool) -> None:
        if not self._allowed or torch._C._autograd._profiler_enabled():
            return
        kinds = torch.profiler.ProfilerActivity
        self._starting = True
        try:
            profiler = torch.profiler.profile(activities=[kinds.CPU] + [kinds.CUDA] * on_gpu)
            profiler.start()
        finally:
            self._starting = False
        self._profiler = profiler
        for name in _WAITING_METHODS:
            self._patches.wrap(torch.Tensor, name, _labelled)

    def close(self) -> None:
        self._allowed = False
        self._patches.undo()
        profiler, self._profiler = self._profiler, None
        if profiler:
            profiler.stop()
            draft = self._path.with_suffix(".partial")
            profiler.export_chrome_trace(str(draft))
            draft.rename(self._path)

    def _giving_way(self, begin: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> None:
            if not self._starting:
                self.close()
            begin(*args, **kwargs)

        return wrapper


def _labelled(method: Function) -> Function:
    """Puts the caller's line in the trace. `with_stack` would too, but it slows every call."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return method(*args, **kwargs)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch", "stoker")):
            frame = frame.f_back
        label = f"{frame.f_code.co_filename}({frame.f_lineno}): {frame.f_code.co_name}"
        with torch.profiler.record_function(label):
            return method(*args, **kwargs)

    return wrapper
