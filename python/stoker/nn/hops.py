"""Which nodes a batch holds, and which part of it each layer of a model needs."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data


class Extent(NamedTuple):
    """A layer computes the batch's first `num_targets` nodes from its first `num_edges` edges."""

    num_targets: int
    num_edges: int


def graph_ids(batch: Data, device: torch.device) -> Tensor | None:
    """Each node's position in the graph: `n_id`, unless the graph has an attribute of that name."""
    ids: Tensor | None = getattr(batch, "_graph_ids", batch.get("n_id"))
    return None if ids is None else ids.to(device)


def extents(batch: Data, num_layers: int, num_whole: int = 0) -> list[Extent]:
    """For each layer, the rows that the next one reads: the last computes only the seeds.

    Nodes and edges come hop by hop, and the edges of a hop lead into the nodes of the one before.
    A batch that does not say where its hops end, or has been given other edges, is taken whole,
    as any is by the first `num_whole` layers.
    """
    nodes = list(accumulate(batch.get("num_sampled_nodes") or [0]))
    edges = list(accumulate(batch.get("num_sampled_edges") or [], initial=0))
    whole = Extent(batch.num_nodes or 0, batch["edge_index"].size(1))
    if len(nodes) != len(edges) or Extent(nodes[-1], edges[-1]) != whole:
        return [whole] * num_layers
    within = [Extent(*counts) for counts in zip(nodes, edges[1:], strict=False)]
    within = within[: num_layers - num_whole]
    return [whole] * (num_layers - len(within)) + within[::-1]
