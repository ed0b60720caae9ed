"""What the tuner measures: real training, with the settings on trial."""

import gc
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, count, islice

import torch

from stoker.runtime.errors import InputError
from stoker.runtime.ranks import job_ranks
from stoker.speed.search import Trial
from stoker.training.job.device import explaining_memory
from stoker.training.loop.trainer import Trainer
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodePrediction

# A window of steps lasts at least this long, so that a queue of ready batches cannot flatter it.
_WINDOW_SECONDS = 0.3
_WINDOW_STEPS = 2
_WINDOWS = 3
# Accuracy is checked after this many seeds, on as many validation nodes, however long an epoch is.
_SEEDS_BETWEEN_CHECKS = 16_384
_CHECKS_WITHOUT_GAIN = 20


class Trials:
    def __init__(self, task: NodePrediction, device: torch.device) -> None:
        self._task = task
        self._device = device

    def step_time(self, settings: Settings, limit: float = math.inf) -> Trial:
        """Seconds per training step, as the median of a few windows after one to warm up."""

        def measure() -> Trial:
            trainer = Trainer(self._task, settings, self._device)
            batches = chain.from_iterable(map(trainer.train.batches, count()))

            def window(steps: int) -> float:
                began = time.perf_counter()
                losses = [trainer.step(batch) for batch in islice(batches, steps)]
                losses[-1]["loss"].item()  # Waits for the device.
                return _slowest(time.perf_counter() - began) / steps

            window(_WINDOW_STEPS)
            steps = max(_WINDOW_STEPS, round(_WINDOW_SECONDS / window(1)))
            return Trial(settings, statistics.median(window(steps) for _ in range(_WINDOWS)))

        return _attempt(settings, measure)

    def time_to(self, target: float, settings: Settings, limit: float) -> Trial:
        """Seconds until validation accuracy is `target`; infinite past `limit`.

        They count training and what it must prepare, such as a last hop, but not validation.
        """

        def measure() -> Trial:
            steps = max(1, _SEEDS_BETWEEN_CHECKS // (settings.batch_size * job_ranks().size))
            endless = replace(settings, steps=steps, epochs=2**30, patience=_CHECKS_WITHOUT_GAIN)
            trial, most = Trial(settings, math.inf, 0.0), _slowest(limit)
            began = time.perf_counter()
            trainer = Trainer(self._task, endless, self._device)
            elapsed = _slowest(time.perf_counter() - began)
            for epoch in trainer.epochs():
                accuracy = epoch.metrics["val_accuracy"] or 0
                elapsed += _slowest(epoch.seconds)
                trial.curve.append((elapsed, accuracy))
                trial.accuracy = max(trial.accuracy or 0, accuracy)
                if accuracy >= target:
                    trial.seconds = elapsed
                if accuracy >= target or elapsed > most:
                    break
            return trial

        return _attempt(settings, measure)


def _attempt(settings: Settings, measure: Callable[[], Trial]) -> Trial:
    gc.collect()  # The last trial's tables must not count against this one's memory.
    try:
        with explaining_memory("these settings need too much"):
            return measure()
    except InputError as error:
        if error.__cause__ and job_ranks().size > 1:  # Only this rank may have run out.
            raise
        return Trial(settings, math.inf, problem=str(error))


def _slowest(seconds: float) -> float:
    return max(job_ranks().gather("tuning", seconds))
