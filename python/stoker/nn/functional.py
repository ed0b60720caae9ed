"""The steps from which the layers are made. They choose the precision, as autocast asks."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stoker.nn.block import Block
from stoker.nn.ops import activation, attention, first_layer, native, plain
from stoker.nn.ops import aggregate as aggregation
from stoker.nn.ops import linear as dense
from stoker.nn.rows import Rows, StoredRows, gathered

# Adding one value of a neighbour's row takes as long as this many multiply-adds of a dense layer.
_AGGREGATION_COST = 16


@dataclass(frozen=True)
class Activation:
    """ReLU and then dropout, which a layer applies while its output is still in the cache."""

    dropout: float

    def seed(self, device: torch.device) -> Tensor | None:
        return torch.randint(1 << 62, (1,), device=device) if self.dropout > 0 else None


def aggregates_first(x: Rows, block: Block, out_width: int, heads: int = 1) -> bool:
    """Whether it is cheaper to aggregate and then project the targets than the other way round."""
    num_sources, width, edges = x.shape[0], x.shape[-1], block.sources.size(0) * _AGGREGATION_COST
    before = edges * heads * width + block.num_targets * width * out_width
    return before <= num_sources * width * out_width + edges * out_width


def aggregate(x: Rows, block: Block, *, mean: bool = False, with_roots: bool = False) -> Tensor:
    """Each target's weighted sum of neighbours, as [targets, heads, width].

    `x` has a slice per head, or is a matrix that the heads share. `with_roots` appends each
    target's own row as a second head.
    """
    rows, sources, roots = _in_place(x, block, with_roots)
    heads = 1 if block.weights is None else block.weights.size(1)
    operation = aggregation.aggregate if native.has_kernels(x.device) else plain.aggregate
    edges = block.offsets, sources, block.targets
    out: Tensor = operation(rows, *edges, block.weights, roots, mean, heads, precision(x))
    return out


def aggregate_linear(
    x: Rows,
    block: Block,
    weight: Tensor,
    bias: Tensor | None,
    then: Activation | None,
    *,
    mean: bool = False,
    with_roots: bool = False,
) -> Tensor:
    """`linear` of `aggregate`. On a model's features, the CPU does both at once."""
    learned = any(isinstance(t, Tensor) and t.requires_grad for t in (x, block.weights))
    suited = (
        x.device.type == weight.device.type == "cpu"
        and precision(x) == weight.dtype == torch.float32
    )
    if learned or not suited or weight.numel() > first_layer.MOST_WEIGHTS:
        rows = aggregate(x, block, mean=mean, with_roots=with_roots)
        return linear(rows.flatten(1), weight, bias, then)
    rows, sources, roots = _in_place(x, block, with_roots)
    out: Tensor = first_layer.first_layer(
        rows, block.offsets, sources, block.weights, roots, mean, weight, *_ending(x, bias, then)
    )[0]
    return out


def attend(
    source_scores: Tensor,
    target_scores: Tensor,
    edge_scores: Tensor | None,
    block: Block,
    slope: float,
) -> Tensor:
    """The attention coefficient of each edge and head, from scores of its ends and its own."""
    scores = (
        source_scores.float().contiguous(),
        target_scores[: block.num_targets].float().contiguous(),
        None if edge_scores is None else edge_scores.float().index_select(0, block.order),
    )
    if not native.has_kernels(source_scores.device):
        return plain.attention(*scores, block.sources, block.targets, slope)
    out: Tensor = attention.attention(*scores, block.offsets, block.sources, slope)
    return out


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, then: Activation | None = None
) -> Tensor:
    """`F.linear`, or one per head with the results side by side."""
    dtype = precision(x)
    x, weight = _with_heads(x).to(dtype), (weight if weight.dim() == 3 else weight[None]).to(dtype)
    if not native.has_kernels(x.device):
        return finish(plain.linear(x, weight), bias, then)
    out: Tensor = dense.linear(x, weight, *_ending(x, bias, then))
    return out


def finish(x: Tensor, bias: Tensor | None, then: Activation | None) -> Tensor:
    """Add the bias and activate, for layers that do not end in a product."""
    if then is None:
        return x if bias is None else x + bias.to(x.dtype)
    if not native.has_kernels(x.device):
        return F.dropout(finish(x, bias, None).relu(), then.dropout)
    bias = None if bias is None else bias.float()
    out: Tensor = activation.activate(x, bias, then.dropout, then.seed(x.device))
    return out


def precision(x: Rows) -> torch.dtype:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _in_place(x: Rows, block: Block, with_roots: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """The rows to read, the table's if possible, and the sources and roots among them."""
    table = x.table.resident(x.device) if isinstance(x, StoredRows) else None
    if isinstance(x, StoredRows) and table is not None and table.dtype in native.DTYPES:
        roots = x.ids[: block.num_targets] if with_roots else None
        return _with_heads(table), x.ids.index_select(0, block.sources), roots
    roots = torch.arange(block.num_targets, device=x.device) if with_roots else None
    return _with_heads(gathered(x)), block.sources, roots


def _ending(
    x: Rows, bias: Tensor | None, then: Activation | None
) -> tuple[Tensor | None, bool, float, Tensor | None]:
    """The last arguments of a dense layer's operation."""
    bias = None if bias is None else bias.float()
    return (
        (bias, False, 0.0, None)
        if then is None
        else (bias, True, then.dropout, then.seed(x.device))
    )


def _with_heads(x: Tensor) -> Tensor:
    return x if x.dim() == 3 else x.unsqueeze(1)
