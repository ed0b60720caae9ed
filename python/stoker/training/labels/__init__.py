"""The kinds of label, a file each. Any task whose examples have labels can use them all.

`read_labels` checks a column, `Labels.fitted` takes statistics from its training rows, and
`labels_of` brings back what a run kept. `base.py` states the contract.
"""

from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.training.labels.base import Answers, Labels, Target
from stoker.training.labels.classes import Classes
from stoker.training.labels.multi import Multi
from stoker.training.labels.numbers import Numbers

__all__ = ["Answers", "Labels", "Target", "labels_of", "read_labels"]

_KINDS: dict[str, type[Labels]] = {kind.kind: kind for kind in (Classes, Numbers, Multi)}

# Whole numbers may be amounts as well as classes if they take so many values, each so seldom.
_MANY_VALUES, _FEW_REPEATS = 100, 5


def read_labels(
    y: Tensor, names: list[str] | None = None, kind: str | None = None
) -> tuple[Labels, Tensor]:
    """What a column with a row per example holds, and its values as that kind takes them.

    Without a `kind`, it is the one that the values make plain.
    """
    y = y.reshape(len(y), -1)
    return _KINDS[kind or _plain_kind(y, names)].read(y, names or None)


def labels_of(count: int, names: list[str] | None, target: Target) -> Labels:
    """From what a run kept. It raises `ValueError` if the parts disagree."""
    if target.kind not in _KINDS:
        raise ValueError(f"there is no kind of label {target.kind!r:.40}")
    return _KINDS[target.kind](count, names, target)


def _plain_kind(y: Tensor, names: list[str] | None) -> str:
    values = y[~y.isnan()]
    if y.is_floating_point() and (values.frac() != 0).any():
        return Numbers.kind
    if y.size(1) > 1:
        if ((values.double() > 1) | (values.double() < -1)).any():
            raise InputError(
                f"y has {y.size(1):,} columns of whole numbers other than 0 and 1; give "
                "--label-kind number if they are amounts, or keep one column of classes"
            )
        return Multi.kind
    labelled = values[values >= 0]
    if not names and (count := len(labelled.unique())) > max(
        _MANY_VALUES, len(labelled) // _FEW_REPEATS
    ):
        raise InputError(
            f"y takes {count:,} values in {len(labelled):,} rows, which could be amounts or "
            "classes; say which with --label-kind number or --label-kind class"
        )
    return Classes.kind
