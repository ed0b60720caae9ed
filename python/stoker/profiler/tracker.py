"""Follows one process's training steps, and sums them up."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from stoker.profiler import scopes
from stoker.profiler.cuda import CudaClock, MemoryWatch, uuid_of
from stoker.profiler.hooks import hook_training
from stoker.profiler.loaders import LoaderWatch
from stoker.profiler.patches import Patches
from stoker.profiler.summary import WARM_UP_STEPS, Evaluation, Profile, Timing
from stoker.profiler.timeline import Timeline, Totals

_DEEPEST_BATCH = 4
_MOST_FORWARDS_EXAMINED = 256  # in a step


@dataclass
class Phases:
    training: Totals = field(default_factory=Totals)
    evaluation: Totals = field(default_factory=Totals)


class Tracker:
    """A step ends with the optimiser's, or where there is none, at the next batch.

    A batch that no backward pass follows is evaluation, and so is a model's run without gradients
    between two steps on a whole graph. `between_steps` is called before each step and each such
    batch, outside every stage.
    """

    def __init__(self, between_steps: Callable[["Tracker"], None] | None = None) -> None:
        self.timeline = Timeline()
        self.loaders = LoaderWatch(self)
        self.trained = self.evaluated = self.updates = self.reductions = 0
        self.reduces = False
        self.warm_up_steps = WARM_UP_STEPS
        self.steady = Phases()
        self._between_steps = between_steps
        self._at_boundary = True
        self._had_batch = self._ran_forward = self._ran_backward = self._has_gradients = False
        self._learns: dict[int, bool] = {}  # by module, at its first call of a step without a batch
        self._phases = self._warm_up = Phases(self.timeline.totals)
        self._steady_since: float | None = None
        self._queued_before = self._ask_scheduler_at = 0.0
        self._starved: float | None = None
        self._ended = 0.0
        self._facts = Profile()
        self._forwards_to_examine = _MOST_FORWARDS_EXAMINED
        self._model_rank = (False, -1)
        self._input_sizes: set[tuple[object, ...]] = set()
        self._clock: CudaClock | None = None
        self._memory: MemoryWatch | None = None
        self._patches = Patches()

    @property
    def steps(self) -> int:
        """In a run that does not train, the batches."""
        return self.trained or self.evaluated

    def start(self) -> None:
        self.timeline.thread = get_ident()
        hook_training(self, self._patches)
        self.loaders.hook(self._patches)
        scopes.trackers.append(self)

    def stop(self) -> None:
        self.abandon()
        with suppress(RuntimeError):  # after a failed kernel no event can be read
            if self.trained and self._learns and not any(self._learns.values()):
                self._end_evaluation()  # the test, on a whole graph
            self.timeline.finish(keep_rest=self.steps == 0)

    def abandon(self) -> None:
        """Unhooks without touching the GPU, as a forked child must."""
        self.timeline.thread = None
        self._patches.undo()
        if self in scopes.trackers:
            scopes.trackers.remove(self)

    def enter(self, stage: str) -> str:
        outer = self.timeline.stage
        if outer == "other" and (self._ran_forward or self._ran_backward):
            self._end_what_precedes(stage)
        if self._at_boundary and outer in ("other", "optimizer") and stage in ("loader", "forward"):
            self._begin_step()
        if stage == "forward":
            self._ran_forward = True
            if self._clock:
                self._clock.follow_model()
        elif stage == "backward":
            self._ran_backward = self._has_gradients = True
        return self.timeline.switch(stage)

    def leave(self, outer: str) -> None:
        left = self.timeline.switch(outer)
        if left == "optimizer" and outer == "other" and (self._has_gradients or self._ran_forward):
            self.updates += 1
            self._end_step()

    def see_model(self, model: nn.Module, arguments: tuple[Any, ...]) -> None:
        if isinstance(model, DistributedDataParallel):
            self.reduces = model.require_backward_grad_sync
        if not self._had_batch and not self._ran_backward:
            self._see_whole_graph(model)
        if self._forwards_to_examine:
            self._forwards_to_examine -= 1
            self._examine(model, arguments)

    def see_batch(self, batch: Any) -> None:
        self._had_batch = True
        if not self.trained and self._facts.batch_device is None and not self.evaluated:
            self._facts.batch_device = _device_of(batch, _DEEPEST_BATCH)

    def summary(self) -> Profile:
        with suppress(RuntimeError):
            self.timeline.tally()
        steady, warm_up = (
            phases.evaluation if self.evaluated and not self.trained else phases.training
            for phases in (self.steady, self._warm_up)
        )
        totals, apart = steady if steady.host.steps else warm_up, self.steady.evaluation
        loader = self.loaders.slowest(totals)
        profile = replace(
            self._facts,
            timing=self._timing(totals),
            steps=self.steps,
            scopes=dict(self.timeline.scopes),
            gpu_scopes=dict(self.timeline.gpu_scopes),
            loader=loader,
            memory=self._memory.summary() if self._memory else None,
            torch_version=str(torch.__version__),
            torch_cuda=torch.version.cuda,
            visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
            reductions_per_update=self.reductions / max(self.updates, 1),
            threads=torch.get_num_threads(),
            cores=sorted(os.sched_getaffinity(0)),
        )
        if self.trained and apart.host.steps:
            timing = self._timing(apart)
            profile.evaluation = Evaluation(self.evaluated, timing, self.loaders.slowest(apart))
        if loader:
            profile.whole_graph_edges = None
        if self._steady_since and steady.host.steps:
            shift = time.time() - time.perf_counter()
            profile.period = [self._steady_since + shift, self._ended + shift]
            profile.starved = self._starved
        return profile

    def progress(self) -> int:
        """Updates where there is an optimiser, since only they keep in step across ranks."""
        return self.updates if self.updates or _has_optimizer() else self.steps

    def _timing(self, totals: Totals) -> Timing:
        timing = totals.best()
        return replace(timing, rank=self._facts.timing.rank, stages=dict(timing.stages))

    def _examine(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        """The model is the largest module on a GPU or, if none is, the largest of all."""
        weights = list(module.parameters())
        if not weights:
            return
        size = sum(0 if nn.parameter.is_lazy(weight) else weight.numel() for weight in weights)
        device = next((weight.device for weight in weights if not weight.is_cpu), weights[0].device)
        rank = (device.type != "cpu", size)
        if rank < self._model_rank:
            return
        if rank > self._model_rank:
            self._input_sizes.clear()
        self._model_rank = rank
        facts = self._facts
        facts.model_device = str(device)
        facts.data_parallel |= isinstance(module, nn.DataParallel) and len(module.device_ids) > 1
        edges = _edge_count(arguments)
        self._input_sizes.add((edges, *(x.numel() for x in arguments if isinstance(x, Tensor))))
        facts.whole_graph_edges = edges if len(self._input_sizes) == 1 else None  # batches vary
        if device.type == "cuda" and self._clock is None:
            facts.gpu_uuid = uuid_of(device)
            self._memory = MemoryWatch(device)
            self.timeline.gpu_clock = self._clock = CudaClock(device)
            self.timeline.on_leave = self._memory.after

    def _see_whole_graph(self, model: nn.Module) -> None:
        """No loader says where validation ends, but the model that it ran begins to learn again.

        A teacher or a frozen encoder never does, and so stays part of the step.
        """
        learns = model.training and torch.is_grad_enabled()
        if (
            learns
            and not all(self._learns.values())
            and not all(self._learns.get(id(part), True) for part in model.modules())
        ):
            self.timeline.switch(self.timeline.stage)
            self._end_evaluation()
        self._learns.setdefault(id(model), learns)

    def _end_what_precedes(self, stage: str) -> None:
        """Where no optimiser does so."""
        if stage != "loader" and not (stage == "forward" and self._ran_backward):
            return
        self.timeline.switch("other")
        if not self._ran_backward:
            self._end_evaluation()
        elif not self.updates and not _has_optimizer():  # updates are written by hand
            self._end_step()
        elif stage == "loader":  # gradients accumulate, and validation may come in between
            self.timeline.end_step(steps=0)
            self._forget_the_batch()

    def _begin_step(self) -> None:
        self._at_boundary = False
        if self._between_steps:
            self._between_steps(self)
        if self._steady_since is not None:
            return
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if distributed else int(os.environ.get("RANK", 0))
        self._facts.timing.rank = rank
        if self.steps == 0:
            self.timeline.skip()
        elif self.steps >= self.warm_up_steps:
            self._count_in(self.steady, since=self.timeline.since)
            self._queued_before = _seconds_without_a_core() or 0

    def _count_in(self, phases: Phases, since: float | None) -> None:
        self._phases, self.timeline.totals, self._steady_since = phases, phases.training, since

    def _end_step(self) -> None:
        if not self.trained:  # Whatever validation came first has not warmed training up.
            self.steady = Phases()
            self._count_in(self._warm_up, since=None)
        self.timeline.end_step()
        self.trained += 1
        self._has_gradients = False
        self._after(self.trained)

    def _end_evaluation(self) -> None:
        self.timeline.end_step(self._phases.evaluation)
        self.evaluated += 1
        self._after(self.evaluated)

    def _after(self, count: int) -> None:
        # Looking is slow, so do it ever more rarely; but a model can move to the GPU at any time.
        self._forwards_to_examine = 0 if count & (count - 1) else _MOST_FORWARDS_EXAMINED
        if count >= WARM_UP_STEPS:
            self.timeline.on_leave = None  # asking the allocator costs too much for every step
        self._ended = self.timeline.since
        if self._steady_since and self._ended > max(self._ask_scheduler_at, self._steady_since):
            # Asking is slow too. The answer misses the last tenth at most.
            elapsed = self._ended - self._steady_since
            self._ask_scheduler_at = self._ended + elapsed / 10
            if (queued := _seconds_without_a_core()) is not None:
                self._starved = (queued - self._queued_before) / elapsed
        self._at_boundary = True
        self._forget_the_batch()

    def _forget_the_batch(self) -> None:
        self._had_batch = self._ran_forward = self._ran_backward = False
        self._learns.clear()


def _has_optimizer(kind: type[Optimizer] = Optimizer) -> bool:
    """Whether one has ever been made: torch marks a class's `step` with its first instance."""
    return hasattr(kind.step, "hooked") or any(map(_has_optimizer, kind.__subclasses__()))


def _seconds_without_a_core() -> float | None:
    """How long this thread has been ready to run and not running, by the scheduler's count."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return None


def _device_of(batch: Any, depth: int) -> str | None:
    if isinstance(batch, Tensor):
        return str(batch.device)
    if hasattr(batch, "stores"):  # PyG's Data and HeteroData
        batch = batch.stores
    items = batch.values() if isinstance(batch, Mapping) else batch
    if depth == 0 or not isinstance(batch, Mapping | list | tuple):
        return None
    return next(filter(None, (_device_of(item, depth - 1) for item in items)), None)


def _edge_count(arguments: tuple[Any, ...]) -> int | None:
    for argument in arguments:
        index = getattr(argument, "edge_index", None) if hasattr(argument, "stores") else argument
        if isinstance(index, Tensor) and index.dtype == torch.int64 and index.shape[:-1] == (2,):
            return index.shape[1]
    return None
