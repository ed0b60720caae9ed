"""The ids that nodes had in the user's files, and the way back from them to positions."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # As the importer has it, 007 is text.

# Kept apart from the ids, so that no copy or pickle carries them. Threads may each build one.
_orders: WeakKeyDictionary["OriginalIds", NDArray[np.intp]] = WeakKeyDictionary()
_positions: WeakKeyDictionary["OriginalIds", dict[str, int]] = WeakKeyDictionary()


@dataclass(eq=False)
class OriginalIds(Portable):
    """The names that nodes had in the user's files: integers, or UTF-8 bytes cut at `offsets`."""

    values: NDArray[Any]
    offsets: NDArray[np.int64] | None = None

    def take(self, positions: NDArray[np.int64]) -> list[Any]:
        if self.offsets is None:
            return list(self.values[positions].tolist())
        starts, ends = self.offsets[positions].tolist(), self.offsets[positions + 1].tolist()
        text = self.values.data
        return [str(text[a:b], "utf-8", "replace") for a, b in zip(starts, ends, strict=True)]

    def only(self, positions: NDArray[np.int64]) -> "OriginalIds":
        if self.offsets is None:
            return OriginalIds(self.values[positions])
        starts, ends = self.offsets[positions], self.offsets[positions + 1]
        if ((starts < 0) | (starts > ends) | (ends > len(self.values))).any():
            raise InputError("the nodes' ids are damaged; `stoker info --verify` checks a store")
        offsets = np.concatenate([[0], np.cumsum(ends - starts)])
        places = np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])
        return OriginalIds(self.values[places], offsets)

    def whole(self) -> NDArray[Any]:
        """A copy of them all, as int64 or as objects."""
        if self.offsets is None:
            return self.values.copy()
        return np.array(self.take(np.arange(len(self.offsets) - 1)), object)

    def find(self, ids: Iterable[Any]) -> NDArray[np.int64]:
        """The position of each id, or -1. The first call builds an index."""
        if self.offsets is not None:
            if (positions := _positions.get(self)) is None:
                positions = _positions[self] = {id: n for n, id in enumerate(self.whole())}
            return np.array([positions.get(text, -1) for text in _texts(ids)], np.int64)
        numbers, whole = integers_among(ids)
        if not len(self.values):
            return np.full(len(numbers), -1)
        if (order := _orders.get(self)) is None:
            order = _orders[self] = np.argsort(self.values, kind="stable")
        found = order.take(np.searchsorted(self.values, numbers, sorter=order), mode="clip")
        return np.where(whole & (self.values[found] == numbers), found, -1)


def listed(ids: Iterable[Any]) -> list[Any]:
    """Python's own values, from a list, an array, a tensor or a series."""
    values = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"ids must be a list, even for one node: [{values!r}]")
    return list(values)


def integers_among(ids: Iterable[Any]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The ids as int64, and which of them are such integers."""
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind == "i":
        return ids.astype(np.int64), np.ones(len(ids), bool)
    numbers = [int(text) if _INTEGER.fullmatch(text) else 2**63 for text in _texts(ids)]
    whole = [-(2**63) <= number < 2**63 for number in numbers]
    kept = [number if fits else 0 for number, fits in zip(numbers, whole, strict=True)]
    return np.array(kept, np.int64), np.array(whole, bool)


def _texts(ids: Iterable[Any]) -> list[str]:
    """As the importer reads them: 7, 7.0 and "7" are one id, in composed Unicode."""
    return [
        str(int(id))
        if isinstance(id, float) and id.is_integer() and abs(id) < 2**53
        else unicodedata.normalize("NFC", str(id))
        for id in listed(ids)
    ]
