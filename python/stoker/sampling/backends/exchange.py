"""Fetches the rows of distributed tables for each sample, while the step before it runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from stoker.runtime.gpu import Gpu
from stoker.runtime.stages import Stage
from stoker.sampling.attributes import Slot
from stoker.sampling.sample import Sample
from stoker.table import Table


def exchanged(
    samples: Iterator[Sample], tables: dict[Slot, Table], gpu: Gpu | None, overlap: bool
) -> Iterator[Sample]:
    """Collective at each step. With `overlap`, a sample's rows are sent a step before its own."""
    exchanges: Iterator[_Exchange] = (_Exchange(sample, tables, gpu) for sample in samples)
    if gpu:  # Then what a send must know of a request has had a step to reach the host.
        exchanges = _one_ahead(exchanges)
    under_way = None
    for exchange in exchanges:
        finished = under_way and under_way.finish()
        exchange.send()
        if finished:
            yield finished
        if overlap:
            under_way = exchange
        else:
            yield exchange.finish()
    if under_way:
        yield under_way.finish()


class _Exchange:
    """One sample's rows. All its work on a GPU goes to the side stream."""

    def __init__(self, sample: Sample, tables: dict[Slot, Table], gpu: Gpu | None) -> None:
        self._sample = sample
        self._tables = tables
        self._gpu = gpu
        self._stage = sample.cost.stages["exchange"] = Stage(0, 0.0)
        with self._working():
            self._requests = {s: table.request(sample.ids_for(s)) for s, table in tables.items()}

    def send(self) -> None:
        with self._working():
            self._fetches = {slot: send() for slot, send in self._requests.items()}
        self._stage.nbytes = sum(fetch.nbytes for fetch in self._fetches.values())

    def finish(self) -> Sample:
        sample, gpu = self._sample, self._gpu
        with self._working():
            for slot, fetch in self._fetches.items():
                rows = fetch.finish()
                home = rows.device if self._tables[slot].location == "device" else "cpu"
                sample.columns[slot] = rows.to(gpu.device if gpu else home)
            if gpu:
                sample.ready = gpu.mark()
        del self._requests, self._fetches  # The next send reuses their memory.
        return sample

    @contextmanager
    def _working(self) -> Iterator[None]:
        """The stage's time is what the consumer's thread spends on it."""
        began = time.perf_counter()
        with self._gpu.aside() if self._gpu else nullcontext():
            yield
        self._stage.seconds += time.perf_counter() - began


def _one_ahead(exchanges: Iterator[_Exchange]) -> Iterator[_Exchange]:
    exchange = next(exchanges, None)
    while exchange:
        following = next(exchanges, None)
        yield exchange
        exchange = following
