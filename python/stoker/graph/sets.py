"""The node sets and edge sets that a graph is made of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph.remote import Remote
from stoker.graph.timeline import Timeline
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable
from stoker.store.columns import EDGE_NAMES, NODE_NAMES, Column, Columns
from stoker.table import Table

EdgeType = tuple[str, str, str]


@dataclass(eq=False)
class OriginalIds(Portable):
    """The names that nodes had in the user's files: integers, or UTF-8 bytes cut at `offsets`."""

    values: NDArray[Any]
    offsets: NDArray[np.int64] | None = None

    def take(self, positions: NDArray[np.int64]) -> list[Any]:
        if self.offsets is None:
            return list(self.values[positions].tolist())
        starts, ends = self.offsets[positions].tolist(), self.offsets[positions + 1].tolist()
        text = self.values.data
        return [str(text[a:b], "utf-8", "replace") for a, b in zip(starts, ends, strict=True)]

    def only(self, positions: NDArray[np.int64]) -> "OriginalIds":
        if self.offsets is None:
            return OriginalIds(self.values[positions])
        starts, ends = self.offsets[positions], self.offsets[positions + 1]
        if ((starts < 0) | (starts > ends) | (ends > len(self.values))).any():
            raise InputError("the nodes' ids are damaged; `stoker info --verify` checks a store")
        offsets = np.concatenate([[0], np.cumsum(ends - starts)])
        places = np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])
        return OriginalIds(self.values[places], offsets)


@dataclass(eq=False)
class NodeSet(Portable, Columns):
    """Nodes of one type, numbered from 0."""

    num_nodes: int
    attributes: dict[str, Any] = field(default_factory=dict)
    """Tensors, or Tables, with a row per node: usually `x`, `y` (-1 is unlabelled) and masks."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Attributes that are not tensors with a row per node."""
    ids: OriginalIds | None = None
    class_names: list[str] | None = None
    """What each label stands for, if not for itself."""
    schema: dict[str, Column] = field(default_factory=dict)
    """Roles and kinds, where PyG's names for the attributes do not give them."""

    usual_names = NODE_NAMES

    def original_ids(self, positions: Tensor) -> list[int] | list[str]:
        """Return these nodes' ids in the files they came from, or else their positions."""
        rows = positions.numpy(force=True)
        return self.ids.take(rows) if self.ids else list(rows.tolist())


@dataclass(eq=False)
class EdgeSet(Portable, Columns):
    """Edges of one type. The sources of node i are `neighbors[offsets[i] : offsets[i + 1]]`."""

    offsets: Tensor
    neighbors: Tensor
    attributes: dict[str, Any] = field(default_factory=dict)
    """Tensors, or Tables, with a row per edge, in the order of `neighbors`."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Attributes that are not tensors with a row per edge."""
    schema: dict[str, Column] = field(default_factory=dict)
    """Roles and kinds, where PyG's names for the attributes do not give them."""
    timeline: Timeline | None = None

    usual_names = EDGE_NAMES

    @property
    def num_edges(self) -> int:
        return len(self.neighbors)

    def edge_index(self, num_sources: int) -> Tensor:
        """Return the edges as PyG holds them."""
        return Csc(num_sources, self.offsets, self.neighbors).edge_index()


# A graph's node sets, its edge sets, whether it is heterogeneous, and its own attributes.
Parts = tuple[dict[str, NodeSet], dict[EdgeType, EdgeSet], bool, dict[str, Any]]


def widened(value: Any) -> Any:
    """Return the rows of a Table or a Remote as a tensor, and anything else as it is."""
    return (
        value.gather(torch.arange(value.shape[0])) if isinstance(value, Table | Remote) else value
    )
