"""Finds features that give the label away: class numbers beside class names, one-hot columns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.names import words_of

# How seldom a table may have such a column by accident. In a few rows, many do.
_ACCIDENTS = 1e-3
_LABEL_WORDS = {"label", "class", "target"}


def find_copies(
    x: NDArray[Any], y: NDArray[np.int32], names: Sequence[str], label_name: str
) -> list[int]:
    """The columns of `x` that are not constant, yet have one value in each class of `y`.

    The match must be too long to be chance, unless the column's name recalls the label's.
    """
    x, y = x[y >= 0], y[y >= 0]
    _, first, classes, sizes = np.unique(
        y, return_index=True, return_inverse=True, return_counts=True
    )
    by_class = x[first]
    settled = (x == by_class[classes]).all(axis=0) & (by_class != by_class[:1]).any(axis=0)
    telling = _LABEL_WORDS.union(word for word in words_of(label_name) if not word.isdigit())
    return [
        column
        for column in np.flatnonzero(settled).tolist()
        if not telling.isdisjoint(words_of(names[column]))
        or _log_chance(by_class[:, column], sizes) < math.log(_ACCIDENTS / len(names))
    ]


def _log_chance(values: NDArray[Any], sizes: NDArray[np.intp]) -> float:
    """That each class's other rows would repeat its first, if the column were drawn at random."""
    groups = np.unique(values, return_inverse=True)[1]
    shares = np.bincount(groups, sizes) / sizes.sum()
    return float((sizes - 1) @ np.log(shares[groups]))
