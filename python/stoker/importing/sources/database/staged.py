"""A table's features, which wait in a scratch file until its rows are chosen and ordered."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.features import writer_for
from stoker.importing.columns.fields import FieldReader
from stoker.importing.readers import Table
from stoker.store.columns import Field, Kind, places
from stoker.store.manifest import Array
from stoker.store.npy import chunk_ranges
from stoker.store.writer import StoreWriter


class Written(NamedTuple):
    array: Array
    fields: list[Field]
    columns: list[int]


class StagedFeatures:
    def __init__(self, table: Table, reader: FieldReader, file: IO[bytes]) -> None:
        self.reader, self._table, self._file = reader, table, file
        self._dtype: np.dtype[Any] = np.dtype(np.float32)

    def append(self, rows: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(rows).data)
        self._dtype = rows.dtype

    def write(
        self, store: StoreWriter, chosen: Callable[[], Iterator[NDArray[Any]]], dtype: str | None
    ) -> Written | None:
        """Write the rows that `chosen` yields the places of, as if there had been no others.

        Columns that hold only gaps are left out, since a text file cannot tell their kind.
        """
        self._file.flush()
        reader, sources = self.reader, np.array(self.reader.sources)
        staged = np.memmap(self._file, self._dtype, "r").reshape(-1, len(sources))

        def read() -> Iterator[NDArray[Any]]:
            for numbers in chosen():
                for part in chunk_ranges(len(numbers), staged[0].nbytes):
                    yield np.asarray(staged[numbers[part.start : part.stop]])

        codes = {place: np.empty(0) for place in places(reader.fields(), Kind.CATEGORY)}
        count = 0
        reader.restart()
        for rows in read():
            count += len(rows)
            gaps = np.isnan(rows)
            reader.gaps += gaps.sum(axis=0)
            codes = {p: np.union1d(seen, rows[~gaps[:, p], p]) for p, seen in codes.items()}
        filled = np.isin(sources, sources[reader.gaps < count])
        if not filled.any():
            return None
        columns, starts = np.unique(sources, return_index=True)
        fields = [
            _with_categories(field, codes[start]) if start in codes else field
            for field, start in zip(reader.fields(), starts, strict=True)
            if filled[start]
        ]

        def recoded() -> Iterator[NDArray[Any]]:
            for rows in read():
                for place, seen in codes.items():
                    known = ~np.isnan(rows[:, place])
                    rows[known, place] = seen.searchsorted(rows[known, place])
                yield rows[:, filled]

        writer = writer_for(self._table, sources[filled].tolist(), fields, store, dtype)
        for rows in recoded():
            writer.append(rows)
        return Written(writer.finish(recoded), fields, columns[filled[starts]].tolist())


def _with_categories(field: Field, codes: NDArray[Any]) -> Field:
    return replace(field, categories=[(field.categories or [])[int(code)] for code in codes])


def digests(rows: NDArray[Any]) -> NDArray[np.uint64]:
    """Equal for rows that are equal in float32, whatever the bits of their zeros and gaps."""
    bits = (np.nan_to_num(rows, nan=np.inf).astype(np.float32) + np.float32(0)).view(np.uint32)
    factors = np.random.RandomState(0).randint(2**64, size=rows.shape[1], dtype=np.uint64)
    return np.asarray(bits @ (factors | np.uint64(1)))
