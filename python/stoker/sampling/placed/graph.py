"""Carries out a plan: puts topology and attributes where the sampler will read them."""

import os
import warnings
from collections.abc import Hashable
from functools import partial
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from stoker.graph.topology import Csc, out_degrees
from stoker.placement.plan import Job, Part, Place, Plan, plan_for_cpu, plan_for_gpu
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.memory import available_memory, format_size, gpu_budget, host_budget
from stoker.runtime.ranks import Ranks
from stoker.sampling.attributes import Attribute, Slot
from stoker.sampling.backends.self_check import why_not_sample_on
from stoker.sampling.placed.copies import Copies
from stoker.sampling.placed.paging import move_to_huge_pages, page_singly
from stoker.sampling.rules import Rules
from stoker.store.storage import DEALT_LAYOUTS
from stoker.table import Table
from stoker.table.files import file_of
from stoker.table.sharing import can_share_gpus

_WORDS = {
    "device": "on the GPU",
    "pinned": "in pinned memory",
    "host": "in memory",
    "disk": "on disk",
}


class Placement:
    """Where one loader's graph is. `update` follows its attributes from pass to pass.

    Among several ranks, an update that moves anything is collective.
    """

    def __init__(
        self,
        topology: list[Csc],
        rules: Rules,
        gpu: Gpu | None,
        ranks: Ranks,
        budgets: list[int | None],
    ) -> None:
        self._original = self.topology = topology
        self._rules = rules
        self._gpu = gpu
        self._ranks = ranks
        self._memory, self._gpu_memory = budgets
        self._edges = Part(
            sum(array.nbytes for array in self._arrays()),
            any(file_of(csc.neighbors) for csc in topology),
        )
        if ranks.size > 1:
            for array in self._arrays():
                _keep_one_per_machine(array)
        self._copies = Copies(gpu, ranks)
        self._sped_up: set[int] = set()
        self._planned_for: Hashable = None
        self.plan: Plan
        self.tables: dict[Slot, Table] = {}

    def update(self, attributes: dict[Slot, Attribute]) -> None:
        tables = {slot: t for slot, a in attributes.items() if (t := a.table()) is not None}
        movable = {slot: t for slot, t in tables.items() if t.borrowed and t.location == "host"}
        values = {slot: attributes[slot].value for slot in movable}
        originals = [*values.values(), *self._arrays()]
        self.tables = {}
        self._copies.keep_only(lambda original, _: any(original is other for other in originals))

        parts: dict[Hashable, Part] = {
            slot: Part(table.nbytes, table.home.file is not None) for slot, table in movable.items()
        }
        # The GPU sampler is no use if rows must come from where only the CPU can read them.
        readable = all(
            table.home.gpu is self._gpu or table.location == "device"
            for slot, table in tables.items()
            if slot not in movable
        )
        if (problem := (tuple(parts.items()), readable)) != self._planned_for:
            self.plan = self._choose(parts, readable, originals)
            self._planned_for = problem
        arrays = {id(array): self._place_array(array) for array in self._arrays()}
        self.topology = [csc.map(lambda array: arrays[id(array)][0]) for csc in self._original]
        self.tables = tables | {
            slot: self._place(slot, movable[slot], values[slot]) for slot in movable
        }
        in_use = [*self.tables.values(), *(table for _, table in arrays.values())]
        self._copies.keep_only(lambda _, table: table in in_use)

    def describe(self) -> str:
        """Such as "sampling on the CPU; edges (1 GiB) in memory; x (5 GiB) on disk, 9% cached"."""
        parts = {_WORDS[self.plan.topology.tier]: [("edges", self._edges.nbytes)]}
        for slot, table in self.tables.items():
            pinned = table.location == "host" and table.home.gpu
            where = _WORDS["pinned" if pinned else table.location]
            if table.layout in DEALT_LAYOUTS:
                where += f", {table.layout}"
            if table.cache_rows:
                where += f", {table.cache_rows / table.shape[0]:.0%} cached"
            parts.setdefault(where, []).append((slot.key, table.nbytes))
        clauses = [
            f"{', '.join(dict(named))} ({format_size(sum(size for _, size in named))}) {where}"
            for where, named in parts.items()
        ]
        sampler = "GPU" if self.plan.backend == "cuda" else "CPU"
        return "; ".join([f"sampling on the {sampler}", *clauses])

    def _arrays(self) -> list[Tensor]:
        return [array for csc in self._original for array in csc.arrays]

    def _least(self, number: int) -> int:
        """The least over the ranks, so that all make the same plan."""
        return min(self._ranks.tell("planning where a graph goes", number))

    def _choose(self, parts: dict[Hashable, Part], readable: bool, originals: list[Any]) -> Plan:
        gpu, ranks, memory = self._gpu, self._ranks, self._memory
        if memory is None:
            shared = self._copies.existing_bytes(originals, "pinned")
            memory = host_budget(available_memory() + shared)
        memory = self._least(memory)
        local = (
            max(map(len, ranks.machines))
            if ranks.size > 1
            else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        )
        if gpu and (reason := why_not_sample_on(gpu)):
            warnings.warn(f"Stoker samples on the CPU: {reason}", stacklevel=2)
        if gpu and self._least(readable and not reason):
            room = self._gpu_memory
            if room is None:
                shared = self._copies.existing_bytes(originals, "device")
                room = gpu_budget(gpu.free_memory() + shared)
            even = len(set(map(len, ranks.machines))) == 1
            job = Job(local, ranks.size, ranks.size > 1 and even and can_share_gpus(ranks, gpu))
            can_pin = self._least(gpu.pinned(1) is not None)
            if plan := plan_for_gpu(self._edges, parts, memory * can_pin, self._least(room), job):
                return plan
        return plan_for_cpu(self._edges, parts, memory, Job(local, ranks.size))

    def _place(self, slot: Slot, table: Table, value: Any) -> Table:
        where = self.plan.attributes[slot]
        if where == Place("host"):
            self._speed_up(table.tensors()[0], table.home.file is not None)
            return table
        return self._copies.of(value, where, partial(self._copy, table, where, slot))

    def _place_array(self, array: Tensor) -> tuple[Tensor, Table | None]:
        where = self.plan.topology
        if where == Place("host") or not len(array):
            self._speed_up(array, self._edges.stored)
            return array, None
        table = self._copies.of(array, where, partial(self._copy, Table.over(array), where))
        return table.plain(), table

    def _copy(self, table: Table, where: Place, slot: Slot | None = None) -> Table:
        dealt = slot and not slot.per_edge and where.layout in DEALT_LAYOUTS
        copy = Table(
            table,
            "host" if where.tier == "pinned" else where.tier,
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
        ends = zip(self._original, self._rules.ends, strict=True)
        lists = [csc.neighbors for csc, (source, _) in ends if source == node_set]
        return out_degrees(lists, self._rules.num_nodes[node_set])

    def _speed_up(self, array: Tensor, stored: bool) -> None:
        if array.data_ptr() in self._sped_up:
            return
        self._sped_up.add(array.data_ptr())
        if stored and any(place.tier == "disk" for place in self.plan.attributes.values()):
            page_singly(array)
        else:
            move_to_huge_pages(array, load=stored)


_shared = WeakIdKeyDictionary()


def _keep_one_per_machine(array: Tensor) -> None:
    """Moves an array that every rank has built into memory that they share, as a store's is."""
    if len(array) and not file_of(array) and array not in _shared:
        array.data = Table(array, "host", "continuous", device="cpu").plain()
        _shared[array] = True
