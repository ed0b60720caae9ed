"""GCN's normalisation of a sample, by the degrees that its nodes have in the whole graph."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from stoker.nn.block import Block
from stoker.nn.ops.aggregate import at_targets
from stoker.sampling.layout import layout_of, whole_graph_degrees, whole_graph_weights


class Scales(NamedTuple):
    """By node. An edge's coefficient is its weight times its `source`'s and its `target`'s.

    A sampled neighbour also stands for those that were not drawn. A layer's sum is then an
    unbiased estimate of the whole graph's, and equal to it when all were drawn.
    """

    source: Tensor
    target: Tensor
    loop: Tensor | None  # the coefficient of the self loop that replaces a node's own
    ids: Tensor | None

    @classmethod
    def of(cls, conv: GCNConv, batch: Data, block: Block) -> "Scales":
        """`block` holds the edges that were drawn."""
        others, loops = whole_graph_degrees(batch)
        targets, drawn = block.num_targets, block.offsets.diff() - int(block.looped)
        neighbours = others if block.looped else others + loops
        stands_for = neighbours[:targets] / drawn.clamp(min=1)
        if not conv.normalize:
            return cls(torch.ones_like(others), stands_for, None, None)
        added: Tensor | int = 1
        if batch.edge_weight is not None:
            # As in PyG, a node keeps its own loop's weight, and `improved` needs edge weights.
            has_loop, (others, loops, last_loop) = loops > 0, whole_graph_weights(batch)
            added = torch.where(has_loop, last_loop, 2.0 if conv.improved else 1.0)
        scale = inverse_root(others + (added if block.looped else loops))
        loop = (added * scale.square())[:targets] if block.looped else None
        return cls(scale, scale[:targets] * stands_for, loop, layout_of(batch).ids_on(scale.device))

    def on_block(self, block: Block, weights: Tensor | None) -> Block:
        """`weights` are in the order that the block's edges had before they were sorted."""
        out = self.source.index_select(0, block.sources) * at_targets(self.target, block.targets)
        if weights is not None:
            added = block.sources.size(0) - weights.size(0)
            out = out * block.arranged(F.pad(weights, (0, added)))
        if self.loop is not None:
            own = block.sources == block.targets
            out = torch.where(own, at_targets(self.loop, block.targets), out)
        return block.weighted(out[:, None])

    def on_edges(self, edge_index: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """The edges and their coefficients in `gcn_norm`'s order, on which edge masks rely."""
        sources, targets = edge_index.long().unbind()
        out = self.source[sources] * self.target[targets]
        if weights is not None:
            out = out * weights.flatten()
        if self.loop is None:
            return edge_index, out
        if self.ids is not None:  # A repeated seed's loop joins two positions, and keeps its place.
            out = out.masked_fill(self.ids[sources] == self.ids[targets], 0)
        kept = sources != targets
        loops = torch.arange(self.loop.size(0), device=edge_index.device).expand(2, -1)
        return torch.cat([edge_index[:, kept], loops], dim=1), torch.cat([out[kept], self.loop])


def inverse_root(degree: Tensor) -> Tensor:
    """0 where the degree is, with a finite gradient there."""
    return degree.masked_fill(degree == 0, torch.inf).rsqrt()
