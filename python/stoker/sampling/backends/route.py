"""Joins the back ends that a placement calls for into one way from requests to samples."""

import threading
from collections.abc import Iterator

import torch

from stoker.graph.topology import Csc
from stoker.placement.plan import Plan
from stoker.runtime.gpu import Gpu
from stoker.sampling.attributes import Slot
from stoker.sampling.backends.bidirectional import with_reverses
from stoker.sampling.backends.cpu import CpuSampler, CpuSamples, Workers, pool_for
from stoker.sampling.backends.cuda import CudaSamples
from stoker.sampling.backends.delivery import copied, handed_over
from stoker.sampling.backends.exchange import exchanged
from stoker.sampling.options import Resources
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Request, Sample
from stoker.table import Table


class Backends:
    """What outlasts a placement: the processors, and what has been learnt of batches' sizes."""

    def __init__(self, rules: Rules, resources: Resources, gpu: Gpu | None) -> None:
        self.rules = rules
        self.gpu = gpu
        named = None if resources.device is None else torch.device("cpu")
        self.device = gpu.device if gpu else named
        """Where batches arrive; None if each attribute stays where its source is."""
        self.workers = Workers(resources.cores, resources.prefetch, pool=pool_for(gpu))
        self.capacities: list[int] = []

    def route(self, plan: Plan, topology: list[Csc], tables: dict[Slot, Table]) -> "Route":
        return Route(self, plan, topology, tables)

    def begin_pass(self) -> None:
        """Comes before anything else that a pass does with other ranks."""


class Route:
    """Gathers from those of the tables that a back end can read, and leaves the others out."""

    def __init__(
        self, backends: Backends, plan: Plan, topology: list[Csc], tables: dict[Slot, Table]
    ) -> None:
        self._backends = backends
        self._topology = topology
        self._sampling_gpu = gpu = backends.gpu if plan.backend == "cuda" else None
        self._sharded = {slot: t for slot, t in tables.items() if t.home.collective}
        self._tables = {
            slot: table
            for slot, table in tables.items()
            if slot not in self._sharded
            and (table.home.gpu is gpu if gpu else table.location != "device")
        }
        if not gpu:
            backends.workers.queue_bytes = plan.queue_bytes
        self._on_cpu = CpuSampler(backends.rules, topology, backends.gpu)
        self._on_gpu: CudaSamples | None = None
        self._gpu_turn = threading.Lock()

    def stream(self, requests: Iterator[Request]) -> Iterator[Sample]:
        """Works ahead of the consumer, until it is dropped."""
        return self._delivered(self._samples(requests))

    def sample(self, request: Request) -> Sample:
        """On the caller's thread. Callers run side by side on the CPU, and take turns on a GPU."""
        return next(self._delivered(iter([self._sample(request)])))

    def _samples(self, requests: Iterator[Request]) -> Iterator[Sample]:
        if gpu := self._sampling_gpu:
            return self._cuda_samples(requests, gpu)
        rules, workers = self._backends.rules, self._backends.workers
        return CpuSamples(rules, self._topology, self._tables, requests, workers)

    def _sample(self, request: Request) -> Sample:
        if gpu := self._sampling_gpu:
            with self._gpu_turn:
                self._on_gpu = self._on_gpu or self._cuda_samples(iter(()), gpu)
                self._on_gpu.begin(iter([request]))
                return next(self._on_gpu)
        return self._on_cpu(request, self._tables)

    def _cuda_samples(self, requests: Iterator[Request], gpu: Gpu) -> CudaSamples:
        rules, capacities = self._backends.rules, self._backends.capacities
        return CudaSamples(rules, self._topology, self._tables, requests, gpu, capacities)

    def _delivered(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        gpu = self._backends.gpu
        if gpu and not self._sampling_gpu:
            samples = copied(samples, gpu)
        if self._backends.rules.reverses:
            samples = with_reverses(samples, self._backends.rules, gpu)
        if self._sharded:
            if gpu:
                gpu.lend(tensor for table in self._sharded.values() for tensor in table.tensors())
            overlap = self._backends.workers.prefetch > 1
            samples = exchanged(samples, self._sharded, gpu, overlap=overlap)
        return handed_over(samples, gpu) if gpu else samples
