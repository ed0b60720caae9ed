"""The relational graph convolution of Schlichtkrull et al. (2018).

A pair is a target and a relation. Each pair's neighbours are aggregated before they are projected.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
import torch_geometric
from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import Adj, OptTensor

from stoker.nn.block import Block
from stoker.nn.conv import FusedConv
from stoker.nn.functional import aggregate, finish, linear
from stoker.nn.ops.segments import linear_by_segment
from stoker.nn.ops.sort import sort_edges
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import check_ids

# Up to so many possible pairs for each edge, a GPU gives all a row, and is then not waited for.
_GPU_PAIRS_PER_EDGE = 16


class RGCNConv(FusedConv, torch_geometric.nn.RGCNConv):
    """PyG's `RGCNConv`, with the same arguments, results and `state_dict`."""

    aggregations = (SumAggregation, MeanAggregation)

    def forward(
        self, x: OptTensor | tuple[OptTensor, Tensor], edge_index: Adj, edge_type: OptTensor = None
    ) -> Tensor:
        source = x[0] if isinstance(x, tuple) else x
        if source is None:
            source = torch.arange(self.in_channels_l, device=self.weight.device)
        target = x[1] if isinstance(x, tuple) else source
        if edge_type is None or not self._covers(source, target, edge_index):
            out: Tensor = super().forward(x, edge_index, edge_type)
            return out
        self._check(source, edge_index, edge_type)
        edges, nodes = (edge_index, edge_type.long()), (source.size(0), target.size(0))
        most_pairs = edge_index.size(1) * (_GPU_PAIRS_PER_EDGE if source.is_cuda else 1)
        if not source.is_floating_point():
            out = self._embedded(source, _Pairs.of(*edges, *nodes, self.num_relations))
        elif nodes[1] * self.num_relations <= most_pairs:
            out = self._of_all_pairs(source, *edges, nodes[1])
        else:
            out = self._of_pairs(source, _Pairs.of(*edges, *nodes, self.num_relations))
        if self.root is None:
            return finish(out, self.bias, None)
        if not target.is_floating_point():
            return finish(out + F.embedding(target, self.root), self.bias, None)
        return out + linear(target, self.root.T, self.bias)

    def _covers(self, source: Tensor, target: Tensor, edge_index: Adj) -> bool:
        if source.is_floating_point():
            return target.is_floating_point() and self.covers(source, edge_index)
        are_ids = all(ids.dtype == torch.int64 and ids.dim() == 1 for ids in (source, target))
        return are_ids and self.num_blocks is None and self.covers(self.weight[0], edge_index)

    def _check(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> None:
        if edge_index.shape != (2, *edge_type.shape) or edge_type.is_floating_point():
            raise InputError(
                f"edge_type holds {edge_type.dtype} in shape {list(edge_type.shape)}, but must "
                f"hold an integer for each edge of edge_index, in shape {list(edge_index.shape)}"
            )
        _check_ids(edge_type, "edge_type", self.num_relations, "the layer", "relations")
        if not x.is_floating_point():
            _check_ids(x, "x", self.in_channels_l, "the layer", "embeddings")
        elif x.size(1) != self.in_channels_l:
            raise InputError(
                f"x has {x.size(1)} features, but the layer takes {self.in_channels_l}"
            )

    def _weights(self) -> Tensor:
        """As [relations, blocks, a block's inputs, its outputs]."""
        if self.num_bases is not None:
            return torch.einsum("rb,bio->rio", self.comp, self.weight).unsqueeze(1)
        return self.weight.unsqueeze(1) if self.num_blocks is None else self.weight

    def _of_all_pairs(self, x: Tensor, edge_index: Tensor, types: Tensor, targets: int) -> Tensor:
        """A row for every pair, so that one product sums over the relations."""
        _check_ids(edge_index[1], "edge_index[1]", targets, "x", "target nodes")
        weights, relations = self._weights(), self.num_relations
        into_pairs = torch.stack([edge_index[0], edge_index[1].long() * relations + types])
        block = Block.of(into_pairs, x.size(0), targets * relations)
        rows = aggregate(x, block, mean=self.averages()).view(targets, *weights.shape[:3])
        return linear(rows.transpose(1, 2).flatten(2), weights.permute(1, 3, 0, 2).flatten(2))

    def _of_pairs(self, x: Tensor, pairs: "_Pairs") -> Tensor:
        """A row for each pair that has an edge, and a product for each relation that has one."""
        weights = self._weights()
        rows = aggregate(x, pairs.edges, mean=self.averages()).view(-1, *weights.shape[1:3])
        relations = torch.arange(self.num_relations + 1, device=x.device)
        counts = torch.searchsorted(pairs.types, relations).diff().tolist()
        products = linear_by_segment(rows, weights.mT.to(rows.dtype).contiguous(), counts)
        return aggregate(products.flatten(1), pairs.into_targets).flatten(1)

    def _embedded(self, ids: Tensor, pairs: "_Pairs") -> Tensor:
        """Without features, a message is the source's row of its relation's weight."""
        edges = pairs.edges
        rows = pairs.types[edges.targets] * self.in_channels_l + ids[edges.sources]
        block = Block(edges.offsets, rows, edges.targets, None)
        sums = aggregate(self._weights().flatten(0, 2), block, mean=self.averages())
        return aggregate(sums, pairs.into_targets).flatten(1)


class _Pairs(NamedTuple):
    """Those that have an edge, by relation and then by target."""

    edges: Block
    types: Tensor
    into_targets: Block

    @classmethod
    def of(
        cls, edge_index: Tensor, types: Tensor, sources: int, targets: int, relations: int
    ) -> "_Pairs":
        block = Block.of(edge_index, sources, targets)
        _, ends, types, order = sort_edges(
            block.targets, block.arranged(types), None, targets, relations
        )
        keys, pair_of_edge, counts = (types * targets + ends).unique_consecutive(True, True)
        edges = Block(F.pad(counts.cumsum(0), (1, 0)), block.sources[order], pair_of_edge, None)
        into_targets = torch.stack([torch.arange(len(keys), device=keys.device), keys % targets])
        return cls(edges, keys // targets, Block.of(into_targets, len(keys), targets))


def _check_ids(ids: Tensor, name: str, count: int, whole: str, unit: str) -> None:
    if ids.is_cpu and not torch.compiler.is_compiling():
        check_ids(ids, name, count, whole, unit)
    else:  # An error would need a wait.
        torch._assert_async(((ids >= 0) & (ids < count)).all(), f"{name} is out of range")
