"""The classes that a graph's `y` stands for, and whether there is anything in them to learn."""

import torch
from torch import Tensor

from stoker.graph import NodeSet
from stoker.runtime.errors import InputError
from stoker.store.columns import Role
from stoker.training.data.features import sample_rows

# Labels that run past this and past the number of nodes are codes or ids, not class numbers.
_MOST_UNUSED_CLASSES = 10_000
# A column can match the labels by chance, unless so many nodes bear the match out.
_NODES_THAT_PROVE_A_COPY = 12


def classes_of(nodes: NodeSet) -> tuple[Tensor, list[str] | None]:
    """Each node's class, negative if it has none, and the classes' names if not their numbers."""
    y, names = _whole_numbers(nodes), nodes.class_names
    least, largest = map(int, y.aminmax())
    if largest >= (len(names) if names else max(len(y), _MOST_UNUSED_CLASSES)):
        classes = f"one of its {len(names):,} named classes" if names else "classes"
        raise InputError(f"y holds {largest:,}, but training needs {classes}, numbered from 0")
    if not names and (least, largest) == (-1, 1) and y.all():
        # With -1 as unlabelled, these would be one class.
        unlabelled = nodes.column(Role.LABEL).flatten().isnan()
        if (y[~unlabelled] < 0).any():
            return y.clamp(min=0).masked_fill(unlabelled, -1), ["-1", "1"]
    if not names and least < -1 and (y == -2).any() and (nodes.column(Role.LABEL) == -1).any():
        raise InputError(
            "y holds both -2 and -1, as a scale would, but negative labels mean unlabelled; "
            "number the classes from 0, and mark unlabelled nodes with -1 alone"
        )
    return y, names or None


def require_two_classes(training_labels: Tensor, names: list[str] | None) -> None:
    if not len(training_labels):
        raise InputError("there is nothing to train on: no node in train_mask has a label in y")
    least, largest = map(int, training_labels.aminmax())
    if least == largest:
        raise InputError(
            f"every labelled training node is of class {names[least] if names else least!r}, but "
            "training needs two classes or more; negative labels mean unlabelled, so number the "
            "classes from 0"
        )


def require_no_copy(nodes: NodeSet, labels: Tensor, among: Tensor) -> None:
    """Refuses features that spell out these nodes' labels, as a code or one-hot."""
    positions, rows = sample_rows(nodes, among)
    _, classes, counts = labels[positions].unique(return_inverse=True, return_counts=True)
    if len(rows) - int(counts.max()) - (len(counts) - 1) < _NODES_THAT_PROVE_A_COPY:
        return
    examples = rows[classes.argsort()[counts.cumsum(0) - 1]]
    follows = (rows == examples[classes]).all(0) & (examples != examples[0]).any(0)
    if follows.any() and len(examples[:, follows].unique(dim=0)) == len(counts):
        columns = ", ".join(map(str, follows.nonzero().flatten()[:10].tolist()))
        raise InputError(
            f"x holds a copy of the labels in column {columns} (counted from 0), which gives the "
            "test's answers away; leave it out of the features"
        )


def _whole_numbers(nodes: NodeSet) -> Tensor:
    """OGB marks unlabelled nodes with NaN."""
    y: Tensor | None = nodes.column(Role.LABEL)
    if not isinstance(y, Tensor):
        raise InputError("the graph has no labels (y); import it again with some, or set data.y")
    if y.numel() != nodes.num_nodes:
        raise InputError(f"y has shape {list(y.shape)}, but training needs one class for each node")
    y = y.flatten()
    if y.is_floating_point():
        y = y.masked_fill(y.isnan(), -1)
        if (y.frac() != 0).any():
            raise InputError("y holds fractions, but training needs classes, numbered from 0")
        y = y.double().clamp(-(2**62), 2**62)
    return y.to(torch.int64)
