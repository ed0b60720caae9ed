"""Decides where rows go, from their sizes and a budget alone. Nothing here measures or moves."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

from stoker.runtime.errors import InputError
from stoker.runtime.memory import format_size

# Of the host memory that the graph leaves over, the part for caches. The rest is for batches.
_CACHE_SHARE = 0.6
# Edges that fit stay whole unless they leave less than this of the budget to the attributes: rows
# on disk share their reads with other batches, but lists cannot.
_LEAST_ATTRIBUTE_SHARE = 0.1
# Of the room that edges on disk leave, the part for their lists: alone, and beside rows on disk.
_LIST_SHARE = 0.75
_SHARED_LIST_SHARE = 0.5
# A smaller part stays in memory regardless, since reading it from disk would save nothing.
_SMALL_BYTES = 1 << 20
# Of the room that a cache could have, the parts that are worth timing.
_TRIAL_CACHE_SHARES = (0.5, 0.25, 0.1)

Tier = Literal["device", "pinned", "host", "disk"]


@dataclass(frozen=True)
class Part:
    nbytes: int
    stored: bool
    """Whether it maps a store. If not, it is in memory already and costs nothing to leave there."""
    index: int = 0
    """The bytes that are in memory even when it is on disk, such as the edges' offsets."""


@dataclass(frozen=True)
class Budget:
    """What a plan may use, and the processes that it is for."""

    memory: int
    """Bytes of one machine's."""
    gpu_memory: int | None = None
    """Bytes of each GPU's; None if there is none that Stoker can use."""
    can_pin: bool = True
    local: int = 1
    """How many use this machine's memory."""
    world: int = 1
    """How many make their tables together; 1 if each is on its own."""
    peer_access: bool = False
    windows: bool = True
    """Whether batches share their reads from disk."""

    def for_part(self) -> "Budget":
        """Ranks that hold parts share no memory, and each reads a batch's rows at a time."""
        return replace(self, memory=self.memory // self.local, local=1, windows=False)


@dataclass(frozen=True)
class Place:
    tier: Tier
    layout: str = "replicated"
    cache: int = 0

    @property
    def location(self) -> str:
        """As a `Table` names it."""
        return "host" if self.tier == "pinned" else self.tier


@dataclass(frozen=True)
class Plan:
    topology: Place
    attributes: dict[Hashable, Place]
    queue_bytes: int = 0

    @property
    def backend(self) -> str:
        return "cuda" if self.topology.tier in ("device", "pinned") else "cpu"

    def without(self, nbytes: int) -> "Plan":
        """With so much less memory, which the queue and the cache of lists give up by size."""
        room = self.queue_bytes + self.topology.cache
        left = max(0, room - nbytes)
        edges = replace(self.topology, cache=self.topology.cache * left // max(room, 1))
        return replace(self, topology=edges, queue_bytes=left - edges.cache)


def plan(topology: Part, attributes: dict[Hashable, Part], budget: Budget) -> Plan:
    """For the GPU's sampler if it could read everything, and otherwise for the CPU's."""
    return _for_gpu(topology, attributes, budget) or _for_cpu(topology, attributes, budget)


def prepares_in_memory(topology: Part, added: int, budget: Budget) -> bool:
    """Whether the arrays that a kind of draw adds to the edges are made in memory, or in files.

    Each rank makes its own, and making them at once takes as much again.
    """
    peak = topology.nbytes + 2 * added * budget.local
    return not topology.stored or peak <= budget.memory * (1 - _LEAST_ATTRIBUTE_SHARE)


def place_converted(rows: Part, topology: Part, budget: Budget) -> Place:
    """Where one process writes an attribute in a new type: to the host, or else to disk.

    On the host it is a part like any other, which a later plan may move.
    """
    return _for_cpu(topology, {"": rows}, replace(budget, world=1)).attributes[""]


def place_written(nbytes: int, budget: Budget) -> Place:
    """Where rows go that are computed or trained, and so can have no cache."""
    if budget.gpu_memory is not None and nbytes <= budget.gpu_memory:
        return Place("device")
    # Mapped rows count as free memory, so those that these are computed from need room too.
    return Place("host" if 2 * nbytes <= budget.memory else "disk")


def alternatives(nbytes: int, topology: Part, budget: Budget) -> list[Place]:
    """The places that fit an attribute of this size, for whoever would time them."""
    gpu = budget.gpu_memory is not None
    on_host = budget.memory - topology.nbytes
    on_gpu = (budget.gpu_memory or 0) - topology.nbytes

    def cached(tier: Tier, layout: str, room: int) -> list[Place]:
        sizes = {int(min(nbytes, room) * share) for share in _TRIAL_CACHE_SHARES}
        useful = sorted((size for size in sizes if size >= _SMALL_BYTES), reverse=True)
        return [Place(tier, layout, size) for size in (*useful, 0)]

    places = [Place("device")] * (gpu and nbytes <= on_gpu)
    if nbytes <= on_host:
        places += cached("pinned" if gpu else "host", "continuous", on_gpu)
    else:
        places += cached("disk", "continuous", on_host // budget.local)
    if budget.world > 1:
        tier: Tier = "device" if gpu else "host"
        room = on_gpu if gpu else on_host // budget.local
        if nbytes // budget.local <= room and (budget.peer_access or not gpu):
            places += [Place(tier, "chunked"), Place(tier, "continuous")]
        if (left := room - nbytes // budget.world) >= 0:
            places += cached(tier, "distributed", left)
    return list(dict.fromkeys(places))


def _for_gpu(topology: Part, attributes: dict[Hashable, Part], budget: Budget) -> Plan | None:
    """Fills the GPUs and pins the rest, for the GPU sampler. None if the rest does not fit."""
    if (gpu_memory := budget.gpu_memory) is None:
        return None
    pinned = Place("pinned", "continuous" if budget.world > 1 else "replicated")
    home = Place("device") if topology.nbytes <= gpu_memory else pinned
    choices = [(Place("device"), 1.0)]
    if budget.world > 1:
        choices += [(Place("device", "chunked"), 1 / budget.local)] * budget.peer_access
        choices += [(Place("device", "distributed"), 1 / budget.world)]
    places, room = _fill(
        attributes, gpu_memory - topology.nbytes * (home != pinned), choices, pinned
    )
    on_host = sum(part.nbytes for key, part in attributes.items() if places[key] == pinned)
    on_host += topology.nbytes * (home == pinned)
    if on_host * (1 if budget.world > 1 else budget.local) > budget.memory * budget.can_pin:
        return None
    return Plan(home, _with_caches(attributes, places, room))


def _for_cpu(topology: Part, attributes: dict[Hashable, Part], budget: Budget) -> Plan:
    """Keeps in memory what fits here or across the machines, and reads the rest from its store.

    The ranks of a machine share what they map, but each has its own caches and queue.
    """
    movable = {k: p for k, p in attributes.items() if p.stored and p.nbytes >= _SMALL_BYTES}
    whole = _keeps_edges(topology, sum(part.nbytes for part in movable.values()), budget)
    room = budget.memory - (topology.nbytes * topology.stored if whole else topology.index)
    if room < 0:
        raise InputError(
            f"the offsets of the graph's edges need {format_size(topology.index)} of memory, but "
            f"the budget is {format_size(budget.memory)}; free some, or raise it with --memory "
            "(memory= in Python)"
        )
    choices = [(Place("host"), 1.0)]
    if budget.world > budget.local:
        choices += [(Place("host", "distributed"), budget.local / budget.world)]
    places, room = _fill(movable, room, choices, Place("disk"))
    on_disk = [movable[key] for key, place in places.items() if place.tier == "disk"]
    room = max(0, room // budget.local - sum(part.index for part in on_disk))
    edges = Place("host")
    if not whole:
        wanted = int(room * (_SHARED_LIST_SHARE if on_disk else _LIST_SHARE))
        # A cached list has an offset of its own.
        edges = Place("disk", cache=min(wanted, topology.nbytes + topology.index))
    room -= edges.cache
    # Of a little memory, a window of batches makes better use than a cache does.
    windowed = sum(part.nbytes for part in on_disk) * budget.windows
    share = min(_CACHE_SHARE, room / windowed if windowed else 1)
    places = _with_caches(movable, places, int(room * share))
    queue = room - sum(place.cache for place in places.values())
    return Plan(edges, dict.fromkeys(attributes, Place("host")) | places, queue)


def _keeps_edges(topology: Part, attribute_bytes: int, budget: Budget) -> bool:
    """Ranks share whole edges but not a cache of them, so they keep all that fit."""
    yields = budget.local == 1 and topology.nbytes >= _SMALL_BYTES
    claimed = min(attribute_bytes, budget.memory * _LEAST_ATTRIBUTE_SHARE) if yields else 0
    return not topology.stored or topology.nbytes + claimed <= budget.memory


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
