"""The operations in plain torch, for a GPU on which this build's kernels cannot run.

They build a message per edge, as PyG does, but models still compute only the rows they need.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import softmax


def aggregate(
    x: Tensor,
    offsets: Tensor,
    sources: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    roots: Tensor | None,
    mean: bool,
    heads: int,
    dtype: torch.dtype,
) -> Tensor:
    count = offsets.size(0) - 1
    messages = x.index_select(0, sources.clamp(max=x.size(0) - 1)).float()
    if weights is not None:
        messages = messages * weights[:, :, None]
    # One more row collects the padding.
    out = messages.new_zeros(count + 1, heads, x.size(2))
    out = out.index_add(0, targets.clamp(max=count), messages)[:count]
    if mean:
        out = out / offsets.diff().clamp(min=1)[:, None, None]
    return (out if roots is None else torch.cat([out, x[roots]], dim=1)).to(dtype)


def attention(
    source_scores: Tensor,
    target_scores: Tensor,
    edge_scores: Tensor | None,
    sources: Tensor,
    targets: Tensor,
    slope: float,
) -> Tensor:
    count = target_scores.size(0)
    sources, targets = sources.clamp(max=source_scores.size(0) - 1), targets.clamp(max=count)
    scores = source_scores[sources] + F.pad(target_scores, (0, 0, 0, 1))[targets]
    if edge_scores is not None:
        scores = scores + edge_scores
    out: Tensor = softmax(F.leaky_relu(scores, slope), targets, num_nodes=count + 1)
    return out


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.einsum("rhi,hoi->rho", x, weight).flatten(1)
