"""The graph convolution of Kipf and Welling (2017)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor

from stoker.nn.block import Block
from stoker.nn.conv import BlockConv, weight_of
from stoker.nn.functional import (
    Activation,
    aggregate,
    aggregate_linear,
    aggregates_first,
    finish,
    linear,
    precision,
)
from stoker.nn.ops.aggregate import at_targets
from stoker.nn.rows import Rows, gathered
from stoker.nn.scales import Scales, inverse_root
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Extent


class GCNConv(BlockConv, torch_geometric.nn.GCNConv):
    """PyG's `GCNConv`, with the same arguments, results and `state_dict`."""

    _cached_block: tuple[object, Block] | None = None
    """PyG's cached edges, and the block that was made of them."""
    _scales: Scales | None = None

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        covered = isinstance(x, Tensor) and self.covers(x, edge_index)
        if self._scales is not None:
            edge_index, weights = self._scales.on_edges(edge_index, edge_weight)
            if covered:
                return self.convolve(x, _weighted(edge_index, weights, x.size(0)), None)
            x = self.lin(x)
            out = self.propagate(edge_index, x=x, edge_weight=weights.to(x.dtype))
            return finish(out, self.bias, None)
        if not covered:
            return super().forward(x, edge_index, edge_weight)
        block_of = self._cached if self.cached and self.normalize else self._whole_graph
        return self.convolve(x, block_of(edge_index, edge_weight, x.size(0)), None)

    def fixed_aggr(self, batch: Data) -> str | None:
        if batch.edge_weight is not None or self.normalize != self.add_self_loops:
            return None
        return "gcn" if self.normalize else "sum"

    def block_rule(self) -> tuple[object, ...]:
        return "gcn", self.add_self_loops, self.normalize, self.improved

    def block_of(self, batch: Data, extent: Extent) -> Block:
        block = Block.of_batch(batch, extent, looped=_adds_loops(self))
        weights = batch.edge_weight
        if weights is not None:
            weights = _checked(weights, batch["edge_index"])[: extent.num_edges]
        return Scales.of(self, batch, block).on_block(block, weights)

    def convolve(self, x: Rows, block: Block, then: Activation | None) -> Tensor:
        weight = weight_of(self.lin, x)
        if aggregates_first(x, block, self.out_channels):
            return aggregate_linear(x, block, weight, self.bias, then)
        projected = linear(gathered(x, precision(x)), weight)
        return finish(aggregate(projected, block).flatten(1), self.bias, then)

    def _whole_graph(self, edge_index: Tensor, edge_weight: OptTensor, nodes: int) -> Block:
        if edge_weight is not None:
            return _weighted(*self._normalised(edge_index, edge_weight, nodes), nodes)
        block = Block.of(edge_index, nodes, nodes, loops=nodes if _adds_loops(self) else None)
        if not self.normalize:
            return block
        scale = inverse_root(block.offsets.diff().float())
        weights = scale.index_select(0, block.sources) * at_targets(scale, block.targets)
        return block.weighted(weights[:, None])

    def _cached(self, edge_index: Tensor, edge_weight: OptTensor, nodes: int) -> Block:
        """The first call's graph. It is in PyG's cache, where PyG's own code finds it too."""
        if self._cached_edge_index is None:
            self._cached_edge_index = self._normalised(edge_index, edge_weight, nodes)
        edges: Any = self._cached_edge_index
        if self._cached_block is None or self._cached_block[0] is not edges[1]:
            self._cached_block = edges[1], _weighted(edges[0], edges[1], nodes)
        return self._cached_block[1]

    def _normalised(self, edges: Tensor, weights: OptTensor, nodes: int) -> tuple[Tensor, Tensor]:
        weights = None if weights is None else _checked(weights, edges)
        if self.normalize:
            edges, weights = gcn_norm(
                edges.long(), weights, nodes, self.improved, self.add_self_loops
            )
        return edges, cast(Tensor, weights)


@contextmanager
def normalising_within(conv: torch_geometric.nn.GCNConv, batch: Data) -> Iterator[None]:
    """Meanwhile, calls of the layer on this batch's nodes go by the whole graph's degrees."""
    cached = conv._cached_edge_index
    _normalise_within(conv, batch)
    try:
        yield
    finally:
        conv._cached_edge_index = cached
        if isinstance(conv, GCNConv):
            conv._scales = None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _normalise_within(conv: torch_geometric.nn.GCNConv, batch: Data) -> None:
    if batch.edge_index is None or conv.flow != "source_to_target":
        if conv.normalize:
            raise NotImplementedError(
                "GCN can normalise a batch by the whole graph's degrees only along an edge_index "
                "from source to target; call model(x, edges), on the whole graph or on the sample"
            )
        return
    weights = None if batch.edge_weight is None else _checked(batch.edge_weight, batch.edge_index)
    whole = Extent(batch.num_nodes or 0, batch.num_edges)
    scales = Scales.of(conv, batch, Block.of_batch(batch, whole, looped=_adds_loops(conv)))
    if isinstance(conv, GCNConv):
        conv._scales = scales
    else:  # PyG's own layer takes edges that are normalised already only from its cache.
        conv._cached_edge_index = scales.on_edges(batch.edge_index, weights)


def _checked(edge_weight: Tensor, edge_index: Tensor) -> Tensor:
    if edge_weight.numel() != edge_index.size(1):
        raise InputError(
            f"edge_weight has {edge_weight.numel()} values for {edge_index.size(1)} edges"
        )
    return edge_weight.float().flatten()


def _weighted(edge_index: Tensor, weights: Tensor, nodes: int) -> Block:
    block = Block.of(edge_index, nodes, nodes)
    return block.weighted(block.arranged(weights.float())[:, None])


def _adds_loops(conv: Any) -> bool:
    """PyG adds them as a part of normalising."""
    return bool(conv.add_self_loops and conv.normalize)
