"""Names for parts of a user's step."""

import sys
from collections.abc import Callable
from contextlib import ContextDecorator
from threading import get_ident
from typing import Any, Self

from stoker.profiler.listener import Listener
from stoker.profiler.summary import STAGES

trackers: list[Listener] = []
"""Those at work: a script's own, and `stoker doctor`'s if it is watching."""


class scope(ContextDecorator):
    """Times a block or a function under `name`, and marks it for NVTX and `torch.profiler`.

    A stage's name, such as "loader" for a loader that is no `DataLoader`, counts as that stage.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        # An ExitStack would do, at twice the cost of everything else here.
        self._endings: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def _recreate_cm(self) -> Self:
        """Each call of a decorated function gets its own, as calls may overlap."""
        return type(self)(self._name)

    def __enter__(self) -> None:
        name, endings = self._name, self._endings
        if torch := sys.modules.get("torch"):
            if torch.compiler.is_dynamo_compiling():
                return
            if torch.autograd.profiler._is_profiler_enabled:
                marker = torch.profiler.record_function(name).__enter__()
                endings.append((marker.__exit__, (None, None, None)))
            if torch.cuda.is_initialized():
                torch.cuda.nvtx.range_push(name)
                endings.append((torch.cuda.nvtx.range_pop, ()))
        for tracker in trackers:
            timeline = tracker.timeline
            if timeline.thread != get_ident():
                continue
            if name in STAGES:
                endings.append((tracker.leave, (tracker.enter(name),)))
            else:
                endings.append((timeline.close_scope, (name, timeline.open_scope(name))))

    def __exit__(self, *_: object) -> None:
        while self._endings:
            end, arguments = self._endings.pop()
            end(*arguments)
