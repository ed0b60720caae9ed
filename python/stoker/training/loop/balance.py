"""What each rank did in an epoch, and the shares of the seeds that would even that out."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from stoker.nn.embedding import Embedding
from stoker.runtime.stages import BatchStages, Stage, observers
from stoker.training.run.history import RankWork

# Of the fastest rank's share. A rank with no seeds could not show that it has recovered.
_LEAST_SHARE = 0.05


class Meter:
    """Measures one rank's epoch. Its speed is that of its model's passes, less their waits."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._passes: list[Stage] = []
        self._seeds = self._exchanged = 0
        self._waited = self._exchanging = 0.0
        self._began: tuple[float, torch.cuda.Event | None] = 0.0, None

    @contextmanager
    def watching(self, embeddings: Iterable[Embedding]) -> Iterator[None]:
        """The loader, and those of the model's embeddings whose lookups wait for other ranks."""
        with ExitStack() as hooks:
            observers.append(self._observe)
            hooks.callback(observers.remove, self._observe)
            for each in (each for each in embeddings if each.table.home.collective):
                hooks.enter_context(each.register_forward_pre_hook(self._stop))
                hooks.enter_context(each.register_forward_hook(self._start))
            yield

    @contextmanager
    def computing(self, seeds: int) -> Iterator[None]:
        self._seeds += seeds
        self._start()
        yield
        self._stop()

    def work(self) -> RankWork:
        """It waits for the GPU."""
        seconds = sum(stage.duration() for stage in self._passes)
        return RankWork(self._seeds, seconds, self._waited, self._exchanging, self._exchanged)

    def _start(self, *_: object) -> None:
        self._began = time.perf_counter(), self._mark()

    def _stop(self, *_: object) -> None:
        (began, event), end = self._began, self._mark()
        events = (event, end) if event and end else None
        self._passes.append(Stage(0, time.perf_counter() - began, events))

    def _observe(self, batch: BatchStages) -> None:
        self._waited += batch.waited
        for exchange in filter(None, map(batch.stages.get, ("hops", "exchange"))):
            self._exchanging += exchange.seconds
            self._exchanged += exchange.nbytes

    def _mark(self) -> torch.cuda.Event | None:
        if not self._on_gpu:
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def new_shares(ranks: list[RankWork], threshold: float) -> list[float] | None:
    """Shares in proportion to speed, if the quickest rank idled for more than `threshold`."""
    seconds = [rank.forward_seconds for rank in ranks]
    if not all(rank.seeds for rank in ranks) or 1 - min(seconds) / max(seconds) <= threshold:
        return None
    speeds = [rank.seeds / rank.forward_seconds for rank in ranks]
    return [max(speed / max(speeds), _LEAST_SHARE) for speed in speeds]
