"""A graph that is placed once and then sampled for as long as it lives."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stoker.graph import Graph
from stoker.graph.part import HeldLists, Part
from stoker.graph.source import PygData, Source, read_source, template_of
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import gpu_of
from stoker.runtime.pickling import Portable
from stoker.runtime.ranks import ALONE, Ranks, job_ranks
from stoker.sampling.attributes import attributes_of
from stoker.sampling.backends.parts import PartBackends
from stoker.sampling.backends.route import Backends
from stoker.sampling.degrees import Degrees
from stoker.sampling.edges import DrawnEdges
from stoker.sampling.options import Options, Resources
from stoker.sampling.part_degrees import PartDegrees
from stoker.sampling.placed.placement import Placement
from stoker.sampling.placed.placer import Placer
from stoker.sampling.rules import Rules, rules_for
from stoker.sampling.sample import Request
from stoker.sampling.sampler import Sampler


class PlacedGraph(Portable):
    """Fixed edges, and attributes that are placed again only when they change. Thread-safe.

    A copy has only the constructor's arguments. It takes its GPU and ranks when first used.
    """

    def __init__(
        self, source: Source, edges: DrawnEdges, rules: Rules, resources: Resources
    ) -> None:
        self._begin(source, edges, rules, resources)
        self.join()

    @classmethod
    def read(
        cls, graph: PygData | Graph, options: Options, resources: Resources
    ) -> tuple["PlacedGraph", PygData]:
        """Checks a user's graph. The object that holds its attributes comes second."""
        if isinstance(graph, Graph):
            source, data = graph.source(), graph.attributes_to_pyg()
        else:
            source, data = read_source(graph, resources.cores), graph
        attributes_of(source, template_of(data))
        here = source, data
        if isinstance(graph, Graph) and source.part:
            _check_for_part(source.part, options, resources)
            held = graph.held_edges()
            here = held.source(), held.attributes_to_pyg()
        rules = rules_for(source, options)
        return cls(source, DrawnEdges.of(*here, options, resources), rules, resources), data

    def _begin(self, source: Source, edges: DrawnEdges, rules: Rules, resources: Resources) -> None:
        self.source = source
        self.edges = edges
        self.rules = rules
        self.resources = resources
        self._ranks: Ranks | None = None
        self._lock = threading.RLock()
        self._placement: Placement | None = None
        self._samplers: dict[tuple[bool, ...], Sampler] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: state[name] for name in ("source", "edges", "rules", "resources")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._begin(**state)

    @property
    def world_size(self) -> int:
        """Not collective, so that one rank alone may ask a loader for its length."""
        joined = self.resources.distributed and dist.is_available() and dist.is_initialized()
        return dist.get_world_size() if joined else 1

    @property
    def has_edges_on_disk(self) -> bool:
        """As they were last placed."""
        placement = self._placement
        return placement is not None and placement.plan.topology.tier == "disk"

    def join(self) -> Ranks:
        """Takes up the process group as it is now, which a child makes after it has the loader."""
        resources = self.resources
        with self._lock:
            ranks = job_ranks(required=True) if resources.distributed else ALONE
            if ranks is not self._ranks:
                self.forget()
                self._equip(ranks)
                self._ranks = ranks
            return ranks

    def begin_pass(self) -> Ranks:
        """Collective."""
        ranks = self.join()
        self._backends.begin_pass()
        return ranks

    def _equip(self, ranks: Ranks) -> None:
        source, rules, resources = self.source, self.rules, self.resources
        gpu, topology = gpu_of(resources.device), list(self.edges.topology)
        # Degrees count the edges of all times, which would tell a batch of its future.
        counted = not (source.heterogeneous or rules.options.timed or rules.options.foreign)
        self._degrees: Degrees | PartDegrees | None = Degrees(topology[0]) if counted else None
        if not source.part:
            self._placer = Placer(source, topology, rules, resources, gpu, ranks)
            self._backends = Backends(rules, resources, gpu)
            return
        _check_for_part(source.part, rules.options, resources)
        # The CPU serves a part, and its rank shares none of it.
        self._placer = Placer(source, topology, rules, resources, None, ALONE)
        self._backends = backends = PartBackends(source, rules, resources, gpu, ranks)
        if counted and isinstance(
            lists := next(iter(source.topology.values())).neighbors, HeldLists
        ):
            thinned = rules.options.weight_attr is not None  # Edges of weight 0 are gone.
            self._degrees = PartDegrees(lists, topology[0], thinned, backends.lanes)

    def forget(self) -> None:
        """Has the attributes read again, even if none is seen to have changed."""
        with self._lock:
            self._placement, self._samplers = None, {}

    def placement(self, data: PygData) -> Placement:
        """Where the edges and these attributes are. Collective if anything has to move."""
        with self._lock:
            self.join()
            if self._placement is None or self._placement.watch.sees_change(data):
                self.forget()  # First, so that old copies make room for new ones.
                self._placement = self._placer.place(data)
            return self._placement

    def sampler(
        self, data: PygData, gather: bool, trials: Callable[[], Iterator[Request]] | None = None
    ) -> Sampler:
        """The same one, until `data` changes. `trials` gives likely requests, to fill caches."""
        with self._lock:
            placement = self.placement(data)
            # It moves the whole graph's own tensors to the device once, in autograd's present mode.
            kind = gather, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
            if kind not in self._samplers:
                degrees = self._degrees.weighted_by(data.edge_weight) if self._degrees else None
                sampler = Sampler(self.source, placement, self._backends, degrees, gather)
                sampler.fill_caches(trials)
                self._samplers[kind] = sampler
            return self._samplers[kind]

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

    def owners_of(self, node_set: int, seeds: Tensor) -> Tensor | None:
        """The part that is sure to hold each seed's lists; None unless they are held in parts."""
        for csc, (_, target) in zip(self.source.topology.values(), self.rules.ends, strict=True):
            if target == node_set and isinstance(csc.neighbors, HeldLists):
                return csc.neighbors.owners[seeds]
        return None


def _check_for_part(part: Part, options: Options, resources: Resources) -> None:
    if part.count > 1 and not resources.distributed:
        raise InputError(
            f"{part.path} is part {part.index} of {part.count}, which only a NeighborLoader or "
            "LinkNeighborLoader with distributed=True can sample, with a rank for each part"
        )
    for name, given in (("last_hop", options.last_hop), ("neighbor_sampler", options.foreign)):
        if given:
            raise InputError(f"{name} needs the whole graph, and not its parts; leave it out")


def sampler_of(
    graph: PygData | Graph,
    options: Options,
    resources: Resources | None = None,
    gather: bool = True,
) -> Sampler:
    """Places a graph whose attributes will not be replaced, for a caller that needs no loader."""
    placed, data = PlacedGraph.read(graph, options, resources or Resources())
    return placed.sampler(data, gather)
