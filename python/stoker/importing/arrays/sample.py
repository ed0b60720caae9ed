"""A bounded random sample of a matrix that passes by once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_VALUES = 1 << 21
_MOST_ROWS = 1 << 17


class RowSample:
    """Every row is as likely to be kept, so sorted and periodic tables are sampled fairly."""

    def __init__(self, width: int) -> None:
        self._capacity = min(_MOST_ROWS, max(4, _VALUES // width))
        self._random = np.random.default_rng(0)
        self._share, self._seen = 1.0, 0
        self._parts: list[tuple[NDArray[np.float64], NDArray[np.int64], NDArray[Any]]] = []

    def add(self, rows: NDArray[Any]) -> None:
        lots = self._random.random(len(rows))
        places = np.arange(self._seen, self._seen + len(rows))
        self._seen += len(rows)
        self._parts.append((lots, places, rows))
        redraw = self._share * self._seen > self._capacity
        while self._share * self._seen > self._capacity:
            self._share /= 2
        for index in range(0 if redraw else len(self._parts) - 1, len(self._parts)):
            lots, places, rows = self._parts[index]
            kept = np.flatnonzero(lots < self._share)
            self._parts[index] = lots[kept], places[kept], rows[kept]

    @property
    def places(self) -> NDArray[np.int64]:
        """Which rows were kept."""
        return np.concatenate([np.empty(0, np.int64), *(part[1] for part in self._parts)])

    @property
    def rows(self) -> NDArray[Any]:
        return np.concatenate([part[2] for part in self._parts])
