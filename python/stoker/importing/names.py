"""What a column's name, or its first values, say about its use."""

import re
from collections.abc import Sequence

# As pandas, R, readr, Spark and SQL name the row numbers that they add.
_ROW_INDEX = re.compile(
    r"|unnamed: ?\d+(\.\d+)?|level_\d|__index_level_\d+__|\.\.\.\d|#|no\.?|_c0|"
    r"index|idx|row[ _.]?(id|index|names?|no|num|number)"
)


def words_of(name: str) -> list[str]:
    """Split a name in any style: `FromNodeID2` gives from, node, id and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def names_row_index(name: str) -> bool:
    """Whether a header's `name`, which may be empty, is one that programs give to row numbers."""
    return _ROW_INDEX.fullmatch(name.casefold()) is not None


def integers_of(values: Sequence[str]) -> list[int] | None:
    """The values as integers, also where written as 7.0, or None if any is something else."""
    if all(re.fullmatch(r"-?[0-9]{1,40}(\.0*)?", value) for value in values):
        return [int(value.partition(".")[0]) for value in values]
    return None


def counts_rows(values: Sequence[str]) -> bool:
    """Whether the values rise by one from row to row: from 0 or 1, unless there are several."""
    numbers = integers_of(values)
    if not numbers or len(numbers) < 2 or (len(numbers) == 2 and numbers[0] not in (0, 1)):
        return False
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))
