"""Giving each target one self loop, where the edges are sorted already."""

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import read, stream, write
from stoker.nn.ops.operation import Operation


@Operation
def replace_self_loops(
    offsets: Tensor, edge_index: Tensor, ids: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """What `sort_edges` gives for the edges that join different `ids`, and a loop per target.

    The others, and any past the last offset, become padding.
    """
    results = _results(offsets, edge_index, ids)
    ends = ids.expand(2, -1).gather(1, edge_index)  # Several times as fast as indexing, on a CPU.
    kept = torch.ne(ends[0], ends[1], out=ends.new_empty(ends.size(1), dtype=torch.int64))
    edges = read(offsets), read(edge_index[0]), read(edge_index[1]), read(kept.cumsum_(0))
    layers.replace_self_loops(*edges, [*map(write, results)], stream(offsets, edge_index, ids))
    return results


def _results(
    offsets: Tensor, edge_index: Tensor, ids: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    edges, new = edge_index.size(1) + offsets.size(0) - 1, offsets.new_empty
    return new(offsets.shape), new(edges), new(edges), new(edges)


replace_self_loops.register_fake(_results)
