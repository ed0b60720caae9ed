"""Graph attention (Veličković et al., 2018)."""

from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size
from torch_geometric.utils import add_self_loops, remove_self_loops

from stoker.nn.block import Block
from stoker.nn.conv import FusedConv, block_size, weight_of
from stoker.nn.functional import (
    Activation,
    aggregate,
    aggregates_first,
    attend,
    finish,
    linear,
    precision,
)
from stoker.nn.rows import Rows, gathered
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Extent


class GATConv(FusedConv, torch_geometric.nn.GATConv):
    """PyG's `GATConv`, with the same arguments, results and `state_dict`."""

    def forward(  # type: ignore[override]
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if not self.covers(x_source, edge_index):
            # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
            pyg: Any = super()
            out: Tensor = pyg.forward(x, edge_index, edge_attr, size, return_attention_weights)
            return out
        nodes = block_size(x_source, x_target, size)
        loops = min(nodes) if self.add_self_loops else None
        if self.lin_edge is None:
            edge_attr = None
        if edge_attr is not None and edge_attr.size(0) != edge_index.size(1):
            raise InputError(
                f"edge_attr has {edge_attr.size(0)} rows for {edge_index.size(1)} edges"
            )
        if loops is not None and (edge_attr is not None or return_attention_weights):
            # The loops need attributes or are returned, so they must exist as PyG makes them.
            edge_index, edge_attr = remove_self_loops(edge_index, edge_attr)
            edge_index, edge_attr = add_self_loops(edge_index, edge_attr, self.fill_value, loops)
            loops = None
        block = Block.of(edge_index, *nodes, loops=loops)
        weights = self._attend(x_source, x_target, edge_attr, block)
        out = self._combine(x_source, x_target, block.weighted(weights), None)
        if return_attention_weights:
            unsorted = torch.empty_like(weights).index_copy(0, block.order, weights)
            return out, (edge_index, unsorted.to(x_source.dtype))
        return out

    def block_rule(self) -> tuple[object, ...]:
        return "gat", self.add_self_loops

    def block_of(self, batch: Data, extent: Extent) -> Block:
        return Block.of_batch(batch, extent, looped=self.add_self_loops)

    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        # Scores and sums, forward and backward, read each row four times: one copy pays.
        # With the axis of heads added once, the two gradients of x are also summed in place.
        x = gathered(x).to(precision(x)).unsqueeze(1)
        return self._combine(x, x, block.weighted(self._attend(x, x, None, block)), then)

    def _attend(
        self, x: Tensor, x_target: Tensor | None, edge_attr: Tensor | None, block: Block
    ) -> Tensor:
        source = self._scorer(self.lin or self.lin_src, x, self.att_src)
        if x_target is None:
            source_scores = linear(x, source)
            target_scores = source_scores.new_zeros(block.num_targets, self.heads)
        else:
            target = self._scorer(self.lin or self.lin_dst, x_target, self.att_dst)
            if x_target is x:
                source_scores, target_scores = linear(x, torch.cat([source, target])).chunk(2, 1)
            else:
                source_scores, target_scores = linear(x, source), linear(x_target, target)
        edge_scores = None
        if edge_attr is not None:
            edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
            edge_scores = linear(edge_attr, self._scorer(self.lin_edge, edge_attr, self.att_edge))
        weights = attend(source_scores, target_scores, edge_scores, block, self.negative_slope)
        if self.training and self.dropout > 0:
            # No weight is negative, so this is dropout alone, and far quicker than torch's.
            weights = finish(weights, None, Activation(self.dropout))
        return weights

    def _scorer(self, layer: torch.nn.Module | None, x: Tensor, att: Tensor) -> Tensor:
        """`att · (W x)` is `(att W) · x`, so scores need no projected rows."""
        weight = weight_of(layer, x).view(self.heads, self.out_channels, -1)
        return (att.view(self.heads, self.out_channels, 1) * weight).sum(1)

    def _combine(
        self, x: Tensor, x_target: Tensor | None, block: Block, then: Activation | None
    ) -> Tensor:
        weight = weight_of(self.lin or self.lin_src, x)
        if aggregates_first(x, block, weight.size(0), self.heads):
            rows, weight = aggregate(x, block), weight.view(self.heads, self.out_channels, -1)
            if not self.concat:
                rows, weight = rows.flatten(1), weight.transpose(0, 1).flatten(1) / self.heads
            if self.res is None:
                return linear(rows, weight, self.bias, then)
            out = linear(rows, weight)
        else:
            out = aggregate(linear(x, weight).unflatten(1, (self.heads, -1)), block)
            out = out.flatten(1) if self.concat else out.mean(1)
        if self.res is not None and x_target is not None:
            out = out + linear(x_target[: block.num_targets], weight_of(self.res, x_target))
        return finish(out, self.bias, then)
