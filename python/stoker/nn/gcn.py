"""The graph convolution of Kipf and Welling (2017)."""

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor

from stoker.errors import InputError
from stoker.loader import whole_graph_degrees
from stoker.nn.block import Block
from stoker.nn.conv import FusedConv, weight_of
from stoker.nn.functional import (
    Activation,
    aggregate,
    aggregate_linear,
    aggregates_first,
    finish,
    linear,
)
from stoker.nn.hops import Extent
from stoker.nn.ops.aggregate import at_targets
from stoker.nn.rows import Rows, gathered


class GCNConv(FusedConv, torch_geometric.nn.GCNConv):
    """PyG's `GCNConv`, with the same arguments, results and `state_dict`."""

    _cached_block: Block | None

    def reset_parameters(self) -> None:
        super().reset_parameters()  # type: ignore[no-untyped-call]
        self._cached_block = None

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        if not isinstance(x, Tensor) or not self.covers(x, edge_index):
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, edge_index, edge_weight)
            return out
        block = self._cached_block or self._whole_graph(edge_index, edge_weight, x.size(0))
        if self.cached and self.normalize:
            self._cached_block = block
        return self.convolve(x, block, None)

    def block_of(self, batch: Data, extent: Extent) -> Block:
        """A batch's edges, weighted by the degrees that their ends have in the whole graph.

        A sampled neighbour also stands for those that were not drawn. The sum is then an unbiased
        estimate of the whole graph's, and equal to it when all were drawn.
        """
        block = Block.of_batch(batch, extent, looped=self.add_self_loops)
        neighbours, self_loops = whole_graph_degrees(batch)
        if not block.looped:
            neighbours = neighbours + self_loops
        drawn = block.offsets.diff() - int(block.looped)
        stands_for = at_targets(neighbours[: len(drawn)] / drawn.clamp(min=1), block.targets)
        if block.looped:
            stands_for = stands_for.masked_fill(block.sources == block.targets, 1)
        if self.normalize:
            stands_for = stands_for * _normalisation(block, neighbours + int(block.looped))
        return block._replace(weights=stands_for[:, None])

    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        weight = weight_of(self.lin, x)
        if aggregates_first(x, block, self.out_channels):
            return aggregate_linear(x, block, weight, self.bias, then)
        return finish(aggregate(linear(gathered(x), weight), block).flatten(1), self.bias, then)

    def _whole_graph(self, edge_index: Tensor, edge_weight: Tensor | None, nodes: int) -> Block:
        if edge_weight is None:
            block = Block.of(edge_index, nodes, nodes, loops=nodes if self.add_self_loops else None)
            if not self.normalize:
                return block
            return block._replace(weights=_normalisation(block, block.offsets.diff())[:, None])
        if edge_weight.numel() != edge_index.size(1):
            raise InputError(
                f"edge_weight has {edge_weight.numel()} values for {edge_index.size(1)} edges"
            )
        weights = edge_weight.float().flatten()
        if self.normalize:
            edge_index, weights = gcn_norm(
                edge_index.long(), weights, nodes, self.improved, self.add_self_loops
            )
        block = Block.of(edge_index, nodes, nodes)
        return block._replace(weights=weights.index_select(0, block.order)[:, None])


def _normalisation(block: Block, degree: Tensor) -> Tensor:
    """1 / sqrt(source's degree * target's degree) for each edge, and 0 where either is 0."""
    scale = torch.where(degree > 0, degree.float().rsqrt(), 0)
    targets = at_targets(scale[: block.num_targets], block.targets)
    return scale.index_select(0, block.sources) * targets
