"""What a user asks of a sampler, checked once and then passed on whole."""

import operator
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
    temporal_strategy: InitVar[str] = "uniform"
    time_attr: InitVar[str | None] = None
    weight_attr: str | None = None
    directed: InitVar[bool] = True
    labor: bool = False
    last_hop: LastHop | None = None

    def __post_init__(self, temporal_strategy: str, time_attr: str | None, directed: bool) -> None:
        strategy = None if temporal_strategy == "uniform" else temporal_strategy
        refuse(time_attr=time_attr, temporal_strategy=strategy)
        self.num_neighbors = _read_fanouts(self.num_neighbors)
        self.replace, self.disjoint = bool(self.replace), bool(self.disjoint)
        self.subgraph_type = SubgraphType(self.subgraph_type) if directed else SubgraphType.induced
        self.labor = bool(self.labor)
        if self.labor and (self.replace or self.weight_attr is not None):
            other = "replace=True" if self.replace else "weight_attr"
            raise InputError(
                f"labor=True draws uniformly and without replacement; leave out {other}, or labor"
            )
        if self.last_hop is not None:
            self._check_last_hop()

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


def refuse(**arguments: Any) -> None:
    """Names the first of these PyG arguments that was given."""
    for name, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"Stoker does not implement the argument {name}")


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
