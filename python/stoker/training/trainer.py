"""The training loop."""

import math
import time
from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.errors import InputError
from stoker.formats.progress import Progress, silent
from stoker.training.checkpoint import Checkpoint
from stoker.training.device import half_precision
from stoker.training.history import Epoch, History, LinkEpoch
from stoker.training.settings import Settings
from stoker.training.task import NodeClassification, build_model, load_weights


class Trainer:
    """Trains a model on a task. No step waits for the device: totals are read once per epoch."""

    _epoch_kind: type[Epoch | LinkEpoch] = Epoch

    def __init__(
        self,
        task: NodeClassification,
        settings: Settings,
        device: torch.device,
        progress: Progress = silent,
    ) -> None:
        self._settings, self._device, self._progress = settings, device, progress
        self._splits = task.seeds(settings, device)
        self.train = self._splits["train"]
        self.max_epochs, self.patience = settings.limits(self.train.steps)
        torch.manual_seed(settings.seed)
        self.model = self._build(task)
        self._optimizer = torch.optim.Adam(self.model.parameters(), settings.lr, fused=True)
        self._optimizers: list[torch.optim.Optimizer] = [self._optimizer]
        self._autocast = torch.autocast(device.type, half_precision(device), settings.amp)
        scaled = settings.amp and half_precision(device) == torch.float16
        self._scaler = torch.GradScaler(device.type, enabled=scaled)
        self.history = History()
        self.best_weights: dict[str, Tensor] = {}

    def epochs(self) -> Iterator[Epoch | LinkEpoch]:
        """Trains until it is time to stop. Between epochs, `checkpoint` is the whole state."""
        history = self.history
        while len(history.epochs) < self.max_epochs and not history.has_stalled(self.patience):
            history.epochs.append(self._epoch(len(history.epochs)))
            if history.best == len(history.epochs):
                self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
            yield history.epochs[-1]

    def test(self) -> dict[str, float | None]:
        """Loads the best epoch's weights, and returns their accuracy on any test nodes."""
        self.model.load_state_dict(self.best_weights)
        return {"test_accuracy": self._evaluate("test", "Testing")[1]}

    def step(self, batch: Data) -> Tensor:
        """One update. Returns the batch's summed loss and right answers, on the device."""
        with self._autocast:
            loss, right = self.train.score(self.model(batch), batch)
        self._scaler.scale(loss / batch.batch_size).backward()
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()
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
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": saved.optimizer})
        if saved.scaler:
            self._scaler.load_state_dict(saved.scaler)
        torch.set_rng_state(saved.random["cpu"])
        if self._device.type == "cuda" and "cuda" in saved.random:
            torch.cuda.set_rng_state(saved.random["cuda"], self._device)
        self.best_weights, self.history = saved.best_weights, saved.history

    def _build(self, task: NodeClassification) -> torch.nn.Module:
        return build_model(self._settings, task.shape).to(self._device)

    def _epoch(self, index: int) -> Epoch | LinkEpoch:
        self.model.train()
        totals = torch.zeros(2, dtype=torch.float64, device=self._device)
        # A GPU copies the totals here when it reaches them, so that looking never waits for it.
        seen = torch.zeros(2, dtype=torch.float64, pin_memory=totals.is_cuda)
        count, waited, start = 0, 0.0, time.perf_counter()
        with self._progress(f"Epoch {index + 1}", self.train.steps) as advance:
            asked = time.perf_counter()
            for batch in self.train.batches(index):
                waited += time.perf_counter() - asked
                totals += self.step(batch)
                count += batch.batch_size
                self._require_finite(seen.copy_(totals, non_blocking=True)[0].item(), "training")
                advance(1)
                asked = time.perf_counter()
        loss, accuracy = (totals / count).tolist()
        seconds = time.perf_counter() - start
        # The last update can ruin the weights after the last loss was computed.
        weights = torch.stack([weight.detach().sum() for weight in self.model.parameters()])
        self._require_finite(loss + weights.sum().item(), "training")
        validation = self._evaluate("val", "Validating")
        return self._epoch_kind(loss, accuracy, *validation, seconds, waited)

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
        loss, accuracy = (totals / count).tolist()
        self._require_finite(loss, phase.lower())
        return loss, accuracy

    def _require_finite(self, loss: float, phase: str) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"the loss became NaN or infinite while {phase}, after {len(self.history.epochs)} "
                f"whole epochs; lower --lr from {self._settings.lr:g}, or look for NaN, infinite "
                "or huge values in the features"
            )
