"""Recognises an adjacency matrix in the first rows of a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.names import counts_rows
from stoker.importing.readers import Table
from stoker.importing.readers.dialect import is_number

_FEWEST_NODES = 3  # two columns are an edge list
_TOO_SQUARE = 8  # from this size on, a list of edges is not square by chance
_SHORTEST_SAMPLE = 30  # rows; a wide table may have more that were not sampled


def looks_like_matrix(table: Table) -> bool:
    """Whether it does so with or without a first row, and a first column, of labels."""
    columns = table.filled_columns()
    rows = [[row[column] for column in columns] for row in table.sample]
    names = [table.names[column] for column in columns]
    if not rows:
        return False
    unusual = counts_rows(rows[0]) or not all(map(is_number, rows[0]))
    unseen_header = unusual and not any(names)
    return (unseen_header and _with_header(rows[0], rows[1:])) or _with_header(names, rows)


def _with_header(names: list[str], rows: list[list[str]]) -> bool:
    labels = [row[0] for row in rows]
    if len(labels) > 1 and labels == names[1 : len(labels) + 1] and _fills(rows, len(names) - 1):
        return True
    labelled = len(set(labels)) == len(labels)
    return _is_matrix(rows) or (
        labelled and _is_matrix([row[1:] for row in rows], only_square=True)
    )


def _fills(rows: list[list[str]], size: int) -> bool:
    return len(rows) == size or _SHORTEST_SAMPLE <= len(rows) < size


def _is_matrix(rows: list[list[str]], *, only_square: bool = False) -> bool:
    if len(rows) < _FEWEST_NODES or (size := len(rows[0])) < _FEWEST_NODES:
        return False
    square = _fills(rows, size)
    if (only_square and not square) or (cells := _numbers(rows[:_SHORTEST_SAMPLE])) is None:
        return False
    if not square:  # as in an incidence matrix, whose first two columns would make two nodes
        return all(cell in ("0", "1", "0.0", "1.0") for row in rows for cell in row)
    corner, ends = cells[:, : len(cells)], cells[:, :2]
    return bool(
        len(rows) == size >= _TOO_SQUARE
        or np.isin(cells, (0, 1)).all()
        or not corner.diagonal().any()
        or (np.array_equal(corner, corner.T) and np.ptp(corner.diagonal()) == 0)
        or (np.mean(cells == 0) >= 0.5 and np.mean(ends == 0) >= 0.5)
        or (ends != np.trunc(ends)).any()
    )


def _numbers(rows: list[list[str]]) -> NDArray[Any] | None:
    truths = {"": "0", "false": "0", "true": "1"}
    try:
        return np.array(
            [[truths.get(c.lower(), c).replace(",", ".") for c in r] for r in rows], "f8"
        )
    except ValueError:
        return None
