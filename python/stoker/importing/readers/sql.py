"""SQL for the values of a table, whose columns are called c0, c1 and so on."""

import re

REFUSAL = "Invalid Input Error: refused: "


def columns_in(statement: str, width: int) -> list[int]:
    """The columns that a statement may read, and never none, for then it would have no rows."""
    named = {int(number) for number in re.findall(r"\bc([0-9]{1,9})\b", statement)}
    return sorted(column for column in named if column < width) or [0]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def refusal(noun: str, value: str, problem: str) -> str:
    """Stop the query, and with it the import, with a message about `value`."""
    return f"error('refused: {noun} ''' || left({value}, 70) || ''' ' || {literal(problem)})"


def rounded_id(value: str) -> str:
    return refusal(
        "the id",
        value,
        "is a float that has lost digits, so different ids may have become one; export the ids "
        "again as integers or text",
    )


def integer_of(text: str) -> str:
    """`text` as BIGINT, or NULL if, like 007 or 1.7, it would not come back the same."""
    return f"CASE WHEN TRY_CAST({text} AS BIGINT)::VARCHAR = {text} THEN {text}::BIGINT END"


def is_whole(number: str, exact_below: int) -> str:
    return f"abs({number}) < {exact_below} AND {number} = trunc({number})"


def trimmed(text: str) -> str:
    return _unless_bare(text, f"trim({text})")


def untrimmed(text: str) -> str:
    """Spaces are part of a name, but around a number they only align it."""
    is_padded = f"regexp_full_match(trim({text}), '(-?[0-9]+)?')"
    return _unless_bare(text, f"CASE WHEN {is_padded} THEN trim({text}) ELSE {text} END")


def _unless_bare(text: str, tidied: str) -> str:
    """Most values are ASCII without spaces, which is far quicker to see than to tidy."""
    is_bare = f"strlen({text}) = length({text}) AND NOT contains({text}, ' ') AND {text} <> ''"
    return f"CASE WHEN {is_bare} THEN {text} ELSE nullif(nfc_normalize({tidied}), '') END"


def float_of(value: str) -> str:
    return f"coalesce(TRY_CAST({value} AS DOUBLE), 'nan'::DOUBLE)"
