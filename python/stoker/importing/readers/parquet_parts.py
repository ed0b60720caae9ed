"""Streams a folder of Parquet files as if they were one."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from stoker.importing.job import Job
from stoker.importing.readers import arrow
from stoker.importing.readers.base import NoRows
from stoker.importing.readers.parquet_file import ParquetFile
from stoker.importing.readers.parts import find_parts
from stoker.runtime.errors import InputError

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class ParquetParts:
    """The columns in the folders' names come after those in the files."""

    def __init__(self, job: Job, folder: Path) -> None:
        opened = ((part, ParquetFile(job, part.path)) for part in find_parts(folder))
        found = [(part, file) for part, file in opened if file.num_rows]
        if not found:
            raise NoRows(f"{folder} has no rows")
        first, stored = found[0][0], found[0][1].schema
        for part, file in found:
            if (_columns(file.schema), [*part.keys]) != (_columns(stored), [*first.keys]):
                raise InputError(
                    f"{part.path} has other columns, or other types, than {first.path}; write "
                    "all parts of a table with one schema"
                )
        self._files, self._width = [file for _, file in found], len(stored)
        self._keys: list[pa.Array] = []  # each with a value for every file
        self.schema, self.num_rows = stored, sum(file.num_rows for file in self._files)
        for name in (name for name in first.keys if name not in stored.names):
            self._keys.append(values := _typed([part.keys[name] for part, _ in found]))
            self.schema = self.schema.append(pa.field(name, values.type))

    def head(self, most_rows: int) -> list[pa.Array]:
        heads = []
        for place, file in enumerate(self._files):
            length = len((arrays := file.head(most_rows))[0])
            heads.append(arrays + [pa.repeat(values[place], length) for values in self._keys])
            if not (most_rows := most_rows - length) or length < file.num_rows:
                break
        return [pa.concat_arrays(arrays) for arrays in zip(*heads, strict=True)]

    def blocks(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        stored = [column for column in columns if column < self._width]
        keys = [self._keys[column - self._width] for column in columns[len(stored) :]]
        for place, file in enumerate(self._files):
            for arrays in file.blocks(stored or [0]):
                repeated = [pa.repeat(values[place], len(arrays[0])) for values in keys]
                yield arrays[: len(stored)] + repeated


def _columns(schema: pa.Schema) -> list[tuple[str, pa.DataType]]:
    return [(field.name, arrow.plain_type(field.type)) for field in schema]


def _typed(texts: list[str | None]) -> pa.Array:
    values = pa.array(texts, pa.string())
    are_integers = all(text is None or _INTEGER.fullmatch(text) for text in texts)
    return values.cast(pa.int64()) if are_integers else values
