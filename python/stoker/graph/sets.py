"""The node sets and edge sets that a graph is made of."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph.ids import OriginalIds, integers_among
from stoker.graph.part import Held
from stoker.graph.remote import Remote
from stoker.graph.timeline import Timeline
from stoker.graph.topology import Csc
from stoker.runtime.pickling import Portable
from stoker.store.columns import EDGE_NAMES, NODE_NAMES, Column, Columns, Kind, Origin
from stoker.table import Table

EdgeType = tuple[str, str, str]


class _Set(Portable, Columns):
    def described(self) -> dict[str, Column]:
        entries = super().described().items()
        return {name: column for name, column in entries if _fits(column, self.attributes[name])}


def _fits(column: Column, values: Any) -> bool:
    """Whether these can be the values that the fields describe, or have replaced them."""
    if not column.fields:
        return True
    floats = column.kind in (Kind.NUMBER, Kind.MIXED)
    width = sum(field.width for field in column.fields)
    return width == math.prod(values.shape[1:]) and (values.dtype.is_floating_point or not floats)


@dataclass(eq=False)
class NodeSet(_Set):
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
    origin: Origin | None = None

    usual_names = NODE_NAMES

    def original_ids(self, positions: Tensor) -> list[int] | list[str]:
        """Return these nodes' ids in the files they came from, or else their positions."""
        rows = positions.numpy(force=True)
        return self.ids.take(rows) if self.ids else list(rows.tolist())

    def find(self, ids: Iterable[Any]) -> NDArray[np.int64]:
        """Return the positions of the nodes that have these original ids, or -1."""
        if self.ids:
            return self.ids.find(ids)
        numbers, whole = integers_among(ids)
        return np.where(whole & (numbers >= 0) & (numbers < self.num_nodes), numbers, -1)


@dataclass(eq=False)
class EdgeSet(_Set):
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
Contents = tuple[dict[str, NodeSet], dict[EdgeType, EdgeSet], bool, dict[str, Any]]


def widened(value: Any) -> Any:
    """Return the rows of a Table or a Remote as a tensor, and anything else as it is."""
    if isinstance(value, Held):
        raise value.refusal()
    return (
        value.gather(torch.arange(value.shape[0])) if isinstance(value, Table | Remote) else value
    )
