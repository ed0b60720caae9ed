"""GraphSAGE's layer (Hamilton et al., 2017)."""

from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import Adj, OptPairTensor, Size

from stoker.nn.block import Block
from stoker.nn.conv import BlockConv, block_size, weight_of
from stoker.nn.functional import (
    Activation,
    aggregate,
    aggregate_linear,
    aggregates_first,
    finish,
    linear,
    precision,
)
from stoker.nn.rows import Rows, gathered
from stoker.sampling.layout import Extent


class SAGEConv(BlockConv, torch_geometric.nn.SAGEConv):
    """PyG's `SAGEConv`, with the same arguments, results and `state_dict`."""

    aggregations = (SumAggregation, MeanAggregation)

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if not self.covers(x_source, edge_index):
            out: Tensor = super().forward(x, edge_index, size)
            return out
        block = Block.of(edge_index, *block_size(x_source, x_target, size))
        if x_source is x_target:
            return self.convolve(x_source, block, None)
        return self._bipartite(x_source, x_target, block, None)

    def fixed_aggr(self, batch: Data) -> str | None:
        return None if self.project else "mean" if self.averages() else "sum"

    def block_rule(self) -> tuple[object, ...]:
        return ("sage",)

    def block_of(self, batch: Data, extent: Extent) -> Block:
        return Block.of_batch(batch, extent, looped=False)

    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        if self.project or self.normalize or not aggregates_first(x, block, self.out_channels):
            x = gathered(x, precision(x))
            return self._bipartite(x, x[: block.num_targets], block, then)
        parts: Any = self._modules  # Attribute access would cost a call each.
        neighbours = parts["lin_l"]
        weight = weight_of(neighbours, x)
        if self.root_weight:
            weight = torch.cat([weight, weight_of(parts["lin_r"], x)], dim=1)
        options = {"mean": self.averages(), "with_roots": self.root_weight}
        return aggregate_linear(x, block, weight, neighbours.bias, then, **options)

    def _bipartite(
        self, x: Tensor, x_target: Tensor | None, block: Block, then: Activation | None
    ) -> Tensor:
        if self.project:
            x = linear(x, weight_of(self.lin, x), self.lin.bias, Activation(dropout=0.0))
        weight, bias, mean = weight_of(self.lin_l, x), self.lin_l.bias, self.averages()
        if aggregates_first(x, block, self.out_channels):
            out = linear(aggregate(x, block, mean=mean), weight)
        else:
            out = aggregate(linear(x, weight), block, mean=mean).flatten(1)
        if self.root_weight and x_target is not None:
            out = out + linear(x_target, weight_of(self.lin_r, x_target))
        if self.normalize:
            return finish(F.normalize(finish(out, bias, None), dim=-1), None, then)
        return finish(out, bias, then)
