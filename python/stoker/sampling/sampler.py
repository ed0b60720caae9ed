"""What every loader has behind it: placement, a sampler, and the way from requests to batches."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from stoker.graph.source import PygData, Source, template_of
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import gpu_of
from stoker.runtime.pickling import Portable
from stoker.runtime.ranks import ALONE, Ranks, job_ranks
from stoker.sampling.assembly import Assembler
from stoker.sampling.attributes import Slot, attributes_of
from stoker.sampling.backends.cpu import CpuSamples, Workers, pool_for
from stoker.sampling.backends.cuda import CudaSamples
from stoker.sampling.backends.delivery import copied, handed_over
from stoker.sampling.backends.exchange import exchanged
from stoker.sampling.degrees import Degrees
from stoker.sampling.options import Resources
from stoker.sampling.placed.graph import Placement
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Request, Sample
from stoker.table import Table

# A cache is chosen from this many visits for each row that it holds, or from all that is on offer.
_VISITS_PER_CACHED_ROW = 40
_MOST_TRIAL_BATCHES = 2**16 - 1  # So that a count fits 16 bits.


class Engine(Portable):
    """A copy has only the constructor's arguments. It takes its GPU and ranks when first used."""

    def __init__(
        self, source: Source, topology: list[Csc], rules: Rules, resources: Resources
    ) -> None:
        self.source = source
        self.rules = rules
        self.resources = resources
        self._topology = tuple(topology)
        self._ranks: Ranks | None = None
        self.join()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        kept = {name: state[name] for name in ("source", "rules", "resources", "_topology")}
        return kept | {"_ranks": None}

    @property
    def world_size(self) -> int:
        """Not collective, so that one rank alone may ask a loader for its length."""
        joined = self.resources.distributed and dist.is_available() and dist.is_initialized()
        return dist.get_world_size() if joined else 1

    def join(self) -> Ranks:
        """Takes up the process group as it is now, which a child makes after it has the loader."""
        resources = self.resources
        ranks = job_ranks(required=True) if resources.distributed else ALONE
        if ranks is self._ranks:
            return ranks
        self._gpu = gpu = gpu_of(resources.device)
        self.device = (
            gpu.device if gpu else None if resources.device is None else torch.device("cpu")
        )
        self.placement = Placement(list(self._topology), self.rules, gpu, ranks, resources.budgets)
        cores = resources.cores
        self._workers = Workers(cores, resources.prefetch or cores + 2, pool=pool_for(gpu))
        self._capacities: list[int] = []
        self._degrees = None if self.source.heterogeneous else Degrees(self._topology[0])
        self._ranks = ranks
        return ranks

    def place(self, data: PygData) -> None:
        self.join()
        self.placement.update(attributes_of(self.source, template_of(data)))

    def work_of(self, node_set: int, seeds: Tensor) -> Tensor:
        """What each seed is expected to cost: itself, and the edges of its first hop."""
        work = torch.ones_like(seeds)
        for csc, (_, target), fanouts in zip(
            self.source.topology.values(), self.rules.ends, self.rules.fanouts, strict=True
        ):
            if target == node_set and fanouts:
                most = csc.num_edges if fanouts[0] < 0 else fanouts[0]
                work += (csc.offsets[seeds + 1] - csc.offsets[seeds]).clamp(0, most)
        return work

    def start(
        self,
        data: PygData,
        requests: Iterator[Request],
        trials: Callable[[], Iterator[Request]],
        gather: bool,
    ) -> tuple[Iterator[Sample], Assembler]:
        """Begins a pass, after `join`. `trials` gives likely requests, to fill caches."""
        template = template_of(data)
        attributes = attributes_of(self.source, template)
        self.placement.update(attributes)
        tables = self.placement.tables
        self._fill_caches(tables, trials)
        features = {slot for slot in attributes if slot.key == "x" and not slot.per_edge}
        left_in_place = set() if gather else features
        if left_in_place - set(tables):
            raise InputError("gather=False needs an x that is dense and needs no gradient")
        assembler = Assembler(
            self.source,
            template,
            attributes,
            tables,
            left_in_place=left_in_place,
            device=self.device,
            degrees=self._degrees and self._degrees.weighted_by(data.edge_weight),
            rules=self.rules,
        )
        wanted = {slot: table for slot, table in tables.items() if slot not in left_in_place}
        return self._samples(wanted, requests), assembler

    def _samples(self, tables: dict[Slot, Table], requests: Iterator[Request]) -> Iterator[Sample]:
        """The sampler gathers from the tables that it can read; the assembler does the rest."""
        gpu, topology = self._gpu, self.placement.topology
        sharded = {slot: t for slot, t in tables.items() if t.home.collective}
        tables = {slot: table for slot, table in tables.items() if slot not in sharded}
        samples: Iterator[Sample]
        if gpu and self.placement.plan.backend == "cuda":
            tables = {slot: table for slot, table in tables.items() if table.home.gpu is gpu}
            samples = CudaSamples(self.rules, topology, tables, requests, gpu, self._capacities)
        else:
            tables = {slot: table for slot, table in tables.items() if table.location != "device"}
            self._workers.queue_bytes = self.placement.plan.queue_bytes
            samples = CpuSamples(self.rules, topology, tables, requests, self._workers)
            samples = copied(samples, gpu) if gpu else samples
        if sharded:
            if gpu:
                gpu.lend(tensor for table in sharded.values() for tensor in table.tensors())
            samples = exchanged(samples, sharded, gpu, overlap=self._workers.prefetch > 1)
        return handed_over(samples, gpu) if gpu else samples

    def _fill_caches(
        self, tables: dict[Slot, Table], trials: Callable[[], Iterator[Request]]
    ) -> None:
        empty = {slot: t for slot, t in tables.items() if t.cache_rows and t.cache is None}
        if not empty:
            return
        visits = {slot: np.zeros(table.shape[0], np.uint16) for slot, table in empty.items()}
        needed = {slot: table.cache_rows * _VISITS_PER_CACHED_ROW for slot, table in empty.items()}
        for sample in self._samples({}, islice(trials(), _MOST_TRIAL_BATCHES)):
            for slot, counts in visits.items():
                ids = sample.ids_for(slot).cpu().numpy()
                counts[ids] += 1
                needed[slot] -= len(ids)
            if max(needed.values()) <= 0:
                break
        for slot, table in empty.items():
            table.fill_cache(visits[slot])
