"""Features that give the labels away."""

import torch
from torch import Tensor

from stoker.graph import NodeSet
from stoker.runtime.errors import InputError
from stoker.store.columns import Role
from stoker.training.data.features import sample_rows

# A column can match the labels by chance, unless so many nodes bear the match out.
_NODES_THAT_PROVE_A_COPY = 12
# Only rounding keeps a copy in other units from a correlation of 1.
_CORRELATION_OF_A_COPY = 1 - 1e-9


def require_no_copy(nodes: NodeSet, values: Tensor, among: Tensor) -> None:
    """Refuses features that spell out these nodes' labels: a vector of classes, or a matrix."""
    positions, rows = sample_rows(nodes, among)
    find = _spelling_classes if values.dim() == 1 else _in_proportion
    copies = find(rows, values[positions])
    if rows.isnan().any():  # A model is told where the gaps are.
        copies |= find(rows.isnan().double(), values[positions])
    if columns := copies.nonzero().flatten()[:10].tolist():
        names = [each.name for each in nodes.fields(Role.FEATURES) for _ in range(each.width)]
        listed = ", ".join(repr(names[each]) if names else str(each) for each in columns)
        raise InputError(
            f"x holds a copy of the labels in column {listed}{'' if names else ' (counted from 0)'}"
            ", which gives the test's answers away; leave it out of the features"
        )


def _spelling_classes(rows: Tensor, labels: Tensor) -> Tensor:
    """As a code, or one-hot."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    gaps = rows.isnan()
    proof = len(rows) - int(counts.max()) - (len(counts) - 1) - gaps.sum(0)
    examples = rows.new_zeros(len(counts), rows.size(1)).scatter_reduce_(
        0,
        classes[:, None].expand_as(rows),
        rows.where(~gaps, -torch.inf),
        "amax",
        include_self=False,
    )
    follows = ((rows == examples[classes]) | gaps).all(0) & (examples != examples[0]).any(0)
    follows &= proof >= _NODES_THAT_PROVE_A_COPY
    tells_all = follows.any() and len(examples[:, follows].unique(dim=0)) == len(counts)
    return follows & tells_all


def _in_proportion(rows: Tensor, labels: Tensor) -> Tensor:
    """To any column of the labels, in whatever units."""
    labels, known = labels.double(), (~rows.isnan()).double()
    proven = known.T @ (labels != labels.median(0).values).double() >= _NODES_THAT_PROVE_A_COPY
    first, second = (rows - rows.nanmean(0)).nan_to_num(0), labels - labels.mean(0)
    # Of the labels beside each column's values, and not beside its gaps.
    squares = known.T @ second.square() - (known.T @ second).square() / known.sum(0)[:, None]
    correlations: Tensor = (first / first.norm(dim=0)).T @ second / squares.sqrt()
    return (proven & ((correlations.abs() - 1).abs() < 1 - _CORRELATION_OF_A_COPY)).any(1)
