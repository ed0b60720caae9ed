"""Writes features, as float32 unless that would merge their values or `--dtype` says otherwise."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.arrays.values import finite_chunks
from stoker.importing.columns import precision
from stoker.importing.columns.sample import RowSample
from stoker.importing.job import Job
from stoker.runtime.errors import InputError
from stoker.store.manifest import Array
from stoker.store.writer import StoreWriter, feature_bytes


class FeatureWriter:
    """Takes finite rows of float32 or float64. `title` names a column in messages."""

    def __init__(
        self,
        job: Job,
        store: StoreWriter,
        width: int,
        dtype: str | None,
        title: Callable[[int], str],
        name: str = "x",
    ) -> None:
        self._job, self._store, self._width, self._dtype = job, store, width, dtype
        self._title, self._name = title, name
        self._array = store.begin_features(name, width, dtype or "float32")
        self._coarse = np.zeros(width, bool)
        self.sample = RowSample(width)

    def append(self, rows: NDArray[Any]) -> None:
        self._array.append(rows)
        self._coarse |= precision.loses_units(rows)
        self.sample.add(rows)

    def finish(self, again: Callable[[], Iterable[NDArray[Any]]]) -> Array:
        """`again` gives the same rows, for the few sets that turn out to need float64."""
        array = self._array.finish()
        if not len(self.sample.places):
            return array
        rows = self.sample.rows
        errors = precision.rounding_errors(rows, self._dtype or "float32")
        if self._dtype:
            self._refuse_flattened(rows, np.flatnonzero(errors > precision.FLATTENED))
            return array
        if not len(blurred := np.flatnonzero(self._coarse | (errors > precision.BLURRED))):
            return array
        self._job.note(
            f"{self._title(blurred[0])} has more digits than float32 keeps, so {self._name} is "
            "stored as float64."
        )
        self._store.remove(array)
        self._store.require_space(2 * array.nbytes)
        return self._store.write_chunks(self._name, "float64", again(), [self._width])

    def _refuse_flattened(self, rows: NDArray[Any], columns: NDArray[np.intp]) -> None:
        if len(columns):
            values = rows[:, columns[0]]
            raise InputError(
                f"columns that --dtype {self._dtype} would flatten: {len(columns):,}. The first is "
                f"{self._title(columns[0])}, with values from {values.min():.16g} to "
                f"{values.max():.16g}; leave out --dtype, or bring the columns to one scale"
            )


def write_features(
    job: Job, store: StoreWriter, rows: Rows, dtype: str | None, name: str = "x"
) -> Array:
    if not rows.width:
        raise InputError(f"{rows.name} has no columns")
    store.require_space(rows.count * feature_bytes(rows.width, dtype or "float32"))
    exact = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64

    def chunks() -> Iterator[NDArray[Any]]:
        with job.progress(f"Writing {name}", rows.count) as advance:
            for chunk in finite_chunks(rows, "features", exact):
                yield chunk
                advance(len(chunk))

    writer = FeatureWriter(
        job, store, rows.width, dtype, lambda c: f"{rows.name}, column {c}", name
    )
    for chunk in chunks():
        writer.append(chunk)
    return writer.finish(chunks)
