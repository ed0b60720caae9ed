"""Which columns of each table are keys and times, and the TOML file in which the user says so."""

import json
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stoker.importing.faults import quoted
from stoker.runtime.errors import InputError

_MOST_BYTES = 4 << 20
_LISTS = "key", "categorical", "ignore"
_TIMES = "time", "time_from"


@dataclass(frozen=True)
class Reference:
    """A foreign key."""

    columns: tuple[str, ...]
    table: str
    to: tuple[str, ...] = ()  # the table's key, if empty


@dataclass(frozen=True)
class TableSchema:
    key: tuple[str, ...] = ()
    time: str | None = None
    time_from: str | None = None  # a reference, by the name of its relation
    references: tuple[Reference, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    knows_keys: bool = False
    """Whether someone has said that these are all its keys, as constraints do not."""
    knows_time: bool = False


def find_table(name: str, names: Collection[str]) -> str | None:
    """By its exact name, or else in any letter case."""
    alike = [own for own in names if own.casefold() == name.casefold()]
    return name if name in names else alike[0] if len(alike) == 1 else None


def read_schema(
    path: Path, declared: Mapping[str, TableSchema]
) -> tuple[dict[str, TableSchema], list[str]]:
    """What the file says of a table replaces that part of what is declared. Also return `skip`."""
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    try:
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        document = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    reader = _Reader(path, declared)
    reader.entries(document, "the file", ("tables", "skip"))
    tables = dict(declared)
    for given, entry in reader.entries(document.get("tables", {}), "tables").items():
        name = reader.table(given, "tables")
        tables[name] = reader.table_schema(entry, f"tables.{_bare(given)}", declared[name])
    return tables, [reader.table(n, "skip") for n in reader.names(document.get("skip", []), "skip")]


def write_schema(
    tables: Mapping[str, TableSchema], skipped: Sequence[str], remarks: Mapping[str, list[str]]
) -> str:
    lines = [f"skip = [{', '.join(map(_text, skipped))}]", ""] if skipped else []
    for name, table in tables.items():
        lines += [f"[tables.{_bare(name)}]", *_lines(table)]
        lines += [*(f"# {remark}" for remark in remarks.get(name, ())), ""]
    return "\n".join(lines)


def _lines(table: TableSchema) -> Iterator[str]:
    for part in _LISTS:
        if names := getattr(table, part):
            yield f"{part} = {_names(names)}"
    for part in _TIMES:
        if name := getattr(table, part):
            yield f"{part} = {_text(name)}"
    if table.references:
        yield "references = ["
        for each in table.references:
            to = f", to = {_names(each.to)}" if each.to else ""
            yield f"  {{ columns = {_names(each.columns)}, table = {_text(each.table)}{to} }},"
        yield "]"


def _text(text: str) -> str:
    """JSON's strings are TOML's, but for one more control character."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _bare(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _text(name)


def _names(names: Sequence[str]) -> str:
    return _text(names[0]) if len(names) == 1 else f"[{', '.join(map(_text, names))}]"


@dataclass(frozen=True)
class _Reader:
    """Checks the file's parts, each of which is at a `place`."""

    path: Path
    tables: Collection[str]

    def table_schema(self, entry: Any, place: str, declared: TableSchema) -> TableSchema:
        self.entries(entry, place, (*_LISTS, *_TIMES, "references"))
        said: dict[str, Any] = {
            p: self.names(entry[p], f"{place}.{p}") for p in _LISTS if p in entry
        }
        for part in entry.keys() & _TIMES:
            self._require(isinstance(entry[part], str), f"{place}.{part}", 'a name, or ""')
            said[part] = entry[part] or None
        if "references" in entry:
            place, entries = f"{place}.references", entry["references"]
            self._require(isinstance(entries, list), place, "a list of { columns, table }")
            said["references"] = tuple(self._reference(each, place, declared) for each in entries)
        return replace(declared, **said, knows_keys=True, knows_time=True)

    def entries(self, value: Any, place: str, known: Sequence[str] = ()) -> dict[str, Any]:
        self._require(isinstance(value, dict), place, "a TOML table")
        if known and (unknown := [key for key in value if key not in known]):
            raise InputError(
                f"{self.path}: {place} has {quoted(unknown[0])}, but may have only "
                f"{', '.join(known)}"
            )
        return dict(value)

    def names(self, value: Any, place: str) -> tuple[str, ...]:
        names = value if isinstance(value, list) else [value]
        self._require(all(isinstance(n, str) for n in names), place, "a name or a list of names")
        return tuple(filter(None, names))

    def table(self, name: str, place: str) -> str:
        if (found := find_table(name, self.tables)) is None:
            raise InputError(
                f"{self.path}: {place} names the table {quoted(name)}, but the tables are "
                f"{', '.join(map(quoted, self.tables))}"
            )
        return found

    def _reference(self, entry: Any, place: str, declared: TableSchema) -> Reference:
        self.entries(entry, place, ("columns", "table", "to"))
        columns, to = (self.names(entry.get(part, []), place) for part in ("columns", "to"))
        whole = bool(columns) and isinstance(entry.get("table"), str)
        self._require(whole, place, 'a list of entries like { columns = "user", table = "users" }')
        # A constraint may lead to a table that is not read, such as one off the search path.
        is_declared = any(entry["table"] == each.table for each in declared.references)
        table = entry["table"] if is_declared else self.table(entry["table"], place)
        return Reference(columns, table, to)

    def _require(self, rule: bool, place: str, wanted: str) -> None:
        if not rule:
            raise InputError(f"{self.path}: {place} must be {wanted}")
