"""The node and edge attributes that a pass slices, and how each is sliced."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import TensorFrame

from stoker.graph.part import Held
from stoker.graph.shapes import sliced_dim
from stoker.graph.source import PygData, Source
from stoker.runtime.tensors import as_tensor
from stoker.table import Table


class Slot(NamedTuple):
    """Where an attribute is: under `key`, in the node or edge set of this number."""

    per_edge: bool
    set: int
    key: str


@dataclass
class Attribute:
    value: Any
    dim: int
    held: Held | None = None
    """On a part, what the value is only some rows of. They are not addressed by id."""

    def table(self) -> Table | None:
        """The value as a table, if the engine can gather it ahead of time."""
        if isinstance(self.value, Table):
            return self.value
        rows = self._tensor()
        if rows is None or self.dim != 0 or rows.requires_grad or rows.is_quantized:
            return None
        plain = type(rows) in (Tensor, torch.nn.Parameter) and rows.layout == torch.strided
        return Table.over(rows) if plain and (rows.is_cpu or rows.is_cuda) else None

    def select(self, ids: Tensor) -> Any:
        """Slices the value now, through torch, so that gradients flow and any layout works."""
        assert self.held is None
        if (rows := self._tensor()) is not None:
            ids = ids.to(rows.device)
            if rows.layout in (torch.strided, torch.sparse_coo):
                return rows.index_select(self.dim, ids)
            return rows.to_sparse_coo().index_select(self.dim, ids).to_sparse(layout=rows.layout)
        if isinstance(self.value, Table):
            return self.value.gather(ids)
        if isinstance(self.value, TensorFrame):
            return self.value[ids.to(self.value.device)]
        if isinstance(self.value, np.ndarray):
            return self.value.take(ids.cpu().numpy(), self.dim)
        if isinstance(self.value, list | tuple):
            return [self.value[position] for position in ids.tolist()]
        return self.value[ids.cpu()]

    def _tensor(self) -> Tensor | None:
        if isinstance(self.value, np.ndarray) and self.value.dtype.kind in "biufc":
            return as_tensor(self.value)
        return self.value if isinstance(self.value, Tensor) else None


def attributes_of(source: Source, data: PygData) -> dict[Slot, Attribute]:
    """Checks and lists the attributes as they are now."""
    found = {}
    for store, node_set, edge_set, keys in source.walk(data):
        for per_edge, number, names in ((False, node_set, keys.node), (True, edge_set, keys.edge)):
            for key in names:
                assert number is not None
                value = store[key]
                found[Slot(per_edge, number, key)] = (
                    Attribute(value.values, 0, value)
                    if isinstance(value, Held)
                    else Attribute(value, sliced_dim(store, key) or 0)
                )
    return found
