"""A table of numbers without ids, read as an array whose row i belongs to node i."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.job import Job
from stoker.importing.names import counts_rows, names_row_index, words_of
from stoker.importing.readers import Table, TextOptions, TextTable, open_table
from stoker.importing.readers.spelling import Spelling
from stoker.runtime.errors import InputError

_TABLE = re.compile(r".*\.(csv|tsv|txt|parquet)(\.gz)?", re.IGNORECASE)


def names_table(argument: str) -> bool:
    return _TABLE.fullmatch(argument) is not None


def open_numbers(job: Job, path: Path, options: TextOptions, spelling: Spelling) -> Rows:
    """Gaps are NaN."""
    table = open_table(job, path, options)
    if isinstance(table, TextTable):
        table.keeps_empty_rows = True
    columns = table.filled_columns()
    _refuse_ids(table, columns)
    vectors = table.vectors(columns)

    def gap(value: str) -> str:
        return f"if({spelling.gap(f'trim({value}::VARCHAR)')}, 'nan', 'inf')::DOUBLE"

    def chunks() -> Iterator[NDArray[Any]]:
        for block, rows in table.scan(vectors.read, columns):
            if (odd := np.isnan(rows)).any():
                bad = odd & np.isinf(block.matrix(columns, gap))
                table.report("values that are not numbers", block, bad, vectors.columns)
            yield rows

    count = sum(int(n[0]) for _, (n,) in table.scan(lambda b: b.run("SELECT count(*)"), [0]))
    names = [table.names[column] for column in vectors.columns]
    named = all(names) and len(set(names)) == len(names)
    width, size = len(vectors.columns), path.stat().st_size
    return Rows(str(path), count, width, np.dtype("f8"), chunks, size, names if named else None)


def _refuse_ids(table: Table, columns: list[int]) -> None:
    """Rows that have ids may be in any order."""
    for column in columns:
        name, values = table.names[column], [row[column] for row in table.sample]
        is_id = "id" in words_of(name) or (any(table.names) and names_row_index(name))
        is_id |= column == 0 and len(columns) > 1 and len(values) > 2 and counts_rows(values)
        if is_id or column in table.index or not table.is_numeric(column):
            raise InputError(
                f"{table.path}: {table.title(column)} holds ids or text, but a file in place of "
                "columns must hold only numbers, with row i for node i; give it with --nodes, and "
                "name its columns"
            )
