"""Reads times, as numbers or in the usual spellings of dates, into microseconds since 1970 UTC."""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from stoker.importing.columns.time_sql import NAMED_FORMATS, SECOND, doubt_small, time_of
from stoker.importing.faults import first_line, quoted
from stoker.importing.job import IN_UTC
from stoker.importing.readers import Table
from stoker.importing.readers.spelling import Spelling
from stoker.importing.readers.sql import literal
from stoker.importing.readers.survey import Test, added, counting, survey
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind
from stoker.store.timeline import NO_TIME

__all__ = ["EXAMPLES", "SECOND", "TimeColumn", "check_time_format", "parse_time", "parse_times"]

EXAMPLES = "such as 2024-03-01, 2024-03-01T14:30+01:00 or 1709299800"


class TimeColumn:
    """SQL for a table's column: `sql` is a BIGINT, or NULL for a gap and for what is no time."""

    def __init__(
        self, table: Table, column: int, spelling: Spelling, *, steps: bool = False
    ) -> None:
        """With `steps`, numbers like 0, 1 and 2 pass as seconds, for only their order counts."""
        text = table.cell(column)
        if table.declared_kind(column) is Kind.DATE and not spelling.missing:
            self.gap = f"(c{column} IS NULL)"
            self.sql = f"epoch_us(TRY_CAST(c{column} AS TIMESTAMPTZ))"
            return
        name = f"{table.path}, {table.title(column)}"
        self.gap = spelling.gap(text)
        count = partial(survey, table, [column], f"NOT {self.gap}")
        doubt = partial(doubt_small, name, text, count, steps=steps)
        reading = time_of(name, text, spelling.time_format, count, doubt)
        self.sql = f"CASE WHEN NOT {self.gap} THEN {reading} END"


def parse_time(value: object, flag: str, time_format: str | None = None) -> int:
    """One time that a user gave: text, a number, a `date`, a `datetime` or a `datetime64`."""
    if time_format is None and re.fullmatch(r"(19|20)\d\d", str(value)):
        raise InputError(
            f"{flag} is {value}; write {value}-01-01 for a year, or {value}.0 for seconds"
        )
    (time,) = parse_times([value], flag, time_format)
    if time == NO_TIME:
        raise InputError(f"{flag} is {quoted(value)}, but must be a time, {EXAMPLES}")
    return int(time)


def parse_times(
    values: Sequence[object], name: str, time_format: str | None = None
) -> NDArray[np.int64]:
    """Read the values as a table's column is read. A gap gives NO_TIME."""
    texts = ["" if value is None else str(value).strip() for value in values]
    texts = ["" if Spelling().is_gap(text) else text for text in texts]
    distinct = list(dict.fromkeys(filter(None, texts)))
    with _database().cursor() as cursor:

        def run(statement: str) -> list[NDArray[Any]]:
            rows = cursor.execute(f"{statement} FROM unnest($1::VARCHAR[]) t(c0)", [distinct])
            return list(rows.fetchnumpy().values())

        def count(tests: Sequence[Test]) -> list[Any]:
            return added([run(counting(tests))], len(tests))

        (times,) = run(f"SELECT {time_of(name, 'c0', time_format, count)}")
    if len(bad := np.flatnonzero(np.ma.getmaskarray(times))):
        raise InputError(f"{name} is {quoted(distinct[bad[0]])}, but must be a time, {EXAMPLES}")
    by_text = dict(zip(distinct, times.tolist(), strict=True))
    return np.array([by_text.get(text, NO_TIME) for text in texts], np.int64)


def check_time_format(time_format: str | None) -> None:
    if time_format is None or time_format in NAMED_FORMATS:
        return
    try:
        if "%" in time_format:
            with _database().cursor() as cursor:
                cursor.execute(f"SELECT try_strptime('', {literal(time_format)})")
            return
        reason = "it has no %"
    except duckdb.Error as error:
        reason = first_line(error).rpartition(": ")[2]
    raise InputError(
        f"--time-format is {quoted(time_format)}, but must be one of {', '.join(NAMED_FORMATS)}, "
        f"or a pattern like '%d/%m/%Y %H:%M' ({reason})"
    )


@cache
def _database() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    db.execute(IN_UTC)
    return db
