"""Runs inside each process of a trial: times its training steps, and then holds it still."""

import os
import random
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_pre_hook

from stoker.doctor.trying.changes import CHANGES, FUSIBLE, is_the_scripts_thread
from stoker.doctor.trying.record import Order, Record
from stoker.profiler.agent import Agent
from stoker.profiler.patches import Function, Patches
from stoker.profiler.summary import WARM_UP_STEPS, Profile
from stoker.profiler.tracker import Tracker

_ENOUGH = ((18, 4.0), (6, 30.0))  # steps and seconds; the second pair is for slow steps
_LAP_SECONDS = 0.05
_FIRST_TF32_CAPABILITY = (8, 0)


def begin(folder: Path, order: Order) -> None:
    """Runs start from the same seeds, so that their first losses can be compared."""
    seed = int(os.environ.get("RANK", 0))
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
    for name, setting in order.changes.items():
        CHANGES[name](Patches(), setting)
    Stopwatch(folder, order)


class Stopwatch(Agent):
    def __init__(self, folder: Path, order: Order) -> None:
        self._order, self._record = order, Record(laps=[[0, 0, 0]])
        self._began = self._lapped = 0.0
        self._cpu_before = os.times()
        super().__init__(folder)
        patches = Patches()
        patches.wrap(torch, "set_num_threads", self._noting_threads)
        patches.wrap(torch.autograd, "backward", self._noting_losses)
        self._optimizer_hook = register_optimizer_step_pre_hook(self._note_optimizer)

    def _anew(self) -> None:
        Stopwatch(self._folder, self._order)

    def _between_steps(self, tracker: Tracker) -> None:
        if tracker.trained == 1 and self._record.first_step is None:
            self._record.first_step = time.time()
            self._optimizer_hook.remove()
        now = time.monotonic()
        if tracker.trained >= WARM_UP_STEPS and not self._began:
            self._began, self._cpu_before = now, os.times()
        is_last = tracker.trained >= (self._order.steps or sys.maxsize)
        if is_last or now - self._lapped > _LAP_SECONDS or tracker.trained < _ENOUGH[0][0]:
            self._lapped = now
            self._lap()
            self._end_if_the_doctor_has()
            has_enough = is_last if self._order.steps else self._has_enough(now - self._began)
            if has_enough and self._has_used_up_the_start():
                self._hold()
        super()._between_steps(tracker)

    def _lap(self) -> None:
        timeline, totals = self._tracker.timeline, self._tracker.steady.training
        timeline.tally()
        timing = totals.gpu if timeline.gpu_clock else totals.host  # the GPU's is some steps behind
        if timing.steps > self._record.laps[-1][0]:
            samples = sum(loader.samples for loader in totals.loaders.values())
            lap = [timing.steps, samples * timing.steps / totals.host.steps, timing.seconds]
            self._record.laps.append(lap)

    def _has_enough(self, elapsed: float) -> bool:
        taken = self._record.laps[-1][0]
        return any(taken >= steps and elapsed >= least for steps, least in _ENOUGH)

    def _has_used_up_the_start(self) -> bool:
        """The third of the steps that is left out must hold all that workers can make ahead."""
        loaders = self._tracker.steady.training.loaders.values()
        ahead = max((one.workers * (one.prefetch_factor or 0) for one in loaders), default=0)
        return self._record.laps[-1][0] >= 3 * ahead

    def _hold(self) -> None:
        """The doctor kills it here. An exception would run its `finally`, and save its model."""
        self._finish()
        (self._folder / "enough").touch()
        while True:
            self._end_if_the_doctor_has()
            time.sleep(_LAP_SECONDS)

    def _end_if_the_doctor_has(self) -> None:
        if not Path(f"/proc/{self._order.doctor}/exe").exists():  # a zombie has none
            os._exit(1)

    def _keep(self, profile: Profile) -> None:
        self._lap()
        self._record.profile, habits = profile, self._record.habits
        habits.uses_pyg = "torch_geometric" in sys.modules
        habits.accelerated = "stoker.accelerating" in sys.modules
        habits.has_stoker = not getattr(sys.modules["stoker"], "_lent", False)
        habits.lacks_tf32 = _lacks_tf32(torch.device(profile.model_device or "cpu"))
        now, before = os.times(), self._cpu_before
        if busy := now.user - before.user + now.system - before.system:
            habits.system_share = (now.system - before.system) / busy
        self._write("record", asdict(self._record))

    def _note_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if type(optimizer) in FUSIBLE and optimizer.defaults.get("fused") is None:
            self._record.habits.unfused = type(optimizer).__name__

    def _noting_threads(self, call: Function) -> Function:
        def wrapper(count: int) -> Any:
            self._record.habits.sets_threads |= is_the_scripts_thread()
            return call(count)

        return wrapper

    def _noting_losses(self, backward: Function) -> Function:
        """Those of the warm-up, where waiting for a GPU costs nothing."""
        losses = self._record.losses

        def wrapper(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if (
                not is_dynamo_compiling()
                and len(losses) < WARM_UP_STEPS
                and isinstance(tensors, Tensor)
                and self._tracker.timeline.can_read_events()
            ):
                losses.append(float(tensors.detach().sum()))
            return backward(tensors, *args, **kwargs)

        return wrapper


def _lacks_tf32(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= _FIRST_TF32_CAPABILITY
        and torch.get_float32_matmul_precision() == "highest"
    )
