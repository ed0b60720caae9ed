"""From requests to batches, over a graph as it was placed at one moment."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch

from stoker.graph.source import PygData, Source
from stoker.graph.timeline import as_times
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_ids, check_ids
from stoker.sampling.assembly import Assembler
from stoker.sampling.backends.route import Backends, Route
from stoker.sampling.degrees import Degrees
from stoker.sampling.last_hop import KEYS
from stoker.sampling.placed.caches import fill_caches, with_empty_caches
from stoker.sampling.placed.placement import Placement
from stoker.sampling.sample import Request, Sample
from stoker.store.columns import NODE_NAMES, Role

_FEATURES = {NODE_NAMES[Role.FEATURES], *KEYS.values()}
# Trials for a caller that cannot say what it will ask for.
_TRIAL_SEEDS = 1024
_TRIAL_BATCHES = 256


class Sampler:
    """Any number of threads may use one at once, unless it reads a distributed table.

    Such a table's rows come by collectives, which every rank must make in one order.
    """

    def __init__(
        self,
        source: Source,
        placement: Placement,
        backends: Backends,
        degrees: Degrees | None,
        gather: bool,
    ) -> None:
        """Without `gather`, a batch has `x_table` and no `x`."""
        self.source = source
        self.placement = placement
        self.device = backends.device
        self._backends = backends
        attributes, tables = placement.attributes, placement.tables
        features = {slot for slot in attributes if slot.key in _FEATURES and not slot.per_edge}
        left_in_place = set() if gather else features
        if left_in_place - set(tables):
            raise InputError("gather=False needs an x that is dense and needs no gradient")
        self.assemble = Assembler(
            source,
            copy.copy(placement.template),
            attributes,
            tables,
            left_in_place=left_in_place,
            device=backends.device,
            degrees=degrees,
            rules=backends.rules,
        )
        """Makes a sample into a batch, and slices the attributes that no back end could."""
        wanted = {slot: table for slot, table in tables.items() if slot not in left_in_place}
        self._route = Route(backends, placement.plan, placement.topology, wanted)
        self._bare = Route(backends, placement.plan, placement.topology, {})

    def around(
        self, nodes: Any, node_type: str | None = None, key: int = 0, times: Any = None
    ) -> PygData:
        """The batch of these seeds, which need `times` if there is a `time_attr`.

        The same `key` gives the same draws.
        """
        number = self.source.node_set_of(node_type)
        ids = as_ids(nodes, "nodes").cpu().reshape(-1).contiguous()
        check_ids(ids, "nodes", self._backends.rules.num_nodes[number], "the graph", "nodes")
        seeds = [ids[:0]] * len(self.source.node_types)
        seeds[number] = ids
        times = None if times is None else as_times(times, "times", len(ids), "nodes")
        batch = self.assemble(self.sample(Request(seeds, key % 2**64, times=times)))
        self.source.node_stores(batch)[number].batch_size = len(ids)
        return batch

    def sample(self, request: Request, bare: bool = False) -> Sample:
        """On the caller's thread: it starts no other, and reuses its scratch memory.

        A `bare` sample has no columns, which leaves all gathering to `assemble`.
        """
        return (self._bare if bare else self._route).sample(request)

    def stream(self, requests: Iterator[Request], bare: bool = False) -> Iterator[Sample]:
        """In order and ahead of time, until it is dropped. It is for one consumer."""
        return (self._bare if bare else self._route).stream(requests)

    def fill_caches(self, trials: Callable[[], Iterator[Request]] | None) -> None:
        """Those that are still empty, from `trials` or else from seeds drawn evenly."""
        if empty := with_empty_caches(self.placement.tables):
            fill_caches(empty, self._bare.stream((trials or self._even_trials)()))

    def _even_trials(self) -> Iterator[Request]:
        random = torch.Generator().manual_seed(0)  # The user's generator must not move.
        for key in range(_TRIAL_BATCHES):
            seeds = [
                torch.randint(
                    max(count, 1), [min(count, _TRIAL_SEEDS)], generator=random, device="cpu"
                )
                for count in self._backends.rules.num_nodes
            ]
            latest = torch.full([sum(map(len, seeds))], 2**63 - 1, device="cpu")
            yield Request(seeds, key, times=latest if self._backends.rules.options.timed else None)
