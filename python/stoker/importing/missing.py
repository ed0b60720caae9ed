"""The texts that stand for "no value", and `--missing`, by which the user says which do."""

import shlex
from collections.abc import Iterable

# As R, pandas, spreadsheets and databases export a gap.
EXPORTED = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")
# In lower case, with what people type instead.
MARKERS = frozenset(
    (*map(str.lower, EXPORTED), "nil", "(null)", "unknown", "missing", "undefined", "?", "-")
)
# In lower case, those that can be nothing else in a column of numbers or dates.
AMONG_NUMBERS = frozenset(("", *map(str.lower, EXPORTED), "nat", "?", "-"))
UNLABELLED = ("unlabeled", "unlabelled")


def is_marker(text: str) -> bool:
    """Whether `text` usually stands for "no value". It may still be a name: NA is Namibia."""
    return text.lower() in MARKERS


def parse_missing(argument: str | None) -> tuple[str, ...] | None:
    """Split `--missing`, whose texts match whole cells exactly. An empty cell needs no listing."""
    if argument is None:
        return None
    return tuple(filter(None, map(str.strip, argument.split(","))))


def missing_flag(texts: Iterable[str]) -> str:
    """The flag that lists `texts`, as it would be typed."""
    return f"--missing {shlex.quote(','.join(texts))}"


def sql_list(texts: Iterable[str]) -> str:
    """SQL for a list of `texts`, which may be empty: `value IN {sql_list(texts)}`."""
    literals = ("'" + text.replace("'", "''") + "'" for text in texts)
    return f"CAST([{', '.join(literals)}] AS VARCHAR[])"
