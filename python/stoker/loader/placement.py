"""Carries out a plan: puts topology and attributes where the sampler will read them."""

import os
import warnings
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from stoker._native import core
from stoker.gpu import Gpu
from stoker.loader.attributes import Attribute, Slot
from stoker.loader.plan import Part, Place, Plan, Tier, plan_for_cpu, plan_for_gpu
from stoker.loader.self_check import why_not_sample_on
from stoker.memory import available_memory, format_size
from stoker.table import Table
from stoker.table.files import file_of
from stoker.topology import Csc

# The default budgets, as shares of what is free. The rest is for the model and its activations.
_HOST_SHARE = 0.7
_GPU_SHARE = 0.6

_HUGE_PAGE = 2 << 20
_STEP_BYTES = 64 * _HUGE_PAGE

_WORDS = {
    "device": "on the GPU",
    "pinned": "in pinned memory",
    "host": "in memory",
    "disk": "on disk",
}


class _CannotPinError(Exception):
    """The driver will not let the GPU read host memory."""


@dataclass(eq=False)
class _Copy:
    original: Any  # Held, so that no other object can take its id.
    print: Hashable
    placed: Any


# Loaders over the same tensors share their copies, for as long as any of them lives.
_copies: weakref.WeakValueDictionary[Hashable, _Copy] = weakref.WeakValueDictionary()


class Placement:
    """Where one loader's graph is. `update` follows its attributes from pass to pass."""

    def __init__(
        self, topology: list[Csc], gpu: Gpu | None, memory: int | None, gpu_memory: int | None
    ) -> None:
        self._original = self.topology = topology
        self._gpu = gpu
        self._memory = memory
        self._gpu_memory = gpu_memory
        self._edges = Part(
            "edges",
            sum(array.nbytes for csc in topology for array in csc.arrays),
            any(file_of(csc.neighbors) for csc in topology),
        )
        self._held: list[_Copy] = []
        self._on_huge_pages: set[int] = set()
        self._planned_for: Hashable = None
        self.plan: Plan
        self.tables: dict[Slot, Table] = {}

    def update(self, attributes: dict[Slot, Attribute]) -> None:
        self.tables = {}
        self._held = [copy for copy in self._held if copy.print == _fingerprint(copy.original)]
        tables = {slot: t for slot, a in attributes.items() if (t := a.table()) is not None}
        movable = {slot: t for slot, t in tables.items() if t.borrowed and t.location == "host"}
        parts: dict[Hashable, Part] = {
            slot: Part(slot.key, table.nbytes, table.home.file is not None)
            for slot, table in movable.items()
        }
        # The GPU sampler is no use if rows must come from where only the CPU can read them.
        readable = all(
            table.home.gpu is self._gpu or table.location == "device"
            for slot, table in tables.items()
            if slot not in movable
        )
        values = {slot: attributes[slot].value for slot in movable}
        if (problem := (tuple(parts.items()), readable)) != self._planned_for:
            self.plan = self._choose(parts, readable, list(values.values()))
        try:
            placed = self._carry_out(movable, values)
        except _CannotPinError:
            self.plan = self._choose(parts, False, list(values.values()))
            placed = self._carry_out(movable, values)
        self._planned_for = problem
        self.tables = tables | placed

    def describe(self) -> str:
        """Such as "sampling on the CPU; edges (1.3 GiB) in memory; x (5.3 GiB) on disk, 9% cached"."""
        parts = {_WORDS[self.plan.topology.tier]: [("edges", self._edges.nbytes)]}
        for slot, table in self.tables.items():
            where = _WORDS[
                "pinned" if table.location == "host" and table.home.gpu else table.location
            ]
            if table.cache_rows:
                where += f", {table.cache_rows / table.shape[0]:.0%} cached"
            parts.setdefault(where, []).append((slot.key, table.nbytes))
        clauses = [
            f"{', '.join(dict(named))} ({format_size(sum(size for _, size in named))}) {where}"
            for where, named in parts.items()
        ]
        sampler = "GPU" if self.plan.backend == "cuda" else "CPU"
        return "; ".join([f"sampling on the {sampler}", *clauses])

    def _choose(self, parts: dict[Hashable, Part], on_gpu: bool, values: list[Any]) -> Plan:
        memory = self._memory
        if memory is None:
            free = available_memory() + self._already_copied(values, "pinned")
            memory = int(free * _HOST_SHARE)
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if self._gpu and on_gpu:
            if reason := why_not_sample_on(self._gpu):
                warnings.warn(f"Stoker samples on the CPU: {reason}", stacklevel=2)
            else:
                room = self._gpu_memory
                if room is None:
                    free = self._gpu.free_memory() + self._already_copied(values, "device")
                    room = int(free * _GPU_SHARE)
                if plan := plan_for_gpu(self._edges, parts, memory // ranks, room):
                    return plan
        return plan_for_cpu(self._edges, parts, memory, ranks)

    def _already_copied(self, values: list[Any], tier: Tier) -> int:
        arrays = [array for csc in self._original for array in csc.arrays]
        copies = (_copies.get((_fingerprint(value), self._gpu, tier)) for value in values + arrays)
        return sum(copy.placed.nbytes for copy in copies if copy)

    def _carry_out(self, tables: dict[Slot, Table], values: dict[Slot, Any]) -> dict[Slot, Table]:
        held: list[_Copy] = []

        def place(original: Any, tier: Tier, make: Callable[[], Any]) -> Any:
            key = _fingerprint(original), self._gpu, tier
            copy = _copies.get(key) or _copies.setdefault(key, _Copy(original, key[0], make()))
            held.append(copy)
            return copy.placed

        def place_array(array: Tensor) -> Tensor:
            tier = self.plan.topology.tier
            if tier == "host":
                self._speed_up(array)
                return array
            copy = place(array, tier, partial(self._copy, Table.over(array), self.plan.topology))
            return copy.plain() if len(array) else array  # type: ignore[no-any-return]

        self.topology = [csc.map(place_array) for csc in self._original]
        placed = {}
        for slot, table in tables.items():
            where = self.plan.attributes[slot]
            if where.tier == "host":
                self._speed_up(*table.tensors())
            else:
                placed[slot] = place(values[slot], where.tier, partial(self._copy, table, where))
        self._held = held
        return placed

    def _copy(self, table: Table, where: Place) -> Table:
        location = "host" if where.tier == "pinned" else where.tier
        copy = Table(table, location, cache=where.cache, device=self._gpu)
        if where.tier == "pinned" and copy.home.gpu is None:
            raise _CannotPinError
        return copy

    def _speed_up(self, array: Tensor) -> None:
        if array.is_contiguous() and array.data_ptr() not in self._on_huge_pages:
            self._on_huge_pages.add(array.data_ptr())
            for first in range(0, array.nbytes, _STEP_BYTES):  # In steps, so that Ctrl-C works.
                size = min(_STEP_BYTES + _HUGE_PAGE, array.nbytes - first)
                core.prefer_huge_pages(array.data_ptr() + first, size)


def _fingerprint(value: Any) -> Hashable:
    """Differs whenever `value` may have changed: every time, if there is no telling."""
    rows = value.tensors()[0] if isinstance(value, Table) else value
    if isinstance(rows, Tensor) and not rows.is_inference():
        return id(value), rows.data_ptr(), rows._version
    return object()
