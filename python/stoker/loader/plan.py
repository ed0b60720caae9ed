"""Decides where a graph's parts go, from their sizes and the budgets alone."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from stoker.errors import InputError
from stoker.memory import format_size

# Of the host memory that the graph leaves over, the part for caches. The rest is for queued batches.
_CACHE_SHARE = 0.6
# A smaller part stays in memory regardless, since reading it from disk would save nothing.
_SMALL_BYTES = 1 << 20

Tier = Literal["device", "pinned", "host", "disk"]


@dataclass(frozen=True)
class Part:
    name: str
    nbytes: int
    stored: bool
    """Whether it maps a store. If not, it is in memory already and costs nothing to leave there."""


@dataclass(frozen=True)
class Place:
    tier: Tier
    cache: int = 0


@dataclass(frozen=True)
class Plan:
    topology: Place
    attributes: dict[Hashable, Place]
    queue_bytes: int

    @property
    def backend(self) -> str:
        return "cuda" if self.topology.tier in ("device", "pinned") else "cpu"


def plan_for_gpu(
    topology: Part, attributes: dict[Hashable, Part], memory: int, gpu_memory: int
) -> Plan | None:
    """Fills the GPU and pins the rest, for the GPU sampler. None if the rest does not fit."""
    home: Tier = "device" if topology.nbytes <= gpu_memory else "pinned"
    room = gpu_memory - topology.nbytes * (home == "device")
    places, _ = _fill(attributes, room, "device", "pinned", cache_share=1)
    pinned = [part.nbytes for key, part in attributes.items() if places[key].tier == "pinned"]
    if sum(pinned) + topology.nbytes * (home == "pinned") > memory:
        return None
    return Plan(Place(home), places, 0)


def plan_for_cpu(
    topology: Part, attributes: dict[Hashable, Part], memory: int, ranks: int = 1
) -> Plan:
    """Keeps in host memory what fits, and reads the rest from its store.

    The ranks of a machine share what they map, but each has its own caches and queue.
    """
    room = memory - topology.nbytes * topology.stored
    if room < 0:
        raise InputError(
            f"the graph's edges need {format_size(topology.nbytes)} of memory, but the budget is "
            f"{format_size(memory)}; free some, or raise it with --memory (memory= in Python)"
        )
    movable = {k: p for k, p in attributes.items() if p.stored and p.nbytes >= _SMALL_BYTES}
    places, room = _fill(movable, room, "host", "disk", _CACHE_SHARE / ranks)
    cached = sum(place.cache for place in places.values())
    places = dict.fromkeys(attributes, Place("host")) | places
    return Plan(Place("host"), places, room // ranks - cached)


def _fill(
    parts: dict[Hashable, Part], room: int, fast: Tier, slow: Tier, cache_share: float
) -> tuple[dict[Hashable, Place], int]:
    """Puts the smallest parts in the fast tier. The others' caches get a share of what is left."""
    places = {}
    for key in sorted(parts, key=lambda key: parts[key].nbytes):
        if parts[key].nbytes <= room:
            places[key] = Place(fast)
            room -= parts[key].nbytes
    rest = {key: part.nbytes for key, part in parts.items() if key not in places}
    for key, nbytes in rest.items():
        places[key] = Place(slow, int(room * cache_share * nbytes / sum(rest.values())))
    return places, room
