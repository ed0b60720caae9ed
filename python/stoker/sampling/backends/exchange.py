"""Fetches the rows of distributed tables for each sample, while the step before it runs."""

import time
from collections.abc import Iterator
from contextlib import nullcontext

from stoker.runtime.gpu import Gpu
from stoker.runtime.stages import Stage
from stoker.sampling.attributes import Slot
from stoker.sampling.sample import Sample
from stoker.table import Table
from stoker.table.exchange import Fetch, Sharded


def exchanged(
    samples: Iterator[Sample], tables: dict[Slot, Table], gpu: Gpu | None, overlap: bool
) -> Iterator[Sample]:
    """Collective at each step. The stage's time is what the consumer's thread spends on it."""

    def start(sample: Sample) -> tuple[Sample, dict[Slot, Fetch]]:
        began, fetches = time.perf_counter(), {}
        with gpu.aside() if gpu else nullcontext():
            for slot, table in tables.items():
                assert isinstance(table.home, Sharded)
                fetches[slot] = table.home.start(
                    sample.ids_for(slot), table.format, table.cache, table.dtype
                )
        nbytes = sum(fetch.nbytes for fetch in fetches.values())
        sample.cost.stages["exchange"] = Stage(nbytes, time.perf_counter() - began)
        return sample, fetches

    def finish(sample: Sample, fetches: dict[Slot, Fetch]) -> Sample:
        began = time.perf_counter()
        with gpu.aside() if gpu else nullcontext():
            for slot, fetch in fetches.items():
                rows = fetch.finish()
                home = rows.device if tables[slot].location == "device" else "cpu"
                sample.columns[slot] = rows.to(gpu.device if gpu else home)
            if gpu:
                sample.ready = gpu.mark()
        sample.cost.stages["exchange"].seconds += time.perf_counter() - began
        return sample

    if not overlap:
        yield from (finish(*start(sample)) for sample in samples)
        return
    under_way = None
    for sample in samples:
        finished = under_way and finish(*under_way)
        under_way = start(sample)
        if finished:
            yield finished
    if under_way:
        yield finish(*under_way)
