"""Graph attention (Veličković et al., 2018)."""

from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size
from torch_geometric.utils import add_self_loops, remove_self_loops

from stoker.nn.block import Block
from stoker.nn.conv import BlockConv, block_size, weight_of
from stoker.nn.functional import (
    Activation,
    aggregate,
    aggregates_first,
    attend,
    drop_weights,
    finish,
    linear,
    precision,
    scorers,
)
from stoker.nn.ops.plain import scorer
from stoker.nn.rows import Rows, gathered
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Extent


class GATConv(BlockConv, torch_geometric.nn.GATConv):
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
            return out, (edge_index, block.restored(weights).to(x_source.dtype))
        return out

    def block_rule(self) -> tuple[object, ...]:
        return "gat", self.add_self_loops

    def block_of(self, batch: Data, extent: Extent) -> Block:
        return Block.of_batch(batch, extent, looped=self.add_self_loops)

    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        # Scores and sums, forward and backward, read each row four times: one copy pays.
        # With the axis of heads added once, the two gradients of x are also summed in place.
        x = gathered(x, precision(x)).unsqueeze(1)
        return self._combine(x, x, block.weighted(self._attend(x, x, None, block)), then)

    def _attend(
        self, x: Tensor, x_target: Tensor | None, edge_attr: Tensor | None, block: Block
    ) -> Tensor:
        scores = self._scores(x, x_target, block.num_targets)
        edge_scores = None
        if edge_attr is not None:
            edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
            edge_scores = self._scored(edge_attr, self.lin_edge, self.att_edge)
        weights = attend(scores, edge_scores, block, self.negative_slope)
        return drop_weights(weights, self.dropout if self.training else 0.0)

    def _scores(self, x: Tensor, x_target: Tensor | None, num_targets: int) -> Tensor:
        """Each node's as a source and as a target, as [nodes, 2, heads]."""
        if x_target is x and self.lin is not None:
            rows = scorers(self._by_head(self.lin, x), self.att_src, self.att_dst, precision(x))
            return linear(x, rows).view(-1, 2, self.heads)
        sources = self._scored(x, self.lin or self.lin_src, self.att_src)
        if x_target is None:
            targets = sources.new_zeros(num_targets, self.heads)
        else:
            targets = self._scored(x_target, self.lin or self.lin_dst, self.att_dst)
        nodes = max(sources.size(0), num_targets)
        return torch.stack(
            [F.pad(end, (0, 0, 0, nodes - end.size(0))) for end in (sources, targets)], dim=1
        )

    def _scored(self, x: Tensor, layer: torch.nn.Module | None, att: Tensor) -> Tensor:
        return linear(x, scorer(self._by_head(layer, x), att))

    def _by_head(self, layer: torch.nn.Module | None, x: Tensor) -> Tensor:
        return weight_of(layer, x).view(self.heads, self.out_channels, -1)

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
