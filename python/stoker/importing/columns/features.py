"""Writes features, as float32 unless that would merge their values or `--dtype` says otherwise."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays import precision
from stoker.importing.arrays.files import Rows
from stoker.importing.arrays.values import finite_chunks
from stoker.importing.job import Job
from stoker.importing.readers import Table
from stoker.runtime.errors import InputError
from stoker.store.columns import Column, Field, Kind, places
from stoker.store.manifest import Array
from stoker.store.writer import StoreWriter, feature_bytes


class FeatureWriter:
    """Takes rows of float32 or float64, with NaN for gaps. `title` names a column in messages."""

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
        self._precision = precision.Watch(width)
        self.sample = self._precision.sample
        self.has_gaps = False

    def refuse_narrowing(self, column: int, content: str) -> None:
        """Fewer bits would change a category's code or a date, and int8 has no NaN."""
        if self._dtype not in (None, "float32"):
            raise InputError(
                f"--dtype {self._dtype} is for plain numbers, but {self._title(column)} has "
                f"{content}; leave out --dtype, or that column"
            )

    def append(self, rows: NDArray[Any]) -> None:
        if np.isnan(rows.max(initial=0)):
            self.has_gaps = True
            self.refuse_narrowing(int(np.isnan(rows).any(axis=0).argmax()), "gaps")
        self._array.append(rows)
        self._precision.add(rows)

    def finish(self, again: Callable[[], Iterable[NDArray[Any]]]) -> Array:
        """`again` gives the same rows, for the few sets that turn out to need float64."""
        array = self._array.finish()
        if not len(self.sample.places):
            return array
        rows = self.sample.rows
        if self._dtype:
            errors = precision.rounding_errors(rows, self._dtype)
            self._refuse_flattened(rows, np.flatnonzero(errors > precision.FLATTENED))
            return array
        if not (blurred := self._precision.blurred()):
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
                f"{self._title(columns[0])}, with values from {np.nanmin(values):.16g} to "
                f"{np.nanmax(values):.16g}; leave out --dtype, or bring the columns to one scale"
            )


def writer_for(
    table: Table, sources: Sequence[int], fields: list[Field], store: StoreWriter, dtype: str | None
) -> FeatureWriter:
    """For rows of these fields, whose every value comes from its column in `sources`."""

    def title(index: int) -> str:
        return f"{table.path}, {table.title(sources[index])}"

    writer = FeatureWriter(table.job, store, len(sources), dtype, title)
    for kind, content in ((Kind.CATEGORY, "categories"), (Kind.DATE, "dates")):
        for index in places(fields, kind)[:1]:
            writer.refuse_narrowing(index, content)
    return writer


def write_features(
    job: Job,
    store: StoreWriter,
    rows: Rows,
    dtype: str | None,
    name: str = "x",
    gaps: Sequence[float] | None = None,
) -> tuple[Array, Column | None]:
    """Return the array, and its entry in the schema if it needs one."""
    if not rows.width:
        raise InputError(f"{rows.name} has no columns")
    store.require_space(rows.count * feature_bytes(rows.width, dtype or "float32"))
    exact = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    remedy = "; if NaN is a gap, add --missing nan" if gaps is None else ""

    def chunks() -> Iterator[NDArray[Any]]:
        with job.progress(f"Writing {name}", rows.count) as advance:
            for chunk in finite_chunks(rows, "features", exact, gaps, remedy):
                yield chunk
                advance(len(chunk))

    writer = FeatureWriter(
        job, store, rows.width, dtype, lambda c: f"{rows.name}, column {c}", name
    )
    gapped = np.zeros(rows.width, bool)
    for chunk in chunks():
        writer.append(chunk)
        if writer.has_gaps:
            gapped |= np.isnan(chunk).any(axis=0)
    if not (rows.names or writer.has_gaps):
        return writer.finish(chunks), None
    names = rows.names or map(str, range(rows.width))
    missing = [*map(str, gaps or ())] or None
    fields = [
        Field(name, Kind.NUMBER, gaps=bool(own), missing=missing)
        for name, own in zip(names, gapped, strict=True)
    ]
    return writer.finish(chunks), Column.of_features(fields)
