"""SQL that reads a text as microseconds since 1970 UTC, given what the rest of its column shows."""

import re
from collections.abc import Callable

from stoker.importing.faults import quoted
from stoker.importing.readers.spelling import NUMBER
from stoker.importing.readers.sql import literal
from stoker.importing.readers.survey import Survey, Test
from stoker.runtime.errors import InputError

SECOND = 10**6

# Each unit's microseconds, and the size from which a number is in it: 1973, or in the unit
# before it the year 5138.
_UNITS = {"s": ("1000000", 0), "ms": ("1000", 1e11), "us": ("1", 1e14), "ns": ("0.001", 1e17)}
_EXCEL, _DAYS_TO_1970 = "excel", 25_569
# Numbers that all pass one of these tests are no seconds. Each has the format that reads them.
_LOOKALIKES = {
    "years": ("%Y", "{0} BETWEEN 1900 AND 2100"),
    "a spreadsheet's days": (_EXCEL, "{0} BETWEEN 20000 AND 60000"),
    "dates": ("%m%d%Y or %d%m%Y", "{0} > 1010000 AND {0} % 10000 BETWEEN 1900 AND 2100"),
}
NAMED_FORMATS = *_UNITS, _EXCEL
_RECENT_SECONDS = "BETWEEN 8e8 AND 22e8"  # 1995 to 2039
_FEWEST_SECONDS = 1e8  # Below 1973, numbers are more likely years or steps.
_SHORTENED = r"\d\.\d{1,6}E\+\d\d"
_COMPACT = r"(19|20)\d{6}(\d{4}|\d{6})?"

# Most columns are wholly in one of these, and need no closer look. Each has its type in SQL.
_PLAIN = {
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?": "TIMESTAMP",
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?))?": "TIMESTAMPTZ",
}
_DAY_AND_MONTH = r"(\d\d?)[-/.](\d\d?)[-/.]\d{4}"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|"
    r"\d\d?[-/ ][a-z]{3,9}[-/ ]\d{4}|[a-z]{3,9} \d\d?,? \d{4}"
)
# An abbreviation such as CST or IST names several zones, so it is not among these.
_ZONE = r"(?:z|utc|gmt)?[+-]\d\d(?::?\d\d)?|z|utc|gmt|[a-z]+/[a-z_/-]+"
_CLOCK = rf"(?:t|,? +|:)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m\b)? ?({_ZONE})?"
DATE = rf"(?i)^{_WEEKDAY}({_DAY})(?:{_CLOCK})?$"
_PARTS = "['day', 'hour', 'rest', 'half', 'zone']"
_DAYS = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]


def by_pattern(text: str, time_format: str | None) -> str:
    """SQL for the time that `--time-format` reads, if it is a pattern that fits."""
    time = _parsed(text, time_format)  # %Y would take 24 for the year 24
    return f"CASE WHEN year({time}) >= 1000 THEN epoch_us({time}) END"


def _parsed(text: str, time_format: str | None) -> str:
    if time_format is None or time_format in NAMED_FORMATS:
        return "NULL::TIMESTAMP"
    return f"try_strptime({text}, {literal(time_format)})"


def time_of(
    name: str,
    text: str,
    time_format: str | None,
    count: Survey,
    doubt: Callable[[], None] = lambda: None,
) -> str:
    """A value's meaning can depend on the whole column. `doubt` is for one of small numbers."""
    pattern, is_number = by_pattern(text, time_format), f"regexp_full_match({text}, '{NUMBER}')"
    is_parsed = f"{_parsed(text, time_format)} IS NOT NULL"
    tests = [
        f"NOT ({is_parsed}) AND {is_number}",
        f"{is_parsed} AND {is_number}",
        f"NOT {is_number}",
    ]
    tests += [f"regexp_full_match({text}, '{form}')" for form in (_SHORTENED, *_PLAIN)]
    numbers, parsed, others, shortened, *plain = count([Test(test, text) for test in tests])
    for kind, fitting in zip(_PLAIN.values(), plain, strict=True):
        if fitting.cells == others.cells > numbers.cells == 0:
            return f"coalesce({pattern}, epoch_us(TRY_CAST({text} AS {kind})))"
    if shortened:
        raise InputError(
            f"{name} has times like {shortened.example}, whose last digits a spreadsheet has "
            "dropped; export them again as whole numbers or as dates"
        )
    if numbers.cells > others.cells and not parsed:
        if time_format == _EXCEL:  # whose fractions of a day are rounded
            seconds = f"round((TRY_CAST({text} AS DOUBLE) - {_DAYS_TO_1970}) * 86400)"
            return f"TRY_CAST({seconds} * {SECOND} AS BIGINT)"
        return _of_numbers(name, text, time_format if time_format in _UNITS else None, count, doubt)
    return f"coalesce({pattern}, {_of_dates(name, text, time_format, count)})"


def doubt_small(name: str, text: str, count: Survey, *, steps: bool) -> None:
    number = f"TRY_CAST({text} AS DOUBLE)"
    tests = [f"NOT ({test.format(number)})" for _, test in _LOOKALIKES.values()]
    every, *outside = count([Test(test, text) for test in (f"isfinite({number})", *tests)])
    like = [noun for noun, others in zip(_LOOKALIKES, outside, strict=True) if not others]
    if like or not steps:
        noun = like[0] if like else "years"
        raise InputError(
            f"{name} has times like {every.example}, which could be {noun}, steps or seconds since "
            f"1970; import it with --time-format {_LOOKALIKES[noun][0]} for {noun}, or with "
            "--time-format s"
        )


def _of_numbers(
    name: str, text: str, unit: str | None, count: Survey, doubt: Callable[[], None]
) -> str:
    if unit is None:
        size = f"abs(TRY_CAST({text} AS DOUBLE))"
        compact = (
            f"CASE WHEN regexp_full_match({text}, '{_COMPACT}(\\.0)?') THEN epoch_us(try_strptime("
            f"rpad(split_part({text}, '.', 1), 14, '0'), '%Y%m%d%H%M%S')) END"
        )
        tests = [f"{compact} IS {state} AND isfinite({size})" for state in ("NULL", "NOT NULL")]
        tests.append(f"{size} {_RECENT_SECONDS}")
        tests += [
            f"{size} >= {least}" for least in (_FEWEST_SECONDS, *(u[1] for u in _UNITS.values()))
        ]
        plain, dates, recent, large, *reached = count([Test(test, text) for test in tests])
        if plain.cells <= dates.cells:  # A slip among dates must not make seconds of them all.
            return compact
        unit, widest = [pair for pair in zip(_UNITS, reached, strict=True) if pair[1]][-1]
        if unit != "s" and recent:
            raise InputError(
                f"{name} has times like {recent.example} and {widest.example}, which seem to be "
                f"in different units; mend them, or give their one unit: --time-format {unit}"
            )
        if not large:
            doubt()
    whole = f"TRY_CAST({text} AS BIGINT)"
    exact = f"floor(TRY_CAST({text} AS DECIMAL(30, 9)) * {_UNITS[unit][0]})"
    quick = exact if unit == "ns" else f"{whole}::HUGEINT * {_UNITS[unit][0]}"
    return (
        f"CASE WHEN regexp_full_match({text}, '-?[0-9]+') THEN TRY_CAST({quick} AS BIGINT) "
        f"WHEN regexp_full_match({text}, '{NUMBER}') THEN TRY_CAST({exact} AS BIGINT) END"
    )


def _of_dates(name: str, text: str, time_format: str | None, count: Survey) -> str:
    first, second = (
        f"TRY_CAST(regexp_extract({text}, '(?i)^{_WEEKDAY}{_DAY_AND_MONTH}', {n}) AS INT)"
        for n in (1, 2)
    )
    is_zoned = f"regexp_matches({text}, '(?i):\\d\\d[\\d.,]* ?([ap]m)? ?({_ZONE})$')"
    is_local = f"regexp_matches({text}, '(?i):\\d\\d[\\d.,]* ?([ap]m)?$') AND NOT {is_zoned}"
    tests = [f"{first} > 12", f"{second} > 12", f"{first} <> {second}", is_zoned, is_local]
    unread = f"{by_pattern(text, time_format)} IS NULL"
    day_first, month_first, either, zoned, local = count(
        [Test(f"{unread} AND {test}", text) for test in tests]
    )
    order = "%d %m %Y" if day_first else "%m %d %Y"
    if told := re.search(r"%-?([dm])\W%-?[dm]\W%[Yy]", time_format or ""):
        order = "%d %m %Y" if told[1] == "d" else "%m %d %Y"
    elif day_first and month_first:
        raise InputError(
            f"{name} has the day first in {quoted(day_first.example)} and the month first in "
            f"{quoted(month_first.example)}; write its dates one way, such as 2024-03-01"
        )
    elif either and not (day_first or month_first):
        raise InputError(
            f"{name}: in {quoted(either.example)} the day or the month could come first; write "
            "it like 2024-03-01, or import it with --time-format %d/%m/%Y or %m/%d/%Y"
        )
    if zoned and local:
        raise InputError(
            f"{name} has a zone in {quoted(zoned.example)} but none in {quoted(local.example)}, "
            "so their order is unknown; give all its times a zone, or none"
        )
    day = f"try_strptime(regexp_replace(p.day, '[-/., ]+', ' ', 'g'), {[order, *_DAYS]})"
    hour = "TRY_CAST(p.hour AS INT)"
    hour = f"if(p.half = '' OR {hour} > 12, {hour}, {hour} % 12 + 12 * (lower(p.half) = 'pm')::INT)"
    # DuckDB 1.5 reads a zone only after seconds.
    rest = "replace(p.rest, ',', '.') || if(length(p.rest) = 3, ':00', '')"
    clock = f"if(p.hour = '', '00:00:00', lpad({hour}::VARCHAR, 2, '0') || {rest})"
    offset = "coalesce(nullif(regexp_replace(p.zone, '(?i)^(z|utc|gmt)', ''), ''), '+00')"
    zone = f"if(contains(p.zone, '/'), ' ' || p.zone, {offset})"
    iso = f"strftime({day}, '%Y-%m-%d ') || {clock} || {zone}"
    parts = f"regexp_extract({text}, '{DATE}', {_PARTS})"
    return f"epoch_us(TRY_CAST(list_transform([{parts}], lambda p: {iso})[1] AS TIMESTAMPTZ))"
