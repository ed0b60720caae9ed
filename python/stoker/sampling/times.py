"""Finds a graph's times, and gives its topology in their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from stoker.graph.sets import widened
from stoker.graph.source import PygData, Source
from stoker.graph.timeline import as_times, in_time_order
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import derive


@dataclass
class _Named:
    name: str
    values: Any

    def read(self, count: int, unit: str) -> Tensor:
        return derive(_own_times, self.values, self.name, count, unit)


def timed_topology(
    source: Source, data: PygData, names: Sequence[str], threads: int
) -> tuple[list[Csc], list[Tensor | None]]:
    """Each edge set in the order of time, and each node set's times, where they have any."""
    of_nodes, of_edges = _find(source, data, names)
    node_times = [
        of_nodes[number].read(count, "nodes") if number in of_nodes else None
        for number, count in enumerate(source.num_nodes.values())
    ]
    topology = []
    for number, (name, csc) in enumerate(source.topology.items()):
        node_set = source.node_types.index(name[0])
        own, theirs = of_edges.get(number), of_nodes.get(node_set)
        stored = source.timelines.get(name)
        if stored and stored.is_of(csc, own and own.values, theirs and theirs.values):
            csc = stored.csc
        elif own or theirs:
            times = own.read(csc.num_edges, "edges") if own else None
            csc = derive(in_time_order, csc, times, node_times[node_set], threads)
        topology.append(csc)
    return topology, node_times


def _find(source: Source, data: PygData, names: Sequence[str]) -> tuple[dict[int, _Named], ...]:
    """By node set, and by edge set."""
    found: tuple[dict[int, _Named], ...] = {}, {}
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
                earlier := found[per_edge].setdefault(number, _Named(name, store[name])).name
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
