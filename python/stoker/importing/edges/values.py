"""What travels with each edge through the sort, and the attributes that it becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays import precision
from stoker.importing.job import Job
from stoker.store.columns import Column, Field, Kind, Role
from stoker.store.manifest import MASKS, TIME, Array
from stoker.store.writer import StoreWriter

# float32 may move a weight by this share of the weights' range, and by less than half a unit.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class EdgeValues:
    """The columns of a chunk's values, in this order."""

    weight: bool = False
    split: bool = False  # an index of MASKS, or -1
    time: bool = False  # in microseconds, of which float64 keeps all from 1685 to 2255
    features: int = 0
    fields: Callable[[], list[Field]] | None = None  # of features from a table, once it is read
    ones_are_weights: bool = True  # in an adjacency matrix they only mark the edges

    @property
    def width(self) -> int:
        return self.weight + self.split + self.time + self.features

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.weight or self.time or self.fields else np.float32)


class EdgeAttributes:
    """Sees all values of one edge set, and then writes them in their stored order."""

    def __init__(self, values: EdgeValues) -> None:
        self._values = values
        self._lowest, self._highest, self._error = np.inf, -np.inf, 0.0
        self._precision = precision.Watch(values.features) if values.fields else None

    def observe(self, rows: NDArray[Any]) -> None:
        if self._precision:
            self._precision.add(rows[:, -self._values.features :])
        if self._values.weight and len(rows):
            weights = rows[:, 0]
            self._lowest = min(self._lowest, weights.min())
            self._highest = max(self._highest, weights.max())
            self._error = max(self._error, np.abs(weights - weights.astype(np.float32)).max())

    def begin(self, job: Job, store: StoreWriter) -> None:
        values, self._arrays = self._values, {}
        if values.weight and (values.ones_are_weights or self._lowest < 1 or self._highest > 1):
            spread = self._highest - self._lowest
            merges = spread > 0 and self._error >= min(0.5, _TOLERANCE * spread)
            if merges:
                job.note("edge_weight is stored as float64, because float32 would merge values.")
            dtype = "float64" if merges else "float32"
            self._arrays["edge_weight"] = store.begin("edge_weight", dtype)
        if values.split:
            self._arrays |= {name: store.begin(name, "bool") for name in MASKS}
        if values.time:
            self._arrays[TIME] = store.begin(TIME, "int64")
        if values.features:
            dtype = "float64" if self._precision and self._precision.blurred() else "float32"
            self._arrays["edge_attr"] = store.begin("edge_attr", dtype, [values.features])

    def append(self, rows: NDArray[Any]) -> None:
        values = self._values
        for name, array in self._arrays.items():
            if name in MASKS:
                array.append(rows[:, int(values.weight)] == MASKS.index(name))
            elif name == TIME:
                array.append(rows[:, values.weight + values.split])
            else:
                array.append(rows[:, 0] if name == "edge_weight" else rows[:, -values.features :])

    def finish(self) -> dict[str, Array]:
        return {name: array.finish() for name, array in self._arrays.items()}

    def schema(self) -> dict[str, Column]:
        values = self._values
        schema = {TIME: Column(Role.TIME, Kind.MICROSECONDS)} if values.time else {}
        return schema | (
            {"edge_attr": Column.of_features(values.fields())} if values.fields else {}
        )
