"""The training loop."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.training.data.features import first_not_finite
from stoker.training.labels.base import Rows
from stoker.training.loop import handover, stopping
from stoker.training.loop.balance import Meter, new_shares
from stoker.training.loop.step import Step
from stoker.training.metrics import LOSS, Metric, Observed, Tally, Values
from stoker.training.run.checkpoint import Checkpoint
from stoker.training.run.history import Epoch, History
from stoker.training.settings import Settings
from stoker.training.tasks.base import Task
from stoker.training.weights import Weights, load_weights, require_alike, weights_of


class Trainer:
    """Trains a model on any task. No step waits for the device: metrics are read once per epoch.

    Inside a process group every rank makes one and calls the same methods, and all get the same
    weights and history.
    """

    def __init__(
        self, task: Task, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> None:
        self._task, self._settings, self._device, self._progress = task, settings, device, progress
        self._ranks = job_ranks()
        self.train, self._held_out = task.examples(settings, device, progress)
        torch.manual_seed(settings.seed)
        self.model = task.model(settings, device)
        self._step = Step(self.model, self.train, settings, device, capturable=task.capturable)
        self._meter = Meter(device)
        self._pending = 0  # All ranks' examples since the last update.
        self.history = History(task.scorecard, [], "val" in self._held_out, task.floor())
        self.best_weights: Weights = {}
        self.judged: dict[str, Rows] = {}
        """After `test`, the truth and the best epoch's answers, by split."""

    @property
    def is_over(self) -> bool:
        return stopping.is_over(self.history, self._settings, self.train.steps)

    def epochs(self) -> Iterator[Epoch]:
        """Trains until it is time to stop. Between epochs, `checkpoint` is the whole state."""
        history = self.history
        while not self.is_over:
            history.epochs.append(self._epoch(len(history.epochs)))
            if history.best == len(history.epochs):
                self.best_weights = {}  # So that there are never two copies.
                self.best_weights = self._copy_of_weights()
            yield history.epochs[-1]

    def test(self) -> dict[str, Any]:
        """Loads the best epoch's weights, and returns their results beside the task's baseline."""
        self.model.load_state_dict(self.best_weights)
        scorecard, best = self._task.scorecard, self.history.epochs[self.history.best - 1].metrics
        val = {metric.name: best[metric.key("val")] for metric in scorecard.reported}
        measured = scorecard.held_out + scorecard.final
        if scorecard.final:
            again, self.judged["val"] = self._evaluate("val", "Validating", measured)
            val = again | val
        test, self.judged["test"] = self._evaluate("test", "Testing", measured)
        baseline = self._task.baseline(self._settings, self._device, self._progress)
        found = {"test_metrics": test, "val_metrics": val, "baseline": baseline}
        return {
            **{metric.key("test"): test.get(metric.name) for metric in scorecard.reported},
            **{k: {m.name: v.get(m.name) for m in scorecard.results} for k, v in found.items()},
            **self._task.more_results(baseline),
        }

    def step(self, batch: Any, update: bool = True) -> Observed:
        """Returns what the batch contributes to the training metrics, on the device."""
        count = self.train.count(batch)
        self._pending += batch.global_batch_size if self._ranks.size > 1 else count
        with self._meter.computing(count):
            observed = self._step.take(batch)
        if update:
            self._step.finish(self._pending)
            self._pending = 0
        return observed

    def checkpoint(self) -> Checkpoint:
        """Not a copy: it holds until the next step. `handover.keep` writes that of many ranks."""
        random, optimizers = {"cpu": torch.get_rng_state()}, self._step.optimizers
        if self._device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self._device)
        return Checkpoint(
            weights_of(self.model),
            self.best_weights,
            optimizers.state(),
            random,
            optimizers.scaler.state_dict(),
            self.history,
        )

    def restore(self, given: Checkpoint | None) -> None:
        """Call it before the first step. Only rank 0 need have the checkpoint."""
        own = replace(self.checkpoint(), best_weights=self._copy_of_weights())
        saved = handover.hand_out(given, own)
        load_weights(self.model, saved.weights)
        require_alike(saved.weights, saved.best_weights)
        self._step.optimizers.restore(saved.optimizer, saved.scaler)
        torch.set_rng_state(saved.random["cpu"])
        if self._device.type == "cuda" and "cuda" in saved.random:
            torch.cuda.set_rng_state(saved.random["cuda"], self._device)
        self.best_weights, self.history = saved.best_weights, saved.history

    def _copy_of_weights(self) -> Weights:
        return {name: each.clone() for name, each in weights_of(self.model).items()}

    def _epoch(self, index: int) -> Epoch:
        if self._ranks.size > 1:  # Each rank needs its own dropout, whatever ranks it resumes from.
            entropy = np.random.SeedSequence([self._settings.seed, index, self._ranks.rank])
            torch.manual_seed(int(entropy.generate_state(1)[0]))
        self._meter = Meter(self._device)
        start = time.perf_counter()
        with self._meter.watching(self._step.optimizers.embeddings):
            found = {"train": self._train_pass(index)}
        seconds = time.perf_counter() - start
        # The last update can ruin the weights after the last loss was computed.
        weights = torch.stack([weight.detach().sum() for weight in self.model.parameters()])
        self._require_finite([found["train"][LOSS.name], weights.sum().item()], "training")
        work = self._ranks.gather("ending an epoch", self._meter.work())
        threshold = self._settings.balance_threshold
        if threshold is not None and (shares := new_shares(work, threshold)):
            self.train.loader.set_shares(shares)
        found["val"], _ = self._evaluate("val", "Validating", self._task.scorecard.held_out)
        metrics = {
            metric.key(split): found[split].get(metric.name)
            for split, measured in self._task.scorecard.by_split.items()
            for metric in measured
        }
        return Epoch(metrics, seconds, work[0].loader_wait_seconds, work)

    def _train_pass(self, index: int) -> Values:
        self.model.train()
        steps, group = self.train.steps, self._settings.accumulate
        tally = Tally(self._task.scorecard.training)
        # All ranks must stop together, and a NaN loss on any reaches the last layer on all.
        *_, shared = (weight.detach().flatten()[0] for weight in self.model.parameters())
        # A GPU copies a number here when it gets that far, so that looking never waits for it.
        seen = torch.zeros((), pin_memory=shared.is_cuda)
        # So ranks would see it at different steps. On GPUs they find out at the epoch's end.
        looks = self._ranks.size == 1 or not shared.is_cuda
        with self._progress(f"Epoch {index + 1}", steps) as advance:
            for number, batch in enumerate(self.train.batches(index), 1):
                observed = self.step(batch, update=number % group == 0 or number == steps)
                tally.add(observed, self.train.count(batch))
                if looks:
                    seen.copy_(shared if self._ranks.size > 1 else observed[LOSS.name], True)
                    self._require_finite([seen.item()], "training")
                advance(1)
        return tally.values()

    @torch.no_grad()
    def _evaluate(self, split: str, phase: str, metrics: Iterable[Metric]) -> tuple[Values, Rows]:
        if (examples := self._held_out.get(split)) is None:
            return {}, {}
        self.model.eval()
        tally = Tally(metrics)
        try:
            for observed, count in examples.judge(self.model, phase, self._progress):
                tally.add(observed, count)
        except FloatingPointError:
            raise self._divergence(phase.lower()) from None
        found = tally.values()
        self._require_finite(found.values(), phase.lower())
        return found, tally.rows

    def _require_finite(self, values: Iterable[float | None], phase: str) -> None:
        if not all(math.isfinite(value or 0) for value in values):
            raise self._divergence(phase)

    def _divergence(self, phase: str) -> InputError:
        faults = map(first_not_finite, self._task.graph.node_sets.values())
        remedy = next(filter(None, faults), f"lower --lr from {self._settings.lr:g}")
        return InputError(
            f"the loss became NaN or infinite while {phase}, after {len(self.history.epochs)} "
            f"whole epochs; {remedy}"
        )
