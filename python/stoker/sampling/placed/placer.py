"""Carries out a plan: puts topology and attributes where the sampler will read them."""

import warnings
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from stoker.graph.lists import out_degrees
from stoker.graph.source import PygData, Source, template_of
from stoker.graph.topology import Csc
from stoker.placement.budget import edges_in, survey
from stoker.placement.plan import Part, Place, Plan, plan
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.memory import format_size
from stoker.runtime.ranks import Ranks
from stoker.sampling.attributes import Attribute, Slot, attributes_of
from stoker.sampling.backends.self_check import why_not_sample_on
from stoker.sampling.last_hop import KEYS
from stoker.sampling.on_disk import cached_bytes, on_disk
from stoker.sampling.options import Resources
from stoker.sampling.placed.copies import Copies
from stoker.sampling.placed.paging import move_to_huge_pages, page_singly
from stoker.sampling.placed.placement import Placement
from stoker.sampling.placed.watch import Watch, mark
from stoker.sampling.rules import Rules
from stoker.store.storage import DEALT_LAYOUTS
from stoker.table import Table
from stoker.table.files import file_of


class Placer:
    """Keeps its plan while the sizes stay, and its copies while their originals do.

    Among several ranks, placing is collective if it moves anything.
    """

    def __init__(
        self,
        source: Source,
        topology: list[Csc],
        rules: Rules,
        resources: Resources,
        gpu: Gpu | None,
        ranks: Ranks,
    ) -> None:
        self._source = source
        self._topology = topology
        self._arrays = [array for csc in topology for array in csc.arrays]
        self._rules = rules
        self._resources = resources
        self._gpu = gpu
        self._ranks = ranks
        self._edges = edges_in(topology)
        if ranks.size > 1:
            for array in self._arrays:
                _keep_one_per_machine(array)
        self._copies = Copies(gpu, ranks)
        self._in_place: dict[Slot, tuple[Any, Any, Table]] = {}
        self._sped_up: set[int] = set()
        self._on_disk: list[Csc] = []
        self._planned_for: Hashable = None
        self._plan: Plan

    def place(self, data: PygData) -> Placement:
        template = template_of(data)
        if last_hop := self._rules.options.last_hop:
            last_hop.require_features(data.x)
            template[KEYS[last_hop.aggr]] = last_hop.rows
        attributes = attributes_of(self._source, template)
        values = {slot: attribute.value for slot, attribute in attributes.items()}
        tables = self._tables_over(attributes)
        movable = {slot: t for slot, t in tables.items() if t.borrowed and t.location == "host"}
        originals = [*(values[slot] for slot in movable), *self._arrays]
        self._copies.keep_only(lambda original, _: any(original is other for other in originals))

        parts: dict[Hashable, Part] = {slot: _part_of(table) for slot, table in movable.items()}
        # The GPU sampler is no use if rows must come from where only the CPU can read them.
        readable = all(
            table.home.gpu is self._gpu or table.location == "device"
            for slot, table in tables.items()
            if slot not in movable
        )
        given = [table for table in tables.values() if table.location == "disk"]
        problem = tuple(parts.items()), readable, tuple(table.cache_rows for table in given)
        if problem != self._planned_for:
            self._plan = self._leave_room(self._choose(parts, readable, originals), given)
            self._planned_for = problem
        topology, copies = self._place_edges()
        tables |= {slot: self._place(slot, movable[slot], values[slot]) for slot in movable}
        in_use = [*tables.values(), *copies]
        self._copies.keep_only(lambda _, table: table in in_use)

        # The weighted degrees are sums of `edge_weight`, and so a copy of a kind.
        copied = [
            values[slot]
            for slot, table in tables.items()
            if slot.key == "edge_weight" or not _reads_in_place(table, values[slot])
        ]
        watch = Watch(data, copied)
        return Placement(self._plan, topology, template, attributes, tables, watch, self._copies)

    def _tables_over(self, attributes: dict[Slot, Attribute]) -> dict[Slot, Table]:
        """An unchanged tensor keeps its table, by which a captured step knows its features."""
        tables, earlier, self._in_place = {}, self._in_place, {}
        for slot, attribute in attributes.items():
            value, marked, table = earlier.get(slot, (None, None, None))
            if value is not attribute.value or marked != mark(value):
                value, table = attribute.value, attribute.table()
            if table is not None:
                tables[slot] = table
                if isinstance(value, Tensor) and _reads_in_place(table, value):
                    self._in_place[slot] = value, mark(value), table
        return tables

    def _choose(self, parts: dict[Hashable, Part], readable: bool, originals: list[Any]) -> Plan:
        gpu = self._gpu
        if gpu and (reason := why_not_sample_on(gpu)):
            warnings.warn(f"Stoker samples on the CPU: {reason}", stacklevel=2)
        budget = survey(
            gpu if gpu and readable and not reason else None,
            self._resources.memory,
            self._resources.gpu_memory,
            ranks=self._ranks,
            held=self._copies.existing_bytes(originals, "pinned") + cached_bytes(self._topology),
            held_on_gpu=self._copies.existing_bytes(originals, "device"),
        )
        if self._source.part:
            budget = budget.for_part()
        return plan(self._edges, parts, budget)

    def _leave_room(self, chosen: Plan, given: list[Table]) -> Plan:
        """A window and a cache of lists fill all memory, which tables that came on disk share."""
        if self._resources.memory is None:  # A cache that is filled is no part of what is free.
            given = [table for table in given if table.cache is None]
        return chosen.without(sum(map(_memory_of, given)))

    def _place(self, slot: Slot, table: Table, value: Any) -> Table:
        where = self._plan.attributes[slot]
        if where == Place("host"):
            self._speed_up(table.tensors()[0], table.home.file is not None)
            return table
        return self._copies.of(value, where, partial(self._copy, table, where, slot))

    def _place_edges(self) -> tuple[list[Csc], Iterable[Table | None]]:
        """With the copies that they use."""
        if self._plan.topology.tier == "disk":
            self._on_disk = self._on_disk or list(map(on_disk, self._topology))
            for csc in self._topology:
                self._speed_up(csc.offsets, file_of(csc.offsets) is not None)
            return self._on_disk, ()
        self._on_disk = []
        arrays = {id(array): self._place_array(array) for array in self._arrays}
        topology = [csc.map(lambda array: arrays[id(array)][0]) for csc in self._topology]
        return topology, [table for _, table in arrays.values()]

    def _place_array(self, array: Tensor) -> tuple[Tensor, Table | None]:
        where = self._plan.topology
        if where == Place("host") or not len(array):
            self._speed_up(array, self._edges.stored)
            return array, None
        table = self._copies.of(array, where, partial(self._copy, Table.over(array), where))
        return table.plain(), table

    def _copy(self, table: Table, where: Place, slot: Slot | None = None) -> Table:
        dealt = slot and not slot.per_edge and where.layout in DEALT_LAYOUTS
        copy = Table(
            table,
            where.location,
            where.layout,
            cache=where.cache,
            device=self._gpu if where.tier in ("device", "pinned") else "cpu",
            weights=self._out_degrees(slot.set) if slot and dealt else None,
        )
        if where.tier == "pinned" and copy.home.gpu is None:
            raise InputError(
                f"the driver would not pin {format_size(table.nbytes)} of host memory; lower "
                "--memory (memory= in Python), and the CPU will sample instead"
            )
        return copy

    def _out_degrees(self, node_set: int) -> Tensor:
        ends = zip(self._topology, self._rules.ends, strict=True)
        lists = [csc.neighbors for csc, (source, _) in ends if source == node_set]
        return out_degrees(lists, self._rules.num_nodes[node_set])

    def _speed_up(self, array: Tensor, stored: bool) -> None:
        if array.data_ptr() in self._sped_up:
            return
        self._sped_up.add(array.data_ptr())
        places = self._plan.topology, *self._plan.attributes.values()
        if stored and any(place.tier == "disk" for place in places):
            page_singly(array)
        else:
            move_to_huge_pages(array, load=stored)


def _part_of(table: Table) -> Part:
    file = table.home.file
    return Part(table.nbytes, stored=file is not None, index=file.index_bytes if file else 0)


def _memory_of(table: Table) -> int:
    """Of a table on disk."""
    return table.cache_rows * table.format.nbytes + _part_of(table).index


def _reads_in_place(table: Table, value: Any) -> bool:
    if isinstance(value, Table):
        return table is value
    address = value.ctypes.data if isinstance(value, np.ndarray) else value.data_ptr()
    return table.borrowed and bool(table.tensors()[0].data_ptr() == address)


_shared = WeakIdKeyDictionary()


def _keep_one_per_machine(array: Tensor) -> None:
    """Moves an array that every rank has built into memory that they share, as a store's is."""
    if len(array) and not file_of(array) and array not in _shared:
        array.data = Table(array, "host", "continuous", device="cpu").plain()
        _shared[array] = True
