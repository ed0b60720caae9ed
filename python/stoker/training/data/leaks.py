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
    if columns := find(rows, values[positions]).nonzero().flatten()[:10].tolist():
        names = [each.name for each in nodes.fields(Role.FEATURES) for _ in range(each.width)]
        listed = ", ".join(repr(names[each]) if names else str(each) for each in columns)
        raise InputError(
            f"x holds a copy of the labels in column {listed}{'' if names else ' (counted from 0)'}"
            ", which gives the test's answers away; leave it out of the features"
        )


def _spelling_classes(rows: Tensor, labels: Tensor) -> Tensor:
    """As a code, or one-hot."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    if len(rows) - int(counts.max()) - (len(counts) - 1) < _NODES_THAT_PROVE_A_COPY:
        return torch.zeros(0)
    examples = rows[classes.argsort()[counts.cumsum(0) - 1]]
    follows = (rows == examples[classes]).all(0) & (examples != examples[0]).any(0)
    tells_all = follows.any() and len(examples[:, follows].unique(dim=0)) == len(counts)
    return follows & tells_all


def _in_proportion(rows: Tensor, labels: Tensor) -> Tensor:
    """To any column of the labels, in whatever units."""
    labels = labels.double()
    proven = (labels != labels.median(0).values).sum(0) >= _NODES_THAT_PROVE_A_COPY
    first, second = (each - each.mean(0) for each in (rows, labels[:, proven]))
    correlations: Tensor = (first / first.norm(dim=0)).T @ (second / second.norm(dim=0))
    return (correlations.abs() > _CORRELATION_OF_A_COPY).any(1)
