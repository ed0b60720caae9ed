"""The steps from which the layers are made. They choose the precision, as autocast asks."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stoker.nn.block import Block
from stoker.nn.ops import activation, attention, first_layer, native, pair_scores, plain
from stoker.nn.ops import aggregate as aggregation
from stoker.nn.ops import linear as dense
from stoker.nn.ops import scorers as folding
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
    (num_sources, *_, width), edges = x.shape, block.sources.size(0) * _AGGREGATION_COST
    before = edges * heads * width + block.num_targets * width * out_width
    return block.known is not None or before <= num_sources * width * out_width + edges * out_width


def aggregate(x: Rows, block: Block, *, mean: bool = False, with_roots: bool = False) -> Tensor:
    """Each target's weighted sum of neighbours, as [targets, heads, width].

    `x` has a slice per head, or is a matrix that the heads share. `with_roots` appends each
    target's own row as a second head.
    """
    rows, ids = _in_place(x)
    heads = 1 if block.weights is None else block.weights.size(1)
    operation = aggregation.aggregate if native.has_kernels(rows.device) else plain.aggregate
    edges = block.offsets, block.sources, block.targets, block.weights
    out = operation(rows, ids, *edges, mean, with_roots, heads, precision(x))
    if block.known is not None:
        known = gathered(block.known.rows, out.dtype)
        out[:, 0] = torch.where(block.known.taken[:, None], known, out[:, 0])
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
    if not (weight.is_cpu and _suits_first_layer(x, block)):
        rows = aggregate(x, block, mean=mean, with_roots=with_roots)
        return linear(rows.flatten(1), weight, bias, then)
    sums = *_in_place(x), block.offsets, block.sources, block.weights, mean, with_roots
    arguments = *sums, weight.to(precision(x)), *_ending(x, bias, then), *_known(block)
    return first_layer.first_layer(*arguments)[0]


def scorers(weight: Tensor, of_sources: Tensor, of_targets: Tensor, dtype: torch.dtype) -> Tensor:
    """Rows whose products with a node's are its scores as a source, and then as a target.

    `att · (W x)` is `(att W) · x`, so scores need no projected rows. `weight` has an axis of heads.
    """
    if weight.is_cuda and native.has_kernels(weight.device):
        return folding.scorers(weight.float(), of_sources.float(), of_targets.float(), dtype)
    return torch.cat([plain.scorer(weight, of_sources), plain.scorer(weight, of_targets)])


def attend(scores: Tensor, edge_scores: Tensor | None, block: Block, slope: float) -> Tensor:
    """The attention coefficient of each edge and head, from scores of its ends and its own.

    `scores` is [nodes, 2, heads]: each node's as a source, and as a target.
    """
    edge_scores = None if edge_scores is None else block.arranged(edge_scores.float())
    return _softmax(scores.float(), edge_scores, block, slope)


def attend_to_pairs(x: Tensor, y: Tensor, att: Tensor, block: Block, slope: float) -> Tensor:
    """The same from `att · leaky_relu(x[source] + y[target])`, where all have an axis of heads."""
    operations = pair_scores if native.has_kernels(x.device) else plain
    edges = block.offsets, block.sources, block.targets
    scores = operations.pair_scores(x, y.to(x.dtype), att.float(), *edges, slope)
    of_nodes = scores.new_zeros(max(x.size(0), y.size(0)), 2, x.size(1))
    return _softmax(of_nodes, scores, block, 1.0)


def drop_weights(weights: Tensor, dropout: float) -> Tensor:
    """No attention weight is negative, so this is dropout alone, and far quicker than torch's."""
    return finish(weights, None, Activation(dropout)) if dropout > 0 else weights


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, then: Activation | None = None
) -> Tensor:
    """`F.linear`, or one per head with the results side by side."""
    dtype = precision(x)
    x = (x if x.dim() == 3 else x.unsqueeze(1)).to(dtype)
    weight = (weight if weight.dim() == 3 else weight[None]).to(dtype)
    if not native.has_kernels(x.device):
        return finish(plain.linear(x, weight), bias, then)
    return dense.linear(x, weight, *_ending(x, bias, then))


def finish(x: Tensor, bias: Tensor | None, then: Activation | None) -> Tensor:
    """Add the bias and activate, for layers that do not end in a product."""
    if then is None:
        return x if bias is None else x + bias.to(x.dtype)
    if not native.has_kernels(x.device):
        return F.dropout(finish(x, bias, None).relu(), then.dropout)
    bias = None if bias is None else bias.float()
    return activation.activate(x, bias, then.dropout, then.seed(x.device))


def precision(x: Rows) -> torch.dtype:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _softmax(scores: Tensor, edge_scores: Tensor | None, block: Block, slope: float) -> Tensor:
    if not native.has_kernels(scores.device):
        return plain.attention(scores, edge_scores, block.sources, block.targets, slope)
    return attention.attention(scores, edge_scores, block.offsets, block.sources, slope)


def _suits_first_layer(x: Rows, block: Block) -> bool:
    learnt = any(isinstance(t, Tensor) and t.requires_grad for t in (x, block.weights))
    return x.device.type == "cpu" and not learnt


def _known(block: Block) -> tuple[Tensor | None, Tensor | None]:
    """A float32 matrix, and each target's row of it or -1."""
    if block.known is None:
        return None, None
    (rows, ids), taken = _in_place(block.known.rows), block.known.taken
    ids = torch.arange(taken.size(0), device=taken.device) if ids is None else ids
    return rows.squeeze(1).float(), ids.where(taken, -1)


def _in_place(x: Rows) -> tuple[Tensor, Tensor | None]:
    """The rows to read, with an axis of heads. If they are the table's, also the nodes' ids."""
    if isinstance(x, StoredRows):
        table = x.table.resident(x.ids.device)
        if table is not None and table.dtype in native.DTYPES:
            return table.unsqueeze(1) if table.dim() == 2 else table, x.ids
        x = gathered(x)
    return x.unsqueeze(1) if x.dim() == 2 else x, None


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
