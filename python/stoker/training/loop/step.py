"""A training step's tensor work. It keeps no clock and no metric, so that a GPU can replay it."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module

from stoker.nn.capture import capture
from stoker.runtime.ranks import job_ranks
from stoker.training.job.device import autocast
from stoker.training.loop.optimizers import Optimizers
from stoker.training.metrics import LOSS, Observed
from stoker.training.settings import Settings
from stoker.training.tasks.base import Examples

_Work = Callable[[Any], tuple[Observed, Tensor | None]]


class Step:
    """`take` a batch or several, then `finish`: one update by the mean over all ranks' examples.

    `take` waits for another rank only to read a distributed embedding, and a model that has one is
    never replayed. So each rank may replay it, or not, on its own. Where an update is of one batch
    alone, it is part of `take`. Making a step is collective.
    """

    def __init__(
        self,
        model: Module,
        examples: Examples,
        settings: Settings,
        device: torch.device,
        *,
        capturable: bool,
    ) -> None:
        self._model, self._examples, self._ranks = model, examples, job_ranks().size
        self.optimizers = Optimizers(model, settings, device)
        self._autocast, self._unit = autocast(settings, device), settings.batch_size
        self._pooled: Tensor | None = None
        pools = self._ranks > 1 or settings.accumulate > 1
        work: _Work = self._gradient if pools else self._descend
        self._work: _Work = capture(work) if settings.capture and capturable else work
        if self._ranks > 1:  # Machines need not draw the same weights from one seed.
            for weight in self.optimizers.weights:
                dist.broadcast(weight.data, 0)

    def take(self, batch: Any) -> Observed:
        observed, gradient = self._work(batch)
        if gradient is not None:
            self._pooled = gradient if self._pooled is None else self._pooled + gradient
        return observed

    def finish(self, count: int) -> None:
        """`count` is the examples that all ranks have taken since the last time. Collective."""
        if self._pooled is None:
            return
        gradient, self._pooled = self._pooled * (self._unit / count), None
        grads = (embedding.anchor.grad for embedding in self.optimizers.embeddings)
        sparse = [each._values() for each in grads if each is not None]
        for each in sparse:  # Their optimiser averages over the ranks.
            each *= self._ranks * self._unit / count
        if sparse and self.optimizers.scaler.is_enabled():
            # A scaler skips the update of rows that overflow, and all ranks must skip it or none.
            gradient[0] += 0 * sum(each.sum().to(gradient.device) for each in sparse)
            self._add_up(gradient)()
            self.optimizers.update_embeddings(skip=not gradient[0].isfinite())
        else:
            wait = self._add_up(gradient)
            self.optimizers.update_embeddings()
            wait()
        weights = self.optimizers.weights
        parts = gradient.split([weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.grad = part.view_as(weight)
        self.optimizers.update_weights()

    def _add_up(self, gradient: Tensor) -> Callable[[], object]:
        """Starts to sum it over the ranks, in place. The result waits."""
        work = dist.all_reduce(gradient, async_op=True) if self._ranks > 1 else None
        return work.wait if work else lambda: None

    def _descend(self, batch: Any) -> tuple[Observed, None]:
        observed = self._backward(batch, self._examples.count(batch))
        self.optimizers.update()
        return observed, None

    def _gradient(self, batch: Any) -> tuple[Observed, Tensor]:
        """All dense gradients as one vector, of the loss over a constant to keep it small."""
        observed, weights = self._backward(batch, self._unit), self.optimizers.weights
        parts = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        self._model.zero_grad()
        return observed, torch.cat([part.flatten() for part in parts])

    def _backward(self, batch: Any, divisor: int) -> Observed:
        with self._autocast:
            observed = self._examples.observe(self._model(batch), batch)
        self.optimizers.scaler.scale(observed[LOSS.name] * (1 / divisor)).backward()
        return {name: value.detach() for name, value in observed.items()}
