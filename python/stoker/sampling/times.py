"""Finds a graph's times, and says how to put each edge set in their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from stoker.graph.sets import widened
from stoker.graph.source import PygData, Source
from stoker.graph.timeline import as_times
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import derive


@dataclass
class Named:
    name: str
    values: Any

    def read(self, count: int, unit: str) -> Tensor:
        return derive(_own_times, self.values, self.name, count, unit)


@dataclass(frozen=True)
class Ordering:
    """An edge set, and the times that it has yet to be sorted by."""

    csc: Csc
    own: Named | None = None
    theirs: Named | None = None
    """The sources'."""
    source_times: Tensor | None = None
    """Those, once checked."""

    @property
    def needed(self) -> bool:
        return bool(self.own or self.theirs)


def orderings_of(
    source: Source, data: PygData, names: Sequence[str] | None
) -> tuple[list[Ordering], list[Tensor | None]]:
    """One for each edge set, and each node set's times, where they have any."""
    of_nodes, of_edges = ({}, {}) if names is None else _find(source, data, names)
    node_times = [
        of_nodes[number].read(count, "nodes") if number in of_nodes else None
        for number, count in enumerate(source.num_nodes.values())
    ]
    orderings = []
    for number, (name, csc) in enumerate(source.topology.items()):
        node_set = source.node_types.index(name[0])
        own, theirs = of_edges.get(number), of_nodes.get(node_set)
        stored = source.timelines.get(name)
        if stored and stored.is_of(csc, own and own.values, theirs and theirs.values):
            orderings.append(Ordering(stored.csc))
        else:
            orderings.append(Ordering(csc, own, theirs, node_times[node_set]))
    return orderings, node_times


def _find(source: Source, data: PygData, names: Sequence[str]) -> tuple[dict[int, Named], ...]:
    """By node set, and by edge set."""
    found: tuple[dict[int, Named], ...] = {}, {}
    for store, node_set, edge_set, keys in source.walk(data):
        for name in filter(store.__contains__, names):
            if name in keys.other:
                raise InputError(
                    f"{name} must hold one time for each node or for each edge"
                    + (f" of {store._key!r}" if source.heterogeneous else "")
                )
            per_edge = name in keys.edge
            number = edge_set if per_edge else node_set
            assert number is not None
            if (
                earlier := found[per_edge].setdefault(number, Named(name, store[name])).name
            ) != name:
                unit = "edges" if per_edge else "nodes"
                raise InputError(
                    f"{earlier} and {name} are both times of the same {unit}; name one"
                )
    used = {named.name for sets in found for named in sets.values()}
    if unused := [name for name in names if name not in used]:
        raise InputError(
            f"time_attr names {unused[0]!r}, but no nodes or edges have that attribute"
        )
    return found


def _own_times(values: Any, name: str, count: int, unit: str) -> Tensor:
    """Times are part of the topology, so a later write to the user's array must not reach them."""
    return as_times(widened(values), name, count, unit).clone()
