"""What a sampler is asked for and what it gives back, on the CPU and the GPU alike."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor
from torch.cuda import Event

from stoker.runtime.stages import BatchStages
from stoker.sampling.attributes import Slot


@dataclass
class Request:
    """One batch to make. Its tensors are on the CPU."""

    seeds: list[Tensor]
    key: int
    excluded: list[Tensor] = field(default_factory=list)
    """Empty, or for each edge set the sorted (destination, source) pairs to leave out."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """What the loader wants back with the sample; its tensors travel with the batch."""
    times: Tensor | None = None
    """When sampling by time, that of each seed, over all node sets."""
    foreseeable: bool = False
    """Whether the pass's requests were settled when it began, so that asking early changes none."""


class Sizes(NamedTuple):
    nodes: list[list[int]]
    """By node set: the seeds, then each hop's new nodes."""
    edges: list[list[int]]
    """By edge set and hop."""


@dataclass
class Sample:
    """Lists are by node set or edge set."""

    inputs: dict[str, Any]
    sizes: Sizes | None
    """None unless the edges are grouped by the hop that drew them."""
    node_ids: list[Tensor]
    groups: list[Tensor]
    """If disjoint, the seed that each node grew from; otherwise an empty list."""
    edge_index: list[Tensor]
    edge_ids: list[Tensor]
    offsets: Tensor | None = None
    """With a single edge set, where the edges into each node that was expanded begin and end."""
    columns: dict[Slot, Tensor] = field(default_factory=dict)
    cost: BatchStages = field(default_factory=BatchStages)
    unnumbered: set[int] = field(default_factory=set)
    """The edge sets whose `edge_ids` mean nothing, and which so have no attributes."""
    own: bool = True
    """False if a user's code made it or had it, so that nothing is known of its order."""
    ready: Event | None = None
    """Follows the last write to a sample on the side stream."""

    def ids_for(self, slot: Slot) -> Tensor:
        return (self.edge_ids if slot.per_edge else self.node_ids)[slot.set]

    def structure(self) -> list[Tensor]:
        offsets = [] if self.offsets is None else [self.offsets]
        return [*self.node_ids, *self.groups, *self.edge_index, *self.edge_ids, *offsets]

    def tensors(self) -> Iterator[Tensor]:
        yield from (*self.structure(), *self.columns.values())
        yield from (value for value in self.inputs.values() if isinstance(value, Tensor))

    def move(self, large: Callable[[Tensor], Tensor], small: Callable[[Tensor], Tensor]) -> None:
        """Replaces the sampler's tensors through `large`, and the request's through `small`."""
        for tensors in (self.node_ids, self.groups, self.edge_index, self.edge_ids):
            tensors[:] = map(large, tensors)
        self.offsets = None if self.offsets is None else large(self.offsets)
        self.columns = {slot: large(rows) for slot, rows in self.columns.items()}
        self.inputs = {k: small(v) if isinstance(v, Tensor) else v for k, v in self.inputs.items()}


def total_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
