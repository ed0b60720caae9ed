"""From requests to batches, over a graph as it was placed at one moment."""

import copy
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from stoker.graph.source import PygData, Source
from stoker.graph.timeline import as_times
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_ids, check_ids
from stoker.sampling.assembly import Assembler
from stoker.sampling.attributes import Attribute, Slot
from stoker.sampling.backends.route import Backends, Route
from stoker.sampling.degrees import Degrees
from stoker.sampling.held import table_of
from stoker.sampling.last_hop import KEYS
from stoker.sampling.placed.caches import fill_caches, with_empty_caches
from stoker.sampling.placed.lists import fill_lists
from stoker.sampling.placed.placement import Placement
from stoker.sampling.sample import Request, Sample
from stoker.store.columns import NODE_NAMES, Role
from stoker.table import Table

_FEATURES = {NODE_NAMES[Role.FEATURES], *KEYS.values()}
# Trials for a caller that cannot say what it will ask for.
_TRIAL_SEEDS = 1024
_TRIAL_BATCHES = 256
# With edges on disk, a trial costs about as much as a step.
_TRIALS_FROM_DISK = 32


def whole_tables(placement: Placement) -> dict[Slot, Table]:
    """The placed tables, addressed by the whole graph's ids."""
    return placement.tables | {
        slot: table_of(attribute.held, placement.tables.get(slot))
        for slot, attribute in placement.attributes.items()
        if attribute.held is not None
    }


class _Trial(Sample):
    """A sample whose ids are those of the placed tables."""

    def __init__(self, sample: Sample, attributes: dict[Slot, Attribute]) -> None:
        super().__init__(**vars(sample))
        self._attributes = attributes

    def ids_for(self, slot: Slot) -> Tensor:
        ids, held = super().ids_for(slot), self._attributes[slot].held
        if held is None or slot.per_edge:  # A part's own lists number their edges as it does.
            return ids
        positions = held.positions(ids.cpu())
        return positions[positions >= 0]


class Sampler:
    """Any number of threads may use one at once, unless it reads parts or a distributed table.

    Those are read by collectives, which every rank must make in one order.
    """

    def __init__(
        self,
        source: Source,
        placement: Placement,
        backends: Backends,
        degrees: Degrees | None,
        gather: bool,
    ) -> None:
        """Without `gather`, a batch has `x_table` and no `x`, unless `x` is held in parts."""
        self.source = source
        self.placement = placement
        self.device = backends.device
        self._backends = backends
        attributes, tables = placement.attributes, whole_tables(placement)
        features = {
            slot
            for slot, attribute in attributes.items()
            if slot.key in _FEATURES and not slot.per_edge and attribute.held is None
        }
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
        self._route = backends.route(placement.plan, placement.topology, wanted)
        self._bare = backends.route(placement.plan, placement.topology, {})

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
        if trials:  # Without, a few questions might have to wait for a pass over the edges.
            fill_lists(self.placement, self._backends.rules, self._backends.workers, trials)
        if empty := with_empty_caches(self.placement.tables):
            most = _TRIALS_FROM_DISK if self.placement.plan.topology.tier == "disk" else None
            fill_caches(empty, self._trials(islice((trials or self._even_trials)(), most)))

    def _trials(self, requests: Iterator[Request]) -> Iterator[Sample]:
        """A part's are of the lists that it holds, since its rank alone may have caches to fill."""
        placement = self.placement
        samples = Route(self._backends, placement.plan, placement.topology, {}).stream(requests)
        return (_Trial(sample, placement.attributes) for sample in samples)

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
