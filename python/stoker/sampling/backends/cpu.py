"""Samples on the CPU: on the engine's threads, a bounded number ahead, or on the caller's own."""

import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._native.engine import core
from stoker._native.engine import loader as native
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.pickling import readers
from stoker.runtime.stages import Stage
from stoker.runtime.tensors import from_bytes
from stoker.sampling.attributes import Slot
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Request, Sample, total_bytes
from stoker.table import Table

_LARGE_BATCH = 256 << 20  # What a batch is taken to need until one has been seen.
_SPARE_BATCHES = 2  # Under way by default, beyond one for each thread.
_WINDOW_GROWTH = 4
_BATCHES_KEPT = 2  # The buffers of so many wait for the next call on the caller's thread.

# Loaders share a pool while any of them lives, so that validation reuses training's buffers.
_pools: weakref.WeakValueDictionary[int, core.BufferPool] = weakref.WeakValueDictionary()
# The passes that have a window and batches to come. Any one alone would fill the budget.
_windowed: "weakref.WeakValueDictionary[int, CpuSamples]" = weakref.WeakValueDictionary()


def pool_for(gpu: Gpu | None) -> core.BufferPool:
    """Pinned for copies to `gpu`, if there is one."""
    index = gpu.index if gpu else core.HOST_DEVICE
    return _pools.get(index) or _pools.setdefault(index, core.BufferPool(index))


@dataclass
class Workers:
    """What a loader's passes on the CPU have in common."""

    threads: int = 1
    asked: int | None = None
    """The user's `prefetch`."""
    queue_bytes: int = 2**63
    pool: core.BufferPool = field(default_factory=core.BufferPool)
    largest_batch: int = 0

    @property
    def prefetch(self) -> int:
        """The most batches under way at once, but for those that the disk tier foresees."""
        return self.asked or self.threads + _SPARE_BATCHES

    def depth(self, on_disk: bool, passes: int = 1) -> int:
        """How many batches are completed ahead. Most of the memory is for a window, if any."""
        most, room = self.prefetch, self.queue_bytes // passes
        if on_disk:
            most, room = min(most, self.threads + _SPARE_BATCHES), room // 4
        fitting = room // (self.largest_batch or _LARGE_BATCH)
        if not self.largest_batch:
            fitting = min(fitting, 2)
        return max(1, min(most, fitting))

    def window(self, waiting_bytes: int, disk_bytes: int, foreseeable: bool, passes: int) -> int:
        """How many batches may share their reads, in one of so many passes that run at once.

        Together they take less than is on disk.
        """
        if not waiting_bytes:
            return 1
        depth = self.depth(on_disk=True, passes=passes)
        # Rows that have been read wait in full while their batch is completed.
        room = self.queue_bytes // passes - depth * (self.largest_batch + waiting_bytes)
        most = native.WIDEST_WINDOW
        if self.asked or not foreseeable:
            most = min(most, self.prefetch - depth + 1)
        return max(1, min(most, min(room, disk_bytes) // waiting_bytes))


class CpuSamples(Iterator[Sample]):
    """Work starts at once, and stops when this is dropped."""

    def __init__(
        self,
        rules: Rules,
        topology: list[Csc],
        tables: dict[Slot, Table],
        requests: Iterator[Request],
        workers: Workers,
    ) -> None:
        # Declared first, so that it is dropped before the tables close their files.
        self._pipeline: native.Pipeline | None = None
        self._rules = rules
        self._topology = topology
        self._tables = tables
        self._requests = requests
        self._workers = workers
        self._drawn: deque[Request] = deque()
        """The requests of the batches to come."""
        self._on_disk = [table for table in tables.values() if table.location == "disk"]
        self._versions = self._disk_versions()
        self._foreseeable = False
        self._waiting_bytes = 0
        self._passes = 1
        """The most that have had windows at once. It never falls, so pauses are few."""
        self._resume()
        readers.add(self)

    def pause(self) -> None:
        """The batches under way are made again when the next one is asked for."""
        self._pipeline = None

    def _resume(self) -> native.Pipeline:
        self._borrowed = [table.tensors()[0] for table in self._tables.values() if table.borrowed]
        # As the plan holds them: giving an array other memory leaves the threads theirs.
        self._borrowed += [array.detach() for csc in self._topology for array in csc.arrays]
        self._addresses = self._borrowed_addresses()
        self._pipeline = pipeline = native.Pipeline(
            self._rules.bind(self._topology),
            columns_of(self._tables),
            self._workers.threads,
            self._workers.pool,
        )
        self._foreseen = self._proceeded = 0  # How many of those drawn the pipeline has.
        self._window = self._widest = 1
        self._top_up(pipeline)
        return pipeline

    def __next__(self) -> Sample:
        if not self._drawn:
            raise StopIteration
        if self._foreseen > self._workers.prefetch and self._disk_versions() != self._versions:
            self.pause()  # Rows that were read for the window may be older than a `scatter`.
        pipeline = self._pipeline or self._resume()
        ready = pipeline.ready()
        made = pipeline.take()
        if self._borrowed_addresses() != self._addresses:
            raise InputError(
                "a part of the graph moved during a pass; call share_memory_() before iter(loader)"
            )
        request = self._drawn.popleft()
        sample = sample_of(made, request, self._rules, self._tables)
        self._foreseen -= 1
        self._proceeded -= 1
        sample.cost.queue_depth = ready
        nbytes = sum(stage.nbytes for stage in sample.cost.stages.values())
        self._workers.largest_batch = max(self._workers.largest_batch, nbytes)
        if self._on_disk:
            self._foreseeable, self._waiting_bytes = request.foreseeable, pipeline.waiting_bytes()
            self._claim_window()
        self._top_up(pipeline)
        if self._on_disk and not self._drawn:  # Its owner may never ask for the end.
            _windowed.pop(id(self), None)
            self.pause()
        return sample

    def _borrowed_addresses(self) -> list[int]:
        return [tensor.data_ptr() for tensor in self._borrowed]

    def _top_up(self, pipeline: native.Pipeline) -> None:
        depth = self._workers.depth(bool(self._on_disk), self._passes)
        # One batch of the window is read early, so that the disk works while another is gathered.
        early = int(self._widest > 2)
        while self._proceeded < depth + early:
            # It starts narrow, so that the first batches do not wait for the later ones' rows.
            self._window = min(_WINDOW_GROWTH * self._window, self._widest - early)
            end = self._proceeded + self._window
            self._drawn += islice(self._requests, max(0, end - len(self._drawn)))
            for request in islice(self._drawn, self._foreseen, end):
                pipeline.foresee(request.seeds, request.excluded, request.key, request.times)
                self._foreseen += 1
            if self._proceeded == self._foreseen:
                return
            pipeline.proceed(self._window, depth)
            self._proceeded += 1

    def _claim_window(self) -> None:
        if id(self) not in _windowed and self._widest_window() > 1:
            _windowed[id(self)] = self
            # Unlike iterating, this cannot fail while another thread adds one.
            passes = [each for ref in _windowed.valuerefs() if (each := ref()) is not None]
            for each in passes:
                each._share_memory(len(passes))
        self._widest = self._widest_window()

    def _share_memory(self, passes: int) -> None:
        """A pipeline keeps the memory of its widest window, so one that is too wide starts over."""
        self._passes = max(self._passes, passes)
        if self._window > self._widest_window():
            self.pause()

    def _widest_window(self) -> int:
        if self._disk_versions() != self._versions:  # Rows that change are read late.
            return 1
        uncached = sum(t.nbytes - t.cache_rows * t.format.nbytes for t in self._on_disk)
        return self._workers.window(self._waiting_bytes, uncached, self._foreseeable, self._passes)

    def _disk_versions(self) -> list[int]:
        return [table.version for table in self._on_disk]


class CpuSampler:
    """Makes a sample on the thread that asks, without the GIL. Any number may ask at once."""

    def __init__(self, rules: Rules, topology: list[Csc], gpu: Gpu | None) -> None:
        self._rules = rules
        self._topology = topology
        self._arrays = [array for csc in topology for array in csc.arrays]
        # Not the passes' pool, which they size for their queues.
        self._pool = core.BufferPool(gpu.index if gpu else core.HOST_DEVICE)
        # Each has scratch memory for one call at a time, and the addresses that it reads edges at.
        self._idle: list[tuple[native.Sampler, list[int]]] = []

    def __call__(self, request: Request, tables: dict[Slot, Table]) -> Sample:
        try:
            sampler, bound = self._idle.pop()
        except IndexError:
            sampler, bound = None, None
        addresses = [array.data_ptr() for array in self._arrays]
        if sampler is None or bound != addresses:  # As after `share_memory_`.
            sampler = native.Sampler(self._plan(), self._pool)
        try:
            columns = columns_of(tables)
            made = sampler.sample(
                request.seeds, request.excluded, request.key, request.times, columns, self._pool
            )
        finally:
            self._idle.append((sampler, addresses))
        sample = sample_of(made, request, self._rules, tables)
        self._pool.keep(_BATCHES_KEPT * (len(sample.structure()) + len(tables)))
        return sample

    def _plan(self) -> native.SamplingPlan:
        return self._rules.bind(self._topology)


def columns_of(tables: dict[Slot, Table]) -> tuple[native.Column, ...]:
    return tuple(
        native.Column(table.view(), table.format.gathered()[0], slot.per_edge, slot.set)
        for slot, table in tables.items()
    )


def sample_of(made: Any, request: Request, rules: Rules, tables: dict[Slot, Table]) -> Sample:
    """Tensors over the engine's buffers."""
    sizes, nodes, edges, columns, seconds = made
    sample = Sample(
        request.inputs,
        rules.sizes_of(sizes),
        [_ids(ids, len(ids) // 8) for ids, _ in nodes],
        [_ids(groups, len(groups) // 8) for _, groups in nodes if rules.options.disjoint],
        [_ids(index, 2, len(ids) // 8) for index, ids, _ in edges],
        [_ids(ids, len(ids) // 8) for _, ids, _ in edges],
        _ids(edges[0][2], len(edges[0][2]) // 8) if rules.gives_offsets else None,
    )
    for (slot, table), rows in zip(tables.items(), columns, strict=True):
        shape = len(sample.ids_for(slot)), *table.shape[1:]
        gathered = from_bytes(rows, table.format.gathered()[1], shape)
        sample.columns[slot] = gathered.to(table.dtype)
    written = {
        "sample": total_bytes(sample.edge_index + sample.edge_ids),
        "deduplicate": total_bytes(sample.node_ids),
        "gather": total_bytes(sample.columns.values()),
    }
    sample.cost.stages = dict(zip(written, map(Stage, written.values(), seconds), strict=True))
    return sample


def _ids(data: NDArray[np.uint8], *shape: int) -> Tensor:
    return from_bytes(data, torch.int64, shape)
