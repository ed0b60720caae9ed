"""Attention whose ranking of neighbours depends on the target (Brody et al., 2022)."""

from typing import Any

import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj, OptTensor, PairTensor
from torch_geometric.utils import add_self_loops, remove_self_loops

from stoker.nn.block import Block
from stoker.nn.conv import BlockConv, weight_of
from stoker.nn.functional import (
    Activation,
    aggregate,
    attend_to_pairs,
    drop_weights,
    finish,
    linear,
    precision,
)
from stoker.nn.rows import Rows, gathered
from stoker.sampling.layout import Extent


class GATv2Conv(BlockConv, torch_geometric.nn.GATv2Conv):
    """PyG's `GATv2Conv`, with the same arguments, results and `state_dict`."""

    def forward(  # type: ignore[override]
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        # Edge features are projected to a row per edge, which leaves the kernels nothing to save.
        if edge_attr is not None or x_target is None or not self.covers(x_source, edge_index):
            # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
            pyg: Any = super()
            out: Tensor = pyg.forward(x, edge_index, edge_attr, return_attention_weights)
            return out
        nodes = x_source.size(0), x_target.size(0)
        loops = min(nodes) if self.add_self_loops else None
        if loops is not None and return_attention_weights:  # They must exist as PyG makes them.
            edge_index, _ = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=loops)
            loops = None
        block = Block.of(edge_index, *nodes, loops=loops)
        out, weights = self._attend(x_source, x_target, block, None)
        if return_attention_weights:
            return out, (edge_index, block.restored(weights).to(x_source.dtype))
        return out

    def block_rule(self) -> tuple[object, ...]:
        return "gat", self.add_self_loops

    def block_of(self, batch: Data, extent: Extent) -> Block:
        return Block.of_batch(batch, extent, looped=self.add_self_loops)

    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        x = gathered(x, precision(x))
        return self._attend(x, x[: block.num_targets], block, then)[0]

    def _attend(
        self, x: Tensor, x_target: Tensor, block: Block, then: Activation | None
    ) -> tuple[Tensor, Tensor]:
        """The output, and the weight of each edge and head."""
        sources = self._by_head(self.lin_l, x)
        shared = self.lin_r is self.lin_l and x_target is x
        targets = sources if shared else self._by_head(self.lin_r, x_target)
        weights = attend_to_pairs(sources, targets, self.att, block, self.negative_slope)
        weights = drop_weights(weights, self.dropout if self.training else 0.0)
        out = aggregate(sources, block.weighted(weights))
        out = out.flatten(1) if self.concat else out.mean(1)
        if self.res is not None:
            out = out + linear(x_target, weight_of(self.res, x_target))
        return finish(out, self.bias, then), weights

    def _by_head(self, layer: Any, x: Tensor) -> Tensor:
        return linear(x, weight_of(layer, x), layer.bias).view(-1, self.heads, self.out_channels)
