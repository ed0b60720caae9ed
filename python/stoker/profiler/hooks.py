"""Tells a tracker of forward, backward, optimiser steps, copies and communication.

Each wrapper steps aside on other threads, inside another stage, and while `torch.compile` traces.
"""

from collections.abc import Callable
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from stoker.profiler.listener import Listener
from stoker.profiler.patches import Function, Patches

_COLLECTIVES = (
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter_tensor",
    "scatter",
    "send",
)


def hook_training(tracker: Listener, patches: Patches) -> None:
    patches.wrap(nn.Module, "__call__", lambda call: _forward(tracker, call))
    patches.wrap(torch.autograd, "backward", lambda call: _backward(tracker, call))
    for name in ("to", "cuda", "cpu"):
        patches.wrap(Tensor, name, lambda call: _copy(tracker, call))

    communication = _staged(tracker, "communication", within=("other", "forward"))
    for name in _COLLECTIVES:
        patches.wrap(torch.distributed, name, communication)
    patches.wrap(nn.parallel.DistributedDataParallel, "_sync_buffers", communication)

    _hook_optimizers(tracker, patches)


def _hook_optimizers(tracker: Listener, patches: Patches) -> None:
    """With torch's own hooks, since a scheduler keeps the `step` that it found."""
    timeline = tracker.timeline
    stepping: list[torch.optim.Optimizer] = []  # the outermost, as one optimiser may drive another

    def before(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if (
            not is_dynamo_compiling()
            and timeline.stage == "other"
            and timeline.thread == get_ident()
        ):
            stepping[:] = [optimizer]
            tracker.enter("optimizer")

    def after(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not is_dynamo_compiling() and optimizer in stepping and timeline.thread == get_ident():
            stepping.clear()
            tracker.leave("other")

    patches.on_undo(register_optimizer_step_pre_hook(before).remove)
    patches.on_undo(register_optimizer_step_post_hook(after).remove)


def _staged(
    tracker: Listener, stage: str, within: tuple[str, ...]
) -> Callable[[Function], Function]:
    timeline = tracker.timeline

    def wrapper_of(function: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (
                is_dynamo_compiling()
                or timeline.stage not in within
                or timeline.thread != get_ident()
            ):
                return function(*args, **kwargs)
            outer = tracker.enter(stage)
            try:
                return function(*args, **kwargs)
            finally:
                tracker.leave(outer)

        return wrapper

    return wrapper_of


def _forward(tracker: Listener, call: Function) -> Function:
    """Also in a scope named "forward", and in an optimiser's closure, where Lightning runs it."""
    timeline = tracker.timeline
    in_a_module = False

    def wrapper(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal in_a_module
        if (
            in_a_module
            or is_dynamo_compiling()
            or timeline.stage not in ("other", "forward", "optimizer")
            or timeline.thread != get_ident()
        ):
            return call(module, *args, **kwargs)
        tracker.see_model(module, args)
        outer = tracker.enter("forward")
        in_a_module = True
        try:
            return call(module, *args, **kwargs)
        finally:
            in_a_module = False
            tracker.leave(outer)

    return wrapper


def _backward(tracker: Listener, backward: Function) -> Function:
    """DDP waits for its all-reduces in a callback at the end of the pass. Callbacks run in order,
    so one queued at the very start marks where computing ends and that wait begins."""
    timeline = tracker.timeline

    def gradients_ready() -> None:
        if timeline.stage == "backward":
            timeline.switch("communication")

    def queue(_: Tensor) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(gradients_ready)

    def wrapper(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            is_dynamo_compiling()
            or timeline.stage not in ("other", "optimizer", "backward")
            or timeline.thread != get_ident()
        ):
            return backward(tensors, *args, **kwargs)
        outer = tracker.enter("backward")
        try:
            if tracker.reduces:
                tracker.reduces = False
                tracker.reductions += 1
                if isinstance(tensors, Tensor) and tensors.requires_grad:
                    with tensors.register_hook(queue):
                        return backward(tensors, *args, **kwargs)
            return backward(tensors, *args, **kwargs)
        finally:
            tracker.leave(outer)

    return wrapper


def _copy(tracker: Listener, move: Function) -> Function:
    timeline = tracker.timeline

    def wrapper(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or timeline.stage != "other" or timeline.thread != get_ident():
            return move(tensor, *args, **kwargs)
        timeline.switch("copy")
        try:
            moved = move(tensor, *args, **kwargs)
            if moved.device == tensor.device:
                timeline.rename("other")
            return moved
        finally:
            timeline.switch("other")

    return wrapper
