"""Samples a graph of which each rank holds one part. A batch is one job on a lane."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn

from stoker._native.engine import core, exchange
from stoker._native.engine import loader as native
from stoker.graph.source import Source
from stoker.graph.topology import Csc
from stoker.placement.plan import Plan
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.lanes import Bytes, Lane, Lanes, lanes_of
from stoker.runtime.ranks import Ranks
from stoker.runtime.stages import Stage
from stoker.sampling.attributes import Slot
from stoker.sampling.backends.cpu import CpuSampler
from stoker.sampling.backends.route import Backends, Route
from stoker.sampling.held import lists_of
from stoker.sampling.options import Resources
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Request, Sample
from stoker.table import Table
from stoker.table.storage.parted import Parted, Wanted, fetch

_BATCHES_WITH_THE_USER = 3  # The one in use, the one before it, and one on its way to a GPU.


class PartBackends(Backends):
    """Making it is collective. An owner draws by its own rules, so all must have the same."""

    def __init__(
        self, source: Source, rules: Rules, resources: Resources, gpu: Gpu | None, ranks: Ranks
    ) -> None:
        super().__init__(rules, resources, gpu)
        assert source.part is not None
        self.lanes = lanes_of(ranks)
        self.messages = self.lanes.message_pool()
        self.rows = core.BufferPool(gpu.index if gpu else core.HOST_DEVICE)
        """For batches' rows. It outlasts a pass, so the next maps and pins no memory anew."""
        self.lists = tuple(map(lists_of, source.topology.values()))
        self.name = f"graph {self.lanes.submitted}"
        """Tells it from the others that the ranks sample."""
        self.lanes.meet("making a sampler over parts")
        source.part.require_among(ranks)
        asked = vars(rules.options) | {"num_neighbors": rules.fanouts}
        offers = ranks.gather("comparing samplers", asked)
        for name in asked:
            values = [options[name] for options in offers]
            if values.count(values[0]) < len(values):
                raise InputError(
                    f"over parts, every rank needs the same {name}, but by rank they have {values}"
                )

    def route(self, plan: Plan, topology: list[Csc], tables: dict[Slot, Table]) -> Route:
        return _PartRoute(self, plan, topology, tables)

    def begin_pass(self) -> None:
        """A rank that waits for a batch would never come to the collectives that start a pass."""
        self.lanes.meet(f"starting a pass over {self.name}")


class _Made(NamedTuple):
    sample: Sample
    depth: int
    """How many batches of its size every rank has the threads and the memory to have under way."""


class _AnyLane(threading.local):
    """Stands for the calling thread's lane, so that an idle sampler's memory serves any lane."""

    def become(self, lane: Lane) -> None:
        self.rank, self.size, self.pool, self._lane = lane.rank, lane.size, lane.pool, lane

    def exchange(self, sent: Bytes, sizes: list[int]) -> tuple[Bytes, list[int]]:
        return self._lane.exchange(sent, sizes)


class _PartSampler(CpuSampler):
    def __init__(self, backends: PartBackends, topology: list[Csc], lane: _AnyLane) -> None:
        super().__init__(backends.rules, topology, backends.gpu)
        self._lists, self._lane = backends.lists, lane

    def _plan(self) -> native.SamplingPlan:
        return exchange.parted_plan(super()._plan(), self._lists, self._lane)


class _PartRoute(Route):
    def __init__(
        self, backends: PartBackends, plan: Plan, topology: list[Csc], tables: dict[Slot, Table]
    ) -> None:
        self._parted = {slot: t.home for slot, t in tables.items() if isinstance(t.home, Parted)}
        others = {slot: table for slot, table in tables.items() if slot not in self._parted}
        super().__init__(backends, plan, topology, others)
        self._lanes, self._workers, self._rules = backends.lanes, backends.workers, backends.rules
        self._lane, self._messages = _AnyLane(), backends.messages
        self._on_cpu = _PartSampler(backends, topology, self._lane)
        self._pool = backends.rows
        if self._parted:
            self._pool.keep((len(self._lanes) + _BATCHES_WITH_THE_USER) * len(self._parted))
        columns = [f"{slot.key}: {home}" for slot, home in self._parted.items()]
        self._name = f"{backends.name} ({', '.join(columns)})"

    def _samples(self, requests: Iterator[Request]) -> Iterator[Sample]:
        name = f"pass {self._lanes.submitted} over {self._name}"
        return _Ahead(self._lanes, name, self._make_ahead, requests)

    def _sample(self, request: Request) -> Sample:
        return self._lanes.run(f"sampling {self._name}", partial(self._make, request))

    def _make_ahead(self, request: Request, lane: Lane) -> _Made:
        sample, workers = self._make(request, lane), self._workers
        nbytes = sum(stage.nbytes for stage in sample.cost.stages.values())
        workers.largest_batch = max(workers.largest_batch, nbytes)
        depth = min(workers.depth(on_disk=False), workers.threads, len(self._lanes))
        return _Made(sample, lane.least(depth))

    def _make(self, request: Request, lane: Lane) -> Sample:
        lane.pool = self._messages
        self._lane.become(lane)
        sample = self._on_cpu(request, self._tables)
        stages = sample.cost.stages
        stages["hops"] = Stage(*lane.lap())
        stages["sample"].seconds -= stages["hops"].seconds
        began = time.perf_counter()
        if self._parted:
            rows = fetch([self._wanted(sample, slot) for slot in self._parted], lane, self._pool)
            sample.columns.update(zip(self._parted, rows, strict=True))
            stages["gather"].nbytes += sum(each.nbytes for each in rows)
        stages["exchange"] = Stage(*lane.lap())
        stages["gather"].seconds += time.perf_counter() - began - stages["exchange"].seconds
        return sample

    def _wanted(self, sample: Sample, slot: Slot) -> Wanted:
        home, destinations = self._parted[slot], None
        if slot.per_edge:
            nodes = sample.node_ids[self._rules.ends[slot.set][1]]
            destinations = nodes.numpy().take(sample.edge_index[slot.set][1].numpy())
        repeats = self._rules.options.disjoint
        return Wanted(home, sample.ids_for(slot), home.format.dtype, destinations, repeats)


class _Ahead(Iterator[Sample]):
    """Submits jobs only as samples are taken, so ranks that take as many stay in step."""

    def __init__(
        self,
        lanes: Lanes,
        name: str,
        make: Callable[[Request, Lane], _Made],
        requests: Iterator[Request],
    ) -> None:
        self._futures = (
            lanes.submit(f"making batch {index} of {name}", job)
            for index, job in enumerate(_jobs(make, requests))
        )
        self._under_way: deque[Future[_Made]] = deque(islice(self._futures, 1))

    def __next__(self) -> Sample:
        if not self._under_way:
            raise StopIteration
        ready = sum(future.done() for future in self._under_way)
        sample, depth = self._under_way.popleft().result()
        sample.cost.queue_depth = ready
        self._under_way.extend(islice(self._futures, max(0, depth - len(self._under_way))))
        return sample


def _jobs(
    make: Callable[[Request, Lane], _Made], requests: Iterator[Request]
) -> Iterator[Callable[[Lane], _Made]]:
    """A request that cannot be made is a job that fails, so that the other ranks hear of it."""
    job: Callable[[Lane], _Made]
    while True:
        try:
            job = partial(make, next(requests))
        except StopIteration:
            return
        except Exception as error:
            job = partial(_fail, error)
        yield job


def _fail(error: Exception, lane: Lane) -> NoReturn:
    raise error
