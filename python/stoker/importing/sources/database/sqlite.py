"""A SQLite file, whose columns may hold values of any type."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from stoker.importing.faults import first_line
from stoker.importing.job import Job
from stoker.importing.sources.database.adbc import AdbcDatabase, driver, identifier
from stoker.importing.sources.database.schema import Reference, TableSchema, find_table
from stoker.runtime.errors import InputError

_TABLES = (
    "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' "
    "AND name NOT GLOB 'sqlite_*'"
)
_COLUMNS = "SELECT name, pk FROM pragma_table_xinfo(?) ORDER BY cid"
_REFERENCES = (
    'SELECT id, "table", "from", coalesce("to", \'\') FROM pragma_foreign_key_list(?) '
    "ORDER BY id, seq"
)
_WIDEST = "coalesce(max((typeof({0}) = 'real') + 2 * (typeof({0}) IN ('text', 'blob'))), 0)"
# For each of those, a value of the type and a cast to it. Only `quote` keeps a real's last digits.
_TYPES = (
    ("0", "CAST({0} AS INTEGER)"),
    ("0.5", "CAST({0} AS REAL)"),
    (
        "''",
        "CASE typeof({0}) WHEN 'blob' THEN hex({0}) WHEN 'real' THEN quote({0}) "
        "ELSE CAST({0} AS TEXT) END",
    ),
)


class Sqlite(AdbcDatabase):
    def __init__(self, job: Job, path: Path) -> None:
        dbapi = driver("sqlite")
        try:
            connection = dbapi.connect(f"{path.absolute().as_uri()}?mode=ro", autocommit=True)
        except dbapi.Error as error:
            raise InputError(f"{path} cannot be read: {first_line(error)}") from None
        super().__init__(job, str(path), connection, ["PRAGMA trusted_schema = OFF", "BEGIN"])
        self._columns = {name: self._rows(_COLUMNS, name) for (name,) in self._rows(_TABLES)}
        self.declared = {name: self._declared(name) for name in self._columns}
        self.has_constraints = any(table.references for table in self.declared.values())

    def _declared(self, name: str) -> TableSchema:
        key = sorted((place, column) for column, place in self._columns[name] if place)
        references = []
        for _, rows in groupby(self._rows(_REFERENCES, name), lambda row: row[0]):
            _, (parent, *_), columns, to = zip(*rows, strict=True)
            parent = find_table(parent, self._columns) or parent
            references.append(Reference(columns, parent, tuple(filter(None, to))))
        return TableSchema(tuple(column for _, column in key), references=tuple(references))

    def _batches(self, name: str, limit: str) -> Iterator[pa.RecordBatch]:
        """The driver takes each column's type from its first rows, so a row of examples leads."""
        columns = [identifier(column) for column, _ in self._columns[name]]
        rows = f"(SELECT * FROM {identifier(name)}{limit})"
        (widest,) = self._rows(f"SELECT {', '.join(map(_WIDEST.format, columns))} FROM {rows}")
        typed = [(column, *_TYPES[kind]) for column, kind in zip(columns, widest, strict=True)]
        examples = ", ".join(f"{example} AS {column}" for column, example, _ in typed)
        values = ", ".join(cast.format(column) for column, _, cast in typed)
        batches = self._stream(f"SELECT {examples} UNION ALL SELECT {values} FROM {rows}")
        yield next(batches)[1:]
        yield from batches
