"""Readings over time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stoker.monitor.readings import Gpu, Snapshot

Column = NDArray[np.float32]


@dataclass
class Series:
    """One device's values. Unknown values and times are NaN; a column never known is left out."""

    time: NDArray[np.float64]
    columns: dict[str, Column]

    @classmethod
    def from_columns(
        cls, time: NDArray[np.float64], names: Iterable[str], columns: Iterable[Column | None]
    ) -> Self:
        named = zip(names, columns, strict=True)
        return cls(time, {name: column for name, column in named if column is not None})

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0), {})

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, name: str) -> Column:
        return self.columns.get(name, np.full(len(self), np.nan, np.float32))

    def rows(self, which: slice | NDArray[np.bool_]) -> "Series":
        return Series(self.time[which], {name: self[name][which] for name in self.columns})

    def known(self, name: str) -> Column:
        column = self[name]
        return column[~np.isnan(column)]

    def mean(self, name: str) -> float | None:
        known = self.known(name)
        return float(known.mean(dtype=np.float64)) if len(known) else None

    def peak(self, name: str) -> float | None:
        known = self.known(name)
        return float(known.max()) if len(known) else None

    def last(self) -> dict[str, float]:
        values = {name: float(column[-1]) for name, column in self.columns.items()}
        return {name: round(value, 2) for name, value in values.items() if not np.isnan(value)}


@dataclass
class Readings:
    snapshot: Snapshot
    """The last one."""
    series: dict[str, Series]
    """By the names of `Snapshot.devices`."""
    notes: list[str] = field(default_factory=list)
    """What a reader of these should know, such as that their file was cut short."""

    @classmethod
    def from_snapshots(cls, snapshots: Sequence[Snapshot], notes: Iterable[str] = ()) -> Self:
        rows: dict[str, list[tuple[float | None, dict[str, float]]]] = {}
        errors = {gpu.index: gpu.error for one in snapshots for gpu in one.gpus if gpu.error}
        for snapshot in snapshots:
            for device, values in snapshot.devices().items():
                rows.setdefault(device, []).append((snapshot.time, values))
        series = {}
        for device, timed in rows.items():
            times, readings = zip(*timed, strict=True)
            columns = {
                name: np.array([values.get(name) for values in readings], np.float32)
                for name in {name for values in readings for name in values}
            }
            series[device] = Series(np.array(times, np.float64), columns)
        return cls(snapshots[-1].with_earlier_errors(errors), series, list(notes))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        series = {
            device: Series(
                np.array(columns["time"], np.float64),
                {name: np.array(columns[name], np.float32) for name in columns.keys() - {"time"}},
            )
            for device, columns in data["series"].items()
        }
        return cls(Snapshot.from_json(data["snapshot"]), series)

    def to_dict(self, most_rows: int = 2000) -> dict[str, Any]:
        """As JSON can hold them, with long series thinned evenly."""
        series = {}
        for device, full in self.series.items():
            thin = full.rows(slice(None, None, -(-len(full) // most_rows)))
            columns: dict[str, NDArray[Any]] = {"time": thin.time, **thin.columns}
            series[device] = {
                name: [None if np.isnan(value) else round(value, 3) for value in column.tolist()]
                for name, column in columns.items()
            }
        return {"snapshot": self.snapshot.to_dict(), "series": series}

    def of(self, device: Gpu | str) -> Series:
        name = device if isinstance(device, str) else str(device.index)
        return self.series.get(name, Series.empty())
