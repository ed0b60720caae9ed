"""The layer of the graph isomorphism network (Xu et al., 2019)."""

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import Adj, OptPairTensor, Size

from stoker.nn.block import Block
from stoker.nn.conv import BlockConv, block_size, weight_of
from stoker.nn.functional import Activation, aggregate, finish, linear
from stoker.nn.rows import Rows
from stoker.nn.stock import dense_layers, is_row_wise_network
from stoker.sampling.layout import Extent


class GINConv(BlockConv, torch_geometric.nn.GINConv):
    """PyG's `GINConv`, with the same arguments, results and `state_dict`."""

    aggregations = (SumAggregation, MeanAggregation)

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if not self.covers(x_source, edge_index):
            out: Tensor = super().forward(x, edge_index, size)
            return out
        block = Block.of(edge_index, *block_size(x_source, x_target, size))
        sums = aggregate(x_source, block, mean=self.averages()).flatten(1)
        return self._combine(sums, x_target, None)

    def may_skip_call(self) -> bool:
        return super().may_skip_call() and is_row_wise_network(self.nn)

    def fixed_aggr(self, batch: Data) -> str | None:
        return "mean" if self.averages() else "sum"

    def block_rule(self) -> tuple[object, ...]:
        return ("gin",)

    def block_of(self, batch: Data, extent: Extent) -> Block:
        return Block.of_batch(batch, extent, looped=False)

    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        sums, roots = aggregate(x, block, mean=self.averages(), with_roots=True).unbind(1)
        return self._combine(sums, roots, then)

    def _combine(self, sums: Tensor, roots: Tensor | None, then: Activation | None) -> Tensor:
        x = sums if roots is None else torch.addcmul(sums, roots, 1 + self.eps)
        if not (layers := dense_layers(self.nn)):
            return finish(self.nn(x), None, then)
        for index, (layer, rectified) in enumerate(layers, 1):
            ending = then if index == len(layers) else None
            ending = ending or (Activation(dropout=0.0) if rectified else None)
            x = linear(x, weight_of(layer, x), layer.bias, ending)
        return x
