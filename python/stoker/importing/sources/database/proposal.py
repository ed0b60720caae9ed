"""Guesses undeclared keys and times from names and first rows, for the user to confirm."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.kinds import first_values, likely_categories
from stoker.importing.columns.time_sql import DATE
from stoker.importing.columns.times import parse_times
from stoker.importing.faults import quoted
from stoker.importing.names import words_of
from stoker.importing.readers import Table
from stoker.importing.readers.spelling import NUMBER, Spelling
from stoker.importing.sources.database.base import Database
from stoker.importing.sources.database.schema import Reference, TableSchema, write_schema
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind
from stoker.store.timeline import NO_TIME

_KEY_WORDS = ("id", "key", "uuid", "code", "no", "number")
_TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "at", "on", "day", "created"}
_FACT_WORDS = {"birth", "birthday", "born", "dob", "death", "founded"}
_LEAST_TIME = 1e7  # as a Unix time, or as 20240301


class Unconfirmed(InputError):
    """The import would have to guess. `proposal` is a schema file with its guesses."""

    proposal = ""


def require_declared(
    database: Database,
    schemas: Mapping[str, TableSchema],
    heads: Mapping[str, Table],
    skipped: Sequence[str],
    spelling: Spelling,
) -> None:
    """Raise Unconfirmed unless nothing that could be a key or a time is left undeclared."""
    keyed = {
        table: schema
        if schema.knows_keys or schema.key
        else replace(schema, key=_key(table, heads))
        for table, schema in schemas.items()
    }
    proposed, remarks, doubts = {}, {}, list[str]()
    for table, schema in keyed.items():
        head, given = heads[table], schemas[table]
        if not schema.knows_keys:
            schema = replace(schema, references=(*schema.references, *_guessed(table, keyed, head)))
            if schema != given or not database.has_constraints:
                doubts.append(f"the keys of {quoted(table)}")
        times = [] if schema.knows_time else _times(head)
        if times:
            doubts.append(f"whether {quoted(times[0])} is the time of {quoted(table)}")
            schema = replace(schema, time=likely_time(head))
        if not schema.knows_keys and (later := _later(schema, head, spelling)):
            doubts.append(f"whether {quoted(later[0])} is known at the time of {quoted(table)}")
            schema = replace(schema, ignore=later)
        proposed[table], remarks[table] = schema, list(_remarks(schema, head))
    while inherited := _inherited(proposed, heads):
        doubts += (f"when the rows of {quoted(table)} come to be" for table in inherited)
        proposed |= inherited
    if doubts:
        more = f", among {len(doubts):,} such things" if len(doubts) > 1 else ""
        error = Unconfirmed(
            f"{database.name} does not declare {doubts[0]}{more}. The schema above has guesses: "
            "save it, as with `> schema.toml`, correct it, and add --schema schema.toml"
        )
        error.proposal = write_schema(proposed, skipped, remarks)
        raise error


def likely_time(head: Table) -> str | None:
    return next((time for time in _times(head) if _FACT_WORDS.isdisjoint(words_of(time))), None)


def _later(schema: TableSchema, head: Table, spelling: Spelling) -> tuple[str, ...]:
    """Dates that may be filled in after a row's time, as an order's delivery is."""
    if schema.time is None:
        return ()

    def times_in(name: str) -> NDArray[np.int64]:
        texts = (row[head.names.index(name)] for row in head.sample)
        values = [None if spelling.is_gap(text) else text for text in texts]
        return parse_times(values, name, spelling.time_format)

    def is_earlier(name: str, time: str) -> bool:
        try:
            dates, times = times_in(name), times_in(time)
        except InputError:  # The first rows cannot tell.
            return False
        known = (dates != NO_TIME) & (times != NO_TIME)
        return bool(known.any() and (dates <= times)[known].all())

    others = (name for name in _times(head) if name not in {*_keys(schema), schema.time})
    return tuple(name for name in others if not is_earlier(name, schema.time))


def _keys(schema: TableSchema) -> set[str]:
    return {*schema.key, *(name for each in schema.references for name in each.columns)}


def _inherited(
    schemas: Mapping[str, TableSchema], heads: Mapping[str, Table]
) -> dict[str, TableSchema]:
    """The items of an order are no older than the order, and without a time would give it away."""
    timed = {table for table, schema in schemas.items() if schema.time or schema.time_from}
    found = {}
    for table, schema in schemas.items():
        head, references = heads[table], [r for r in schema.references if r.table in timed]
        if references and table not in timed and not schema.knows_keys:
            options = [
                sorted(head.column(c, "the foreign key") for c in r.columns) for r in references
            ]
            columns = max(options, key=lambda own: sum(bool(row[own[0]]) for row in head.sample))
            found[table] = replace(schema, time_from="_".join(head.names[c] for c in columns))
    return found


def _stems(table: str) -> set[str]:
    """A table's name, and what one of its rows may be called."""
    name = "".join(words_of(table))
    return {name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)}


def _names_row_of(column: str, table: str) -> bool:
    """As `sender_user_id` and `userid` do for `users`."""
    words = words_of(column)
    tails = {"".join(words[start:]) for start in range(len(words))}
    return any(stem + word in tails for stem in _stems(table) for word in _KEY_WORDS)


def _key(table: str, heads: Mapping[str, Table]) -> tuple[str, ...]:
    head = heads[table]
    values = {name: [row[c] for row in head.sample] for c, name in enumerate(head.names)}
    unique = [name for name, own in values.items() if all(own) and len(set(own)) == len(own)]
    own = ["id", *(stem + word for stem in _stems(table) for word in _KEY_WORDS)]
    found = [name for name in unique if "".join(words_of(name)) in own]
    for first in {head.names[0]}.intersection(unique):
        foreign = any(_names_row_of(first, other) for other in heads if other != table)
        if not foreign and set(words_of(first)[-1:]).intersection(_KEY_WORDS):
            found.append(first)
    return tuple(found[:1])


def _guessed(table: str, schemas: Mapping[str, TableSchema], head: Table) -> Iterator[Reference]:
    own = schemas[table]
    taken = {name.casefold() for reference in own.references for name in reference.columns}
    for name in head.names:
        if name.casefold() in taken:
            continue
        words = words_of(name)
        parents = [
            other
            for other, schema in schemas.items()
            if len(schema.key) == 1
            and (other != table or schema.key != (name,))
            and (
                _names_row_of(name, other)
                or (len(words) > 1 and words == words_of(schema.key[0]) and own.key != (name,))
            )
        ]
        if parents and not (own.key == (name,) and _names_row_of(name, table)):
            yield Reference((name,), max(parents, key=len))


def _times(head: Table) -> list[str]:
    """The columns that could be times, those named like one first."""

    def is_named(column: int) -> bool:
        return not _TIME_WORDS.isdisjoint(words_of(head.names[column]))

    def holds_times(column: int) -> bool:
        values = first_values(head, column, Spelling())
        if head.declared_kind(column) is Kind.DATE or any(re.match(DATE, v) for v in values):
            return True
        dated = (
            abs(float(v)) >= _LEAST_TIME
            if re.fullmatch(NUMBER, v)
            else re.search(r"\d[-/.]\d+[-/.]\d", v)
            for v in values
        )
        return is_named(column) and (any(dated) or not values)

    columns = sorted(filter(holds_times, range(len(head.names))), key=lambda c: not is_named(c))
    return [head.names[column] for column in columns]


def _remarks(schema: TableSchema, head: Table) -> Iterator[str]:
    taken, times = _keys(schema), [] if schema.knows_time else _times(head)
    free = [c for c, name in enumerate(head.names) if name not in {*taken, *times, schema.time}]
    for remark, names in {
        "Could be the time": [time for time in times if time != schema.time],
        "May be filled in after the time": [] if schema.knows_keys else [*schema.ignore],
        "Named like keys, but features unless in references or ignore": [
            head.names[column] for column in free if words_of(head.names[column])[-1:] == ["id"]
        ],
        "Not used unless in categorical": [
            head.names[column]
            for column in likely_categories(head, free)
            if not head.is_numeric(column) and head.names[column] not in schema.categorical
        ],
    }.items():
        if names:
            yield f"{remark}: {', '.join(map(quoted, names))}"
