"""The operations in plain torch, for a GPU on which this build's kernels cannot run.

They build a message per edge, as PyG does, but models still compute only the rows they need.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import softmax

from stoker.nn.ops.sort import sort_edges


def aggregate(
    x: Tensor,
    ids: Tensor | None,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    mean: bool,
    with_roots: bool,
    heads: int,
    dtype: torch.dtype,
) -> Tensor:
    count, x = offsets.size(0) - 1, x if ids is None else x[ids]
    messages = x.index_select(0, sources.clamp(max=x.size(0) - 1)).float()
    if weights is not None:
        messages = messages * weights[:, :, None]
    # One more row collects the padding.
    out = messages.new_zeros(count + 1, heads, x.size(2))
    out = out.index_add(0, targets.clamp(max=count), messages)[:count]
    if mean:
        out = out / offsets.diff().clamp(min=1)[:, None, None]
    return (torch.cat([out, x[:count]], dim=1) if with_roots else out).to(dtype)


def attention(
    node_scores: Tensor, edge_scores: Tensor | None, sources: Tensor, targets: Tensor, slope: float
) -> Tensor:
    count = node_scores.size(0)
    sources, targets = sources.clamp(max=count - 1), targets.clamp(max=count)
    scores = node_scores[sources, 0] + F.pad(node_scores[:, 1], (0, 0, 0, 1))[targets]
    if edge_scores is not None:
        scores = scores + edge_scores
    out: Tensor = softmax(F.leaky_relu(scores, slope), targets, num_nodes=count + 1)
    return out


def pair_scores(
    x: Tensor,
    y: Tensor,
    att: Tensor,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    slope: float,
) -> Tensor:
    sums = x[sources.clamp(max=x.size(0) - 1)].float() + y[targets.clamp(max=y.size(0) - 1)]
    return (F.leaky_relu(sums, slope) * att).sum(2)


def scorer(weight: Tensor, att: Tensor) -> Tensor:
    """`att[head] @ weight[head]` for each head."""
    return (att.view(*weight.shape[:2], 1) * weight).sum(1)


def replace_self_loops(
    offsets: Tensor, edge_index: Tensor, ids: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    count, (sources, targets) = offsets.size(0) - 1, edge_index.unbind()
    loops = torch.arange(count, device=offsets.device)
    keep = F.pad((ids[sources] != ids[targets]) & (targets < count), (0, count), value=True)
    return sort_edges(
        torch.cat([sources, loops]), torch.cat([targets, loops]), keep, len(ids), count
    )


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.einsum("rhi,hoi->rho", x, weight).flatten(1)
