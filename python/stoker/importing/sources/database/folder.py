"""A folder with a file, or a folder of parts, for each table. RelBench's declare keys and times."""

import json
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from stoker.importing.job import Job
from stoker.importing.readers import NoRows, Table, TextOptions, open_columns
from stoker.importing.readers.parts import holds_parts
from stoker.importing.sources.database.base import Database
from stoker.importing.sources.database.schema import Reference, TableSchema
from stoker.runtime.errors import InputError

_TABLE = re.compile(r"([^.].*?)\.(parquet|pq|(csv|tsv)(\.gz)?)", re.IGNORECASE)
_RELBENCH = b"pkey_col", b"time_col", b"fkey_col_to_pkey_table"


def table_files(folder: Path) -> list[tuple[str, Path]]:
    found = ((_TABLE.fullmatch(path.name), path) for path in sorted(folder.iterdir()))
    return [
        (match[1] if match else path.name, path)
        for match, path in found
        if match or (path.name[0] not in "._" and holds_parts(path))
    ]


class Folder(Database):
    def __init__(self, job: Job, folder: Path, options: TextOptions) -> None:
        self.name, self.declared = str(folder), {}
        self._paths: dict[str, Path] = {}
        self._tables: dict[str, Table] = {}
        self._job, self._options = job, replace(options, header=options.header is not False)
        for name, path in table_files(folder):
            if (other := self._paths.setdefault(name, path)) != path:
                raise InputError(f"{other} and {path} would be one table; move one of them away")
            self.declared[name] = TableSchema()
            if path.suffix.lower() in (".parquet", ".pq") and path.is_file():
                with suppress(NoRows):
                    self.declared[name] = _declared(self.head(name))
        used = self._paths.values()
        others = sorted(p.name for p in folder.iterdir() if p not in used and p.name[0] != ".")
        if others:
            more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
            job.note(f"{folder}: not read as tables: {', '.join(others[:5])}{more}.")

    def head(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = open_columns(self._job, self._paths[name], self._options)
        return self._tables[name]

    def whole(self, name: str) -> AbstractContextManager[Table]:
        return nullcontext(self.head(name))


def _declared(table: Table) -> TableSchema:
    if not all(key in table.metadata for key in _RELBENCH):
        return TableSchema()
    try:
        key, time, foreign = (json.loads(table.metadata[key]) for key in _RELBENCH)
        names = [key or "", time or "", *foreign.values()]
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a name is not text")
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{table.path} has damaged RelBench metadata ({error})") from None
    references = tuple(Reference((column,), parent) for column, parent in foreign.items())
    return TableSchema(
        (key,) if key else (), time, references=references, knows_keys=True, knows_time=True
    )
