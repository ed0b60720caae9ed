"""Decides where a graph's parts go, from their sizes and the budgets alone."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

from stoker.runtime.errors import InputError
from stoker.runtime.memory import format_size

# Of the host memory that the graph leaves over, the part for caches. The rest is for batches.
_CACHE_SHARE = 0.6
# A smaller part stays in memory regardless, since reading it from disk would save nothing.
_SMALL_BYTES = 1 << 20

Tier = Literal["device", "pinned", "host", "disk"]


@dataclass(frozen=True)
class Part:
    nbytes: int
    stored: bool
    """Whether it maps a store. If not, it is in memory already and costs nothing to leave there."""


@dataclass(frozen=True)
class Job:
    """The processes that a plan is for."""

    local: int = 1
    """How many use this machine's memory."""
    world: int = 1
    """How many make their tables together; 1 if each is on its own."""
    peer_access: bool = False


@dataclass(frozen=True)
class Place:
    tier: Tier
    layout: str = "replicated"
    cache: int = 0


@dataclass(frozen=True)
class Plan:
    topology: Place
    attributes: dict[Hashable, Place]
    queue_bytes: int = 0

    @property
    def backend(self) -> str:
        return "cuda" if self.topology.tier in ("device", "pinned") else "cpu"


def plan_for_gpu(
    topology: Part, attributes: dict[Hashable, Part], memory: int, gpu_memory: int, job: Job
) -> Plan | None:
    """Fills the GPUs and pins the rest, for the GPU sampler. None if the rest does not fit."""
    pinned = Place("pinned", "continuous" if job.world > 1 else "replicated")
    home = Place("device") if topology.nbytes <= gpu_memory else pinned
    choices = [(Place("device"), 1.0)]
    if job.world > 1:
        choices += [(Place("device", "chunked"), 1 / job.local)] * job.peer_access
        choices += [(Place("device", "distributed"), 1 / job.world)]
    places, room = _fill(
        attributes, gpu_memory - topology.nbytes * (home != pinned), choices, pinned
    )
    on_host = sum(part.nbytes for key, part in attributes.items() if places[key] == pinned)
    on_host += topology.nbytes * (home == pinned)
    if on_host * (1 if job.world > 1 else job.local) > memory:
        return None
    return Plan(home, _with_caches(attributes, places, room))


def plan_for_cpu(topology: Part, attributes: dict[Hashable, Part], memory: int, job: Job) -> Plan:
    """Keeps in memory what fits here or across the machines, and reads the rest from its store.

    The ranks of a machine share what they map, but each has its own caches and queue.
    """
    room = memory - topology.nbytes * topology.stored
    if room < 0:
        raise InputError(
            f"the graph's edges need {format_size(topology.nbytes)} of memory, but the budget is "
            f"{format_size(memory)}; free some, or raise it with --memory (memory= in Python)"
        )
    movable = {k: p for k, p in attributes.items() if p.stored and p.nbytes >= _SMALL_BYTES}
    choices = [(Place("host"), 1.0)]
    if job.world > job.local:
        choices += [(Place("host", "distributed"), job.local / job.world)]
    places, room = _fill(movable, room, choices, Place("disk"))
    places = _with_caches(movable, places, int(room / job.local * _CACHE_SHARE))
    queue = room // job.local - sum(place.cache for place in places.values())
    return Plan(Place("host"), dict.fromkeys(attributes, Place("host")) | places, queue)


def _fill(
    parts: dict[Hashable, Part], room: int, choices: list[tuple[Place, float]], otherwise: Place
) -> tuple[dict[Hashable, Place], int]:
    """Gives each part, smallest first, the first place whose share fits; and the room left."""
    places = {}
    for key in sorted(parts, key=lambda key: parts[key].nbytes):
        costs = ((place, int(parts[key].nbytes * share)) for place, share in choices)
        places[key], cost = next((choice for choice in costs if choice[1] <= room), (otherwise, 0))
        room -= cost
    return places, room


def _with_caches(
    parts: dict[Hashable, Part], places: dict[Hashable, Place], room: int
) -> dict[Hashable, Place]:
    """Splits `room` among the parts that are slow to read, by their size."""
    slow = {
        key: parts[key].nbytes
        for key, place in places.items()
        if place.tier in ("pinned", "disk") or place.layout == "distributed"
    }
    total = sum(slow.values())
    return places | {
        key: replace(places[key], cache=room * size // total) for key, size in slow.items()
    }
