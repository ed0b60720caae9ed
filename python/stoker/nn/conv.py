"""What the three layers have in common."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from stoker.errors import InputError
from stoker.nn.block import Block
from stoker.nn.functional import Activation
from stoker.nn.hops import Extent
from stoker.nn.ops.native import DTYPES
from stoker.nn.rows import Rows, StoredRows


class FusedConv(MessagePassing):
    """A layer that a model can run on the part of a batch that it needs."""

    aggregations: ClassVar[tuple[str, ...]] = ("add", "sum")

    def covers(self, x: Rows, edge_index: object) -> bool:
        """Whether the kernels cover a call. PyG's own code computes the others."""
        return (
            self.aggr in self.aggregations
            and self.flow == "source_to_target"
            and not self.explain
            and isinstance(edge_index, Tensor)
            and edge_index.layout == torch.strided
            and (isinstance(x, StoredRows) or (x.layout == torch.strided and x.dim() == 2))
            and x.dtype in DTYPES
        )

    @abstractmethod
    def block_of(self, batch: Data, extent: Extent) -> Block:
        """A batch's first edges, as `convolve` takes them."""

    @abstractmethod
    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        """The output for the block's targets, which are the first rows of x."""


def block_size(
    x: Tensor, x_target: Tensor | None, size: tuple[int | None, int | None] | None
) -> tuple[int, int]:
    """How many sources and targets a call has, by PyG's rules."""
    rows = x.size(0), None if x_target is None else x_target.size(0)
    stated = size or (None, None)
    for actual, expected in zip(rows, stated, strict=True):
        if actual is not None and expected is not None and actual != expected:
            raise InputError(f"size is {size}, but x has {actual} rows, not {expected}")
    return rows[0], next(n for n in (rows[1], stated[1], rows[0]) if n is not None)


def weight_of(layer: Any, x: Rows) -> Tensor:
    """The weight of PyG's `Linear` for x. A layer made with `in_channels=-1` gets it now."""
    width = x.shape[-1]
    if layer.in_channels <= 0:
        layer(torch.empty(0, width, dtype=layer.weight.dtype, device=x.device))
    if layer.in_channels != width:
        raise InputError(f"x has {width} features, but the layer takes {layer.in_channels}")
    weight: Tensor = layer.weight
    return weight
