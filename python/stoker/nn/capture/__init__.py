"""A whole training step as one CUDA graph.

A step is first rehearsed eagerly, until a call does only tensor work. The next call records it
on a padded batch and checks the graph against the eager step. Later calls replay, for as long as
the batch fits and the Python values around the step stay as they were.
"""

import functools
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from stoker.nn.capture.call import Call, Refusal, device_of
from stoker.nn.capture.check import step_and_check
from stoker.nn.capture.optimizers import move_counters
from stoker.nn.capture.padding import padding_for
from stoker.nn.capture.recording import Recording
from stoker.nn.capture.rehearsal import rehearse, side_effect, surroundings_of
from stoker.nn.capture.surroundings import Surroundings
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Layout

P = ParamSpec("P")
R = TypeVar("R")

_MOST_GRAPHS = 4  # Each keeps the memory of a whole step.
_RECENT_CALLS = 8  # A form of call that is rarer than this, as a short last batch is, runs eagerly.
_SETTING_UP = 2  # Calls in a row that may do what a graph cannot, as lazy layers and caches do.
# Each replay earns one, and any other call costs. A step that runs out would gain nothing.
_CREDIT, _EAGER_COST, _WATCHED_COST = 64, 1, 4


def capture(step: Callable[P, R]) -> "CapturedStep[P, R]":
    """Replays a training step as one CUDA graph. It is also a decorator.

    `step` takes a batch of one of Stoker's loaders, and does the forward pass, the backward pass
    and the optimiser's step. Batches are padded to sizes that are learnt, and each new graph is
    checked against the eager step. A step that cannot be shown safe runs eagerly, after one
    warning that says why. On a CPU it is only called.

    A replay runs none of the step's Python, so log, count and call the scheduler outside it. The
    tensors that it returns are new, and have no `grad_fn`.
    """
    if not callable(step):
        raise InputError(f"step is {step!r}, but must be a function of a batch")
    return CapturedStep(step)


@dataclass
class _Plan:
    """For one form of call, which has been rehearsed."""

    surroundings: Surroundings
    optimizers: list[Optimizer]
    largest: Layout
    recording: Recording | None = None


class CapturedStep(Generic[P, R]):
    """`captures` counts the graphs made, and `replays` the calls that one of them served.

    `why_eager` is empty unless the step has been given up on.
    """

    def __init__(self, step: Callable[P, R]) -> None:
        functools.update_wrapper(self, step, updated=())
        self.captures = self.replays = 0
        self.why_eager = ""
        self._step = step
        self._plans: dict[Hashable, _Plan] = {}  # The one used last is last.
        self._recent: deque[Hashable] = deque(maxlen=_RECENT_CALLS)
        self._weights: list[Tensor] = []
        self._optimizers: list[Optimizer] = []
        self._moved_counters: list[tuple[dict[str, Any], str]] = []
        self._credit, self._faults = _CREDIT, 0

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if self.why_eager or not torch.cuda.is_initialized():
            return self._step(*args, **kwargs)
        result = self._serve(Call(self._step, args, kwargs))
        if self.why_eager:
            name = getattr(self._step, "__name__", "the step")
            message = f"stoker.capture: {name} runs eagerly, because {self.why_eager}"
            warnings.warn(message, stacklevel=2)
        return result

    def _serve(self, call: Call) -> Any:
        if len(call.batches) != 1 or not call.batches[0].is_cuda:
            result = call.run()
            if any(isinstance(value, Tensor) and value.is_cuda for value in tree_leaves(result)):
                self._give_up("it must be given one batch that is on the GPU already")
            return result
        batch = call.batches[0]
        padding = padding_for(batch)
        try:
            layout = padding.sizes_of(batch)
            unset = [weight.grad is None for weight in self._weights]
            key = padding.form_of(batch, layout), call.form(), *unset
        except Refusal as refusal:
            self._give_up(str(refusal))
            return call.run()
        plan, recurs = self._plans.pop(key, None), key in self._recent
        self._recent.append(key)
        if plan is None:
            unsteady = "its arguments or the form of its batches keep changing"
            if recurs or not self._plans:
                return self._rehearse(call, key, layout, unsteady)
            result = _detached(call.run())
            self._spend(_EAGER_COST, unsteady)
            return result
        if changed := plan.surroundings.change():
            plan.recording = None
            unsteady = f"{changed} keeps changing; make it a tensor on the GPU, and change that"
            return self._rehearse(call, key, _larger(plan.largest, layout), unsteady)
        self._plans[key] = plan
        if plan.recording is None or not plan.recording.inputs.holds(layout):
            return self._record(call, plan, layout)
        self.replays += 1
        self._credit = min(self._credit + 1, _CREDIT)
        return plan.recording.step(batch, layout)

    def _rehearse(self, call: Call, key: Hashable, largest: Layout, unsteady: str) -> Any:
        with _aside(call) as device:
            seen = rehearse(call, device, self._optimizers)
        self._faults = self._faults + 1 if seen.fault else 0
        if self._faults > _SETTING_UP:
            self._give_up(seen.fault)
            return seen.result
        known = len(self._weights), len(self._optimizers)
        self._weights = [*{id(each): each for each in (*self._weights, *seen.weights)}.values()]
        self._optimizers = [*dict.fromkeys([*self._optimizers, *seen.optimizers])]
        if not seen.fault and known == (len(self._weights), len(self._optimizers)):
            self._moved_counters += move_counters(seen.optimizers)
            around = surroundings_of(call, self._optimizers)
            self._plans[key] = _Plan(around, seen.optimizers, _larger(largest, largest))
            if len(self._plans) > _MOST_GRAPHS:
                del self._plans[next(iter(self._plans))]
        self._spend(_WATCHED_COST, seen.fault or unsteady)
        return seen.result if seen.fault else _detached(seen.result)

    def _record(self, call: Call, plan: _Plan, layout: Layout) -> Any:
        plan.recording, plan.largest = None, _larger(plan.largest, layout)
        with _aside(call):
            try:
                recording = Recording(call, plan.largest, self._weights, plan.optimizers)
            except Refusal as refusal:
                self._give_up(str(refusal))
            else:
                result, fault = step_and_check(recording, call)
        if self.why_eager:
            return call.run()
        if not fault and (changed := plan.surroundings.change()):
            fault = side_effect(changed)
        if fault:
            self._give_up(fault)
        else:
            plan.recording = recording
            self.captures += 1
            self._spend(_WATCHED_COST, "its batches keep growing")
        return _detached(result)

    def _spend(self, cost: int, reason: str) -> None:
        self._credit -= cost
        if self._credit < 0:
            self._give_up(reason)

    def _give_up(self, reason: str) -> None:
        self.why_eager = reason
        for state, key in self._moved_counters:  # An eager optimiser would wait for each.
            state[key] = state[key].cpu()
        for held in (
            self._plans,
            self._recent,
            self._weights,
            self._optimizers,
            self._moved_counters,
        ):
            held.clear()


def _larger(first: Layout, second: Layout) -> Layout:
    """Sizes only, so that no batch is kept alive."""
    nodes, edges = map(max, first.nodes, second.nodes), map(max, first.edges, second.edges)
    return Layout(tuple(nodes), tuple(edges))


def _detached(result: Any) -> Any:
    """A loss that the caller holds would tie the weights' gradients to the stream that made it."""
    return tree_map_only(Tensor, Tensor.detach, result)


_side_stream = functools.cache(torch.cuda.Stream)


@contextmanager
def _aside(call: Call) -> Iterator[torch.device]:
    """The default stream cannot capture, and cuBLAS must have met the one that does."""
    device = device_of(call.batches[0])
    side, main = _side_stream(device), torch.cuda.current_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield device
    finally:
        main.wait_stream(side)
