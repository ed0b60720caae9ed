"""Finds features that give the label away: class numbers beside class names, one-hot columns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.names import words_of
from stoker.store.columns import Kind

# How seldom a table may have such a column by accident. In a few rows, many do.
_ACCIDENTS = 1e-3
_SAME_LINE = 1 - 1e-8  # the squared correlation that rounding leaves
_FEWEST_NUMBERS = 10
_LABEL_WORDS = {"label", "class", "target"}


def find_copies(
    x: NDArray[Any], y: NDArray[Any], kind: Kind, names: Sequence[str], label_name: str
) -> list[int]:
    """The columns of `x` from which the labels `y` of the same rows can be read."""
    if kind is Kind.NUMBER:
        return _scaled_copies(x, y)
    # The day that a customer left is a gap for all who stayed.
    views = np.nan_to_num(x, nan=np.inf), np.isnan(x)
    if kind is Kind.CLASS:
        return sorted({c for view in views for c in _class_copies(view, y, names, label_name)})
    return sorted({column for view in views for column in _multi_copies(view, y)})


def _multi_copies(x: NDArray[Any], y: NDArray[Any]) -> list[int]:
    """Only a column of two values can follow one label of several, and few are such."""
    low, high = x.min(axis=0), x.max(axis=0)
    pairs = np.flatnonzero(((x == low) | (x == high)).all(axis=0) & (low != high))
    if not len(pairs):
        return []
    x, blank = x[:, pairs], [""] * x.shape[1] * y.shape[1]
    return sorted({int(pairs[c]) for label in y.T for c in _class_copies(x, label, blank, "")})


def _scaled_copies(x: NDArray[Any], y: NDArray[Any]) -> list[int]:
    """The columns that are the label in other units, wherever they have no gap."""
    x, y = x[~np.isnan(y)].astype(np.float64), y[~np.isnan(y)].astype(np.float64)
    if len(np.unique(y)) < _FEWEST_NUMBERS:
        return []
    known = ~np.isnan(x)
    counts = known.sum(axis=0)
    a, b = (np.where(known, each, 0) for each in (x, y[:, None]))
    a, b = (known * (each - each.sum(axis=0) / counts.clip(1)) for each in (a, b))
    spread = np.square(a).sum(axis=0) * np.square(b).sum(axis=0)
    on_line = (np.square((a * b).sum(axis=0)) >= _SAME_LINE * spread) & (spread > 0)
    return [
        column
        for column in np.flatnonzero(on_line).tolist()
        if len(np.unique(y[known[:, column]])) >= _FEWEST_NUMBERS
    ]


def _class_copies(
    x: NDArray[Any], y: NDArray[Any], names: Sequence[str], label_name: str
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
