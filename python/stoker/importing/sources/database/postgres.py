"""The tables on a PostgreSQL database's search path."""

import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow as pa

from stoker.importing.job import Job
from stoker.importing.sources.database.adbc import AdbcDatabase, driver, identifier
from stoker.importing.sources.database.schema import Reference, TableSchema
from stoker.runtime.errors import InputError

# SQLAlchemy adds its driver's name to the scheme. Any @, / or ? in a password would put a part of
# it where messages show a host, a port or a database.
_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?P<rest>(?:[^:@/?]*(?::(?P<password>[^@/?]*))?@)?"
    r"(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?)",
    re.IGNORECASE,
)
_BEGIN = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    *("SET LOCAL TimeZone = 'UTC'", "SET LOCAL DateStyle = 'ISO'"),
    "SET LOCAL client_encoding = 'UTF8'",
)
_NAMES = """(SELECT json_agg(a.attname ORDER BY place) FROM unnest({1}) WITH ORDINALITY u(n, place)
    JOIN pg_attribute a ON a.attrelid = {0} AND a.attnum = n)"""
_CATALOG = f"""
WITH tables AS (
  SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND pg_table_is_visible(c.oid)
    AND n.nspname = ANY (current_schemas(false))
)
SELECT json_build_object(
  'name', t.relname,
  'from', CASE t.relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || t.oid::regclass::text,
  'readable', has_table_privilege(t.oid, 'SELECT'),
  'columns', (
    SELECT json_agg(json_build_array(a.attname, b.typname) ORDER BY a.attnum)
    FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid
    JOIN pg_type b ON b.oid = CASE y.typtype WHEN 'd' THEN y.typbasetype ELSE y.oid END
    WHERE a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped),
  'key', (
    SELECT {_NAMES.format("k.conrelid", "k.conkey")}
    FROM pg_constraint k WHERE k.conrelid = t.oid AND k.contype = 'p'),
  'references', (
    SELECT json_agg(json_build_array(
      {_NAMES.format("k.conrelid", "k.conkey")},
      coalesce(
        (SELECT p.relname::text FROM tables p WHERE p.oid = k.confrelid),
        k.confrelid::regclass::text),
      {_NAMES.format("k.confrelid", "k.confkey")}) ORDER BY k.conname)
    FROM pg_constraint k WHERE k.conrelid = t.oid AND k.contype = 'f' AND k.conparentid = 0)
)::text FROM tables t"""
# Every other type comes as text, which keeps all digits and is read as a file's text is.
_CASTS = {
    **{name: f"{{0}}::{name}" for name in ("bool", "int2", "int4", "int8", "float4", "float8")},
    **{
        name: f"CASE WHEN isfinite({{0}}) THEN {{0}}::{name} END"
        for name in ("date", "timestamp", "timestamptz")
    },
    **dict.fromkeys(("_int2", "_int4", "_int8", "_float8", "_numeric"), "{0}::float8[]"),
    **dict.fromkeys(("_float4", "vector"), "{0}::float4[]"),
}


class Postgres(AdbcDatabase):
    def __init__(self, job: Job, url: str) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise InputError(
                "SOURCE is a URL, but not one like postgresql://user:password@host:5432/name. "
                "Write a password's @, / and ? as %40, %2F and %3F, or give it in PGPASSWORD"
            )
        dbapi, name = driver("postgresql"), _without_secrets(parts["place"], parts)
        try:
            connection = dbapi.connect(f"postgresql://{parts['rest']}", autocommit=True)
        except dbapi.Error as error:
            raise InputError(f"cannot connect to PostgreSQL: {_reason(error, parts)}") from None
        super().__init__(job, f"postgresql://{name}", connection, _BEGIN)
        tables = [json.loads(text) for (text,) in self._rows(_CATALOG)]
        self._tables = {table["name"]: table for table in tables}
        self.declared = {
            table["name"]: TableSchema(
                tuple(table["key"] or ()),
                references=tuple(
                    Reference(tuple(columns), parent, tuple(to))
                    for columns, parent, to in table["references"] or ()
                ),
            )
            for table in tables
        }
        self.has_constraints = any(table.references for table in self.declared.values())
        # A snapshot does not survive TRUNCATE or ALTER TABLE, so those wait, as for pg_dump.
        if readable := [table["from"] for table in tables if table["readable"]]:
            self._run(f"LOCK TABLE {', '.join(readable)} IN ACCESS SHARE MODE")

    def _batches(self, name: str, limit: str) -> Iterator[pa.RecordBatch]:
        table = self._tables[name]
        columns = ", ".join(
            (_CASTS.get(kind, "{0}::text") + " AS {0}").format(identifier(column))
            for column, kind in table["columns"] or ()
        )
        if columns:
            yield from self._stream(f"SELECT {columns} FROM {table['from']}{limit}")


def _reason(error: Exception, url: re.Match[str]) -> str:
    """libpq quotes pieces of a URL that it cannot parse, so only its other reasons are shown."""
    reason = re.search(r"(connection to server|could not translate host name).*", str(error))
    if not reason:
        return "its URL is malformed; in a password, write %, & and spaces as %25, %26 and %20"
    return _without_secrets(reason[0], url)


def _without_secrets(text: str, url: re.Match[str]) -> str:
    secrets = [url["password"], *re.findall(r"password=([^&]*)", url["query"] or "")]
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text
