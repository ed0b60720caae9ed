"""The split that an edge table gives its edges, in one column of words or in a mask per part."""

from collections.abc import Sequence

from stoker.importing.columns import splits
from stoker.importing.columns.split_columns import SplitColumns, default_columns, likely_columns
from stoker.importing.missing import MARKERS, sql_list
from stoker.importing.readers import Table

NO_CODE = -2


def find_split(table: Table, free: Sequence[int]) -> SplitColumns:
    """Find a split among the `free` columns. To drop one would put test edges into training."""
    opt_out = "--edge-split '' to use no split"
    return default_columns(table, likely_columns(table, free), "--edge-split", opt_out)


def split_code(table: Table, split: SplitColumns, missing: Sequence[str]) -> str:
    """SQL for an index of MASKS; -1 for an edge in no part, and NO_CODE for a fault."""

    def cell(column: int) -> str:
        return f"lower(coalesce({table.text(column)}, ''))"

    nothing = sql_list([*splits.NO_PART, *MARKERS, *map(str.lower, missing)])
    if split.names is not None:
        name = cell(split.names)
        cases = " ".join(f"WHEN '{word}' THEN {code}" for word, code in splits.PARTS.items())
        return f"CASE {name} {cases} ELSE if({name} IN {nothing}, -1, {NO_CODE}) END"
    masks = {code: cell(column) for code, column in enumerate(split.masks) if column is not None}
    true = {code: f"regexp_full_match({c}, '{splits.TRUE.pattern}')" for code, c in masks.items()}
    false = {
        code: f"(regexp_full_match({c}, '{splits.FALSE.pattern}') OR {c} IN {nothing})"
        for code, c in masks.items()
    }
    cases = " ".join(
        f"WHEN {' AND '.join((false | {code: true[code]}).values())} THEN {code}" for code in masks
    )
    return f"CASE WHEN {' AND '.join(false.values())} THEN -1 {cases} ELSE {NO_CODE} END"
