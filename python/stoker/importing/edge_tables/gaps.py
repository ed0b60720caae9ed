"""Finds the edges whose end or type is empty, or is a text like NA that stands for none."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stoker.importing.missing import EXPORTED, MARKERS, is_marker, missing_flag, sql_list
from stoker.importing.names import integers_of
from stoker.importing.readers import Table


def is_absent(texts: Iterable[str], missing: Iterable[str]) -> str:
    """SQL for whether any of `texts` is empty, or one of `missing`."""
    listed = sql_list(["", *missing])
    return "(" + " OR ".join(f"coalesce({text}, '') IN {listed}" for text in texts) + ")"


def refuse_gaps(
    table: Table,
    keys: Mapping[int, str],
    loaded: Sequence[str],
    listed: Sequence[bool],
    missing: Sequence[str],
) -> None:
    """Stop at a gap in `keys`, which are SQL by column, and are `loaded` in the table `edges`.

    No text is a marker in a key that is `listed` in a node table. Any `missing` has dropped its
    edges from `edges`, and then only a marker among integers is in doubt.
    """
    columns = list(keys)

    def tests(texts: Iterable[str]) -> list[str]:
        pairs = list(zip(texts, columns, strict=True))
        return [f"{text} IS NULL" for text, _ in pairs] + [
            "false" if vouched else _is_marker(table, text, column, columns, names=not missing)
            for (text, column), vouched in zip(pairs, listed, strict=False)
        ]

    cases = zip(tests(loaded), [*loaded, *loaded], strict=True)
    gaps = [f"SELECT coalesce({key}, '') AS gap FROM edges WHERE {test}" for test, key in cases]
    (texts,) = table.job.query(f"SELECT DISTINCT gap FROM ({' UNION ALL '.join(gaps)}) ORDER BY 1")
    if not len(texts):
        return
    markers = list(filter(None, texts))
    keep = ", or --missing '' if that is a name" if markers else ""
    remedy = f"add {missing_flag([*missing, *markers])} to drop such edges{keep}"
    noun, in_file = "ids" if len(keys) == 2 else "ids or types", tests(keys.values())
    if missing:
        in_file = [f"{test} AND NOT {is_absent(keys.values(), missing)}" for test in in_file]
    for block, found in table.scan(lambda block: block.fetch(in_file), columns):
        empty, marked = np.split(np.stack(found, axis=1), 2, axis=1)
        table.report(f"empty {noun}", block, empty, columns, remedy)
        table.report(f"{noun} that usually mean missing", block, marked, columns, remedy)


def _is_marker(table: Table, text: str, column: int, columns: Sequence[int], *, names: bool) -> str:
    """SQL for whether `text` seems to stand for no id, judging by the ids around it."""
    others = _plain_ids(table, [column]) or _plain_ids(table, columns)
    if 2 * sum(integers_of([value]) is not None for value in others) > len(others):
        return f"coalesce(lower({text}) IN {sql_list(MARKERS)}, false)"
    if not names:
        return "false"
    # Among codes like US and ZA, NA is Namibia.
    forms = list(map(_form, others))
    strange = [marker for marker in EXPORTED if 2 * forms.count(_form(marker)) < len(forms)]
    return f"coalesce({text} IN {sql_list(strange)}, false)"


def _plain_ids(table: Table, columns: Sequence[int]) -> list[str]:
    cells = (row[column] for row in table.sample for column in columns)
    return [cell for cell in cells if cell and not is_marker(cell)]


def _form(text: str) -> str:
    return re.sub("[a-z]", "a", re.sub("[A-Z]", "A", text))
