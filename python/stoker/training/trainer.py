"""The training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data

from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.training import stopping
from stoker.training.balance import Meter, new_shares
from stoker.training.checkpoint import DIFFERENT_MODELS, Checkpoint, load_weights, require_alike
from stoker.training.device import half_precision
from stoker.training.features import first_not_finite
from stoker.training.history import Baseline, Epoch, History, LinkEpoch
from stoker.training.settings import Settings
from stoker.training.task import NodeClassification, build_model


class Trainer:
    """Trains a model on a task. No step waits for the device: totals are read once per epoch.

    Inside a process group every rank makes one and calls the same methods, and all get the same
    weights and history.
    """

    _epoch_kind: type[Epoch | LinkEpoch] = Epoch

    def __init__(
        self,
        task: NodeClassification,
        settings: Settings,
        device: torch.device,
        progress: Progress = silent,
    ) -> None:
        self._settings, self._device, self._progress = settings, device, progress
        self._node_sets = task.graph.node_sets.values()
        self._splits = task.seeds(settings, device)
        self.train = self._splits["train"]
        torch.manual_seed(settings.seed)
        self.model = self._build(task)
        self._ranks = job_ranks()
        self._parallel: torch.nn.Module = self.model
        if self._ranks.size > 1:
            self._parallel = DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        self._meter = Meter(device)
        self._pending: list[int] = []  # The seeds of each step since the last update.
        self._optimizer = torch.optim.Adam(self.model.parameters(), settings.lr, fused=True)
        self._optimizers: list[torch.optim.Optimizer] = [self._optimizer]
        self._autocast = torch.autocast(device.type, half_precision(device), settings.amp)
        scaled = settings.amp and half_precision(device) == torch.float16
        self._scaler = torch.GradScaler(device.type, enabled=scaled)
        self.history = History(watches_progress=self._epoch_kind is LinkEpoch)
        if validation := self._splits.get("val"):
            self.history = History([], True, Baseline.of(validation.labels))
        self.best_weights: dict[str, Tensor] = {}

    @property
    def is_over(self) -> bool:
        return stopping.is_over(self.history, self._settings, self.train.steps)

    def epochs(self) -> Iterator[Epoch | LinkEpoch]:
        """Trains until it is time to stop. Between epochs, `checkpoint` is the whole state."""
        history = self.history
        while not self.is_over:
            history.epochs.append(self._epoch(len(history.epochs)))
            if history.best == len(history.epochs):
                self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
            yield history.epochs[-1]

    def test(self) -> dict[str, float | None]:
        """Loads the best epoch's weights, and returns their accuracy on any test nodes."""
        self.model.load_state_dict(self.best_weights)
        return {"test_accuracy": self._evaluate("test", "Testing")[1]}

    def step(self, batch: Data, update: bool = True) -> Tensor:
        """Returns the batch's summed loss and right answers, on the device.

        An update follows the gradient of the mean over all ranks' seeds since the last one.
        """
        self._pending.append(batch.get("global_batch_size", batch.batch_size))
        parallel = self._parallel
        quiet = not update and isinstance(parallel, DistributedDataParallel)
        with cast(DistributedDataParallel, parallel).no_sync() if quiet else nullcontext():
            with self._autocast, self._meter.forward(batch.batch_size):
                loss, right = self.train.score(parallel(batch), batch)
            # DDP averages over the ranks, whose shares of the seeds may differ.
            self._scaler.scale(loss * (self._ranks.size / self._pending[0])).backward()
        if update:
            self._update()
        return torch.stack([loss.detach(), right])

    def checkpoint(self) -> Checkpoint:
        random = {"cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self._device)
        return Checkpoint(
            self.model.state_dict(),
            self.best_weights,
            self._optimizer.state_dict()["state"],
            random,
            self._scaler.state_dict(),
            self.history,
        )

    def restore(self, saved: Checkpoint) -> None:
        load_weights(self.model, saved.weights)
        require_alike(saved.weights, saved.best_weights)
        weights = dict(enumerate(self.model.parameters()))
        epoch = saved.history.epochs[0]
        if saved.optimizer.keys() - weights.keys() or not isinstance(epoch, self._epoch_kind):
            raise InputError(DIFFERENT_MODELS)
        for index, state in saved.optimizer.items():  # Adam's fused kernel trusts their sizes.
            moments = dict.fromkeys(("exp_avg", "exp_avg_sq"), weights[index].data)
            require_alike(moments | {"step": torch.zeros(())}, state)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": saved.optimizer})
        if saved.scaler:
            self._scaler.load_state_dict(saved.scaler)
        torch.set_rng_state(saved.random["cpu"])
        if self._device.type == "cuda" and "cuda" in saved.random:
            torch.cuda.set_rng_state(saved.random["cuda"], self._device)
        self.best_weights, self.history = saved.best_weights, saved.history

    def _build(self, task: NodeClassification) -> torch.nn.Module:
        return build_model(self._settings, task.shape).to(self._device)

    def _update(self) -> None:
        if len(self._pending) > 1:  # The losses were divided by the first step's seeds alone.
            groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
            for weight in (weight for group in groups for weight in group["params"]):
                if weight.grad is not None:
                    weight.grad *= self._pending[0] / sum(self._pending)
        self._pending.clear()
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

    def _epoch(self, index: int) -> Epoch | LinkEpoch:
        if self._ranks.size > 1:  # Each rank needs its own dropout, whatever ranks it resumes from.
            entropy = np.random.SeedSequence([self._settings.seed, index, self._ranks.rank])
            torch.manual_seed(int(entropy.generate_state(1)[0]))
        self._meter = Meter(self._device)
        start = time.perf_counter()
        with self._meter.watching_the_loader():
            loss, accuracy = self._train_pass(index)
        seconds = time.perf_counter() - start
        # The last update can ruin the weights after the last loss was computed.
        weights = torch.stack([weight.detach().sum() for weight in self.model.parameters()])
        self._require_finite(loss + weights.sum().item(), "training")
        work = self._ranks.gather("ending an epoch", self._meter.work())
        threshold = self._settings.balance_threshold
        if threshold is not None and (shares := new_shares(work, threshold)):
            self.train.loader.set_shares(shares)
        validation = self._evaluate("val", "Validating")
        return self._epoch_kind(
            loss, accuracy, *validation, seconds, work[0].loader_wait_seconds, work
        )

    def _train_pass(self, index: int) -> tuple[float, float]:
        self.model.train()
        steps, group = self.train.steps, self._settings.accumulate
        count, totals = 0, torch.zeros(2, dtype=torch.float64, device=self._device)
        watched = totals[0]
        if self._ranks.size > 1:  # A NaN loss on any rank reaches the last layer on all.
            *_, watched = (weight.detach() for weight in self.model.parameters())
        # A GPU copies the sum here when it gets that far, so that looking never waits for it.
        seen = torch.zeros((), dtype=watched.dtype, pin_memory=totals.is_cuda)
        with self._progress(f"Epoch {index + 1}", steps) as advance:
            for number, batch in enumerate(self.train.batches(index)):
                totals += self.step(batch, (number + 1) % group == 0 or number + 1 == steps)
                count += batch.batch_size
                self._require_finite(
                    seen.copy_(watched.sum(), non_blocking=True).item(), "training"
                )
                advance(1)
        return self._means(totals, count)

    @torch.no_grad()
    def _evaluate(self, split: str, phase: str) -> tuple[float | None, float | None]:
        if (seeds := self._splits.get(split)) is None:
            return None, None
        self.model.eval()
        count, totals = 0, torch.zeros(2, dtype=torch.float64, device=self._device)
        with self._progress(phase, seeds.steps) as advance, self._autocast:
            for batch in seeds.batches(epoch=0):  # Always the same, so that epochs can be compared.
                totals += torch.stack(seeds.score(self.model(batch), batch))
                count += batch.batch_size
                advance(1)
        loss, accuracy = self._means(totals, count)
        self._require_finite(loss, phase.lower())
        return loss, accuracy

    def _means(self, totals: Tensor, count: int) -> tuple[float, float]:
        """The loss and accuracy of a pass, from each rank's totals over its own seeds."""
        everyones = self._ranks.gather("adding up a pass", (*totals.tolist(), count))
        loss, right, seeds = map(sum, zip(*everyones, strict=True))
        return loss / seeds, right / seeds

    def _require_finite(self, loss: float, phase: str) -> None:
        if not math.isfinite(loss):
            fault = next(filter(None, map(first_not_finite, self._node_sets)), None)
            raise InputError(
                f"the loss became NaN or infinite while {phase}, after {len(self.history.epochs)} "
                f"whole epochs; {fault or f'lower --lr from {self._settings.lr:g}'}"
            )
