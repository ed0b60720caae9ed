"""What a user asks of a sampler, checked once and then passed on whole."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import InitVar, dataclass
from typing import Any

from torch_geometric.sampler.base import NumNeighbors, SubgraphType

from stoker._native.engine import core
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device, gpu_of
from stoker.runtime.memory import parse_size
from stoker.sampling.last_hop import LastHop

_LARGEST_FANOUT = 2**31 - 1


@dataclass
class Options:
    """What to sample, by PyG's names and in its order. With the request, they decide a batch."""

    num_neighbors: Any
    """Becomes a `NumNeighbors`."""
    replace: bool = False
    subgraph_type: SubgraphType | str = SubgraphType.directional
    """Becomes a `SubgraphType`."""
    disjoint: bool = False
    temporal_strategy: str = "uniform"
    time_attr: str | Sequence[str] | None = None
    """Becomes a tuple of names, or None."""
    weight_attr: str | None = None
    directed: InitVar[bool] = True
    labor: bool = False
    last_hop: LastHop | None = None
    time_window: int | None = None
    strict_time: bool = False
    foreign: bool = False
    """Whether a user's sampler draws instead, by rules that may have time in them."""

    def __post_init__(self, directed: bool) -> None:
        self._check_time()
        self.num_neighbors = _read_fanouts(self.num_neighbors)
        self.replace, self.disjoint = bool(self.replace), bool(self.disjoint) or self.timed
        self.subgraph_type = SubgraphType(self.subgraph_type) if directed else SubgraphType.induced
        self.labor = bool(self.labor)
        if self.labor and (self.replace or self.weight_attr is not None):
            other = "replace=True" if self.replace else "weight_attr"
            raise InputError(
                f"labor=True draws uniformly and without replacement; leave out {other}, or labor"
            )
        if self.last_hop is not None:
            self._check_last_hop()

    @property
    def timed(self) -> bool:
        return self.time_attr is not None

    def _check_time(self) -> None:
        if self.temporal_strategy not in ("uniform", "last"):
            raise InputError(
                f"temporal_strategy is {self.temporal_strategy!r}, but must be 'uniform' or 'last'"
            )
        if self.time_attr is None:
            return require_no_time(
                temporal_strategy=self.temporal_strategy == "last",
                time_window=self.time_window is not None,
                strict_time=self.strict_time,
            )
        names = self.time_attr if isinstance(self.time_attr, list | tuple) else [self.time_attr]
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"time_attr is {self.time_attr!r:.60}, but must name attributes")
        self.time_attr, self.strict_time = tuple(map(str, names)), bool(self.strict_time)
        if self.time_window is not None:
            self.time_window = _read_window(self.time_window)
        return None

    def _check_last_hop(self) -> None:
        if not isinstance(self.last_hop, LastHop):
            raise InputError(f"last_hop is {self.last_hop!r:.60}, but must be a stoker.LastHop")
        fanouts = self.num_neighbors.values
        if not isinstance(fanouts, list) or fanouts[-1:] != [-1] or 0 in fanouts:
            raise InputError(
                f"num_neighbors is {fanouts}, but with last_hop it must be a list that ends in -1 "
                "and has no 0"
            )
        self.require_no_last_hop(
            weight_attr=self.weight_attr is not None,
            time_attr=self.timed,
            subgraph_type=self.subgraph_type != SubgraphType.directional,
        )

    def require_no_last_hop(self, **given: bool) -> None:
        """These arguments change the edges or features that a last hop would have."""
        for name, is_given in given.items():
            if is_given and self.last_hop is not None:
                raise InputError(f"last_hop is not exact with {name}; leave one of them out")


@dataclass
class Resources:
    """What a sampler may use: processors, memory and ranks. They never change a batch."""

    device: Device = None
    threads: int | None = None
    prefetch: int | None = None
    memory: int | str | None = None
    gpu_memory: int | str | None = None
    distributed: bool = False

    def __post_init__(self) -> None:
        for name, count in (("threads", self.threads), ("prefetch", self.prefetch)):
            if count is not None and not (isinstance(count, int) and 1 <= count <= 4096):
                raise InputError(f"{name} is {count!r}, but must be from 1 to 4096")
        gpu_of(self.device)
        for name, size in (("memory", self.memory), ("gpu_memory", self.gpu_memory)):
            if size is not None:
                parse_size(size, name)

    @property
    def cores(self) -> int:
        return self.threads or core.usable_cores()


def require_no_time(**given: bool) -> None:
    """For where there is no `time_attr`, without which these arguments mean nothing."""
    for name, is_given in given.items():
        if is_given:
            raise InputError(f"{name} needs time_attr, the name of the nodes' or the edges' times")


def _read_window(value: Any) -> int:
    with suppress(TypeError):
        if 0 <= (window := operator.index(value)) < 2**63:
            return window
    raise InputError(
        f"time_window is {value!r}, but must be an integer from 0 to 2^63 - 1, in the unit of "
        "the times"
    )


def _read_fanouts(num_neighbors: Any) -> NumNeighbors:
    if isinstance(num_neighbors, NumNeighbors):
        values, default = num_neighbors.values, num_neighbors.default
    else:
        values, default = num_neighbors, None
    if isinstance(values, dict):
        by_type: dict[Any, list[int]] = {
            name: _fanouts(each, f"num_neighbors[{name!r}]") for name, each in values.items()
        }
        return NumNeighbors(by_type, default and _fanouts(default, "num_neighbors.default"))
    return NumNeighbors(_fanouts(values, "num_neighbors"))


def _fanouts(values: Any, name: str) -> list[int]:
    try:
        fanouts = [operator.index(value) for value in values]
    except TypeError:
        raise InputError(f"{name} is {values!r}, but must list a whole number per hop") from None
    for hop, fanout in enumerate(fanouts):
        if not -1 <= fanout <= _LARGEST_FANOUT:
            raise InputError(
                f"{name}[{hop}] is {fanout}, but a fanout is 0 to {_LARGEST_FANOUT}, or -1 for all "
                "neighbours"
            )
    return fanouts
