"""Reads a node set's features in float64 and in bounded memory, however they are stored."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from stoker.graph import NodeSet
from stoker.table import Table
from stoker.table.chunks import fill, in_chunks

# Features are judged from all the rows in question if those hold so many values, else from some.
_MOST_VALUES_READ = 1 << 23
_ROWS_SAMPLED = 1 << 14


def width_of(nodes: NodeSet) -> int:
    """0 if there are no features, or none that a model takes."""
    shape: Sequence[int] = getattr(nodes.attributes.get("x"), "shape", ())
    return int(shape[1]) if len(shape) == 2 and nodes.num_nodes else 0


def read_rows(nodes: NodeSet, positions: Tensor | range) -> Iterator[Tensor]:
    """A few rows at a time."""
    x = nodes.attributes["x"]
    table = x if isinstance(x, Table) else Table.over(x)
    for stored in table.stored_rows(table.format, positions):
        piece = Table.over(stored.cpu(), table.format)
        for some in in_chunks(torch.arange(len(stored)), 8 * width_of(nodes)):
            yield piece.gather(some).double()


def sample_rows(nodes: NodeSet, among: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The positions and rows of these nodes, or of all; of many, an evenly spread sample."""
    count, width = nodes.num_nodes if among is None else len(among), width_of(nodes)
    most = max(1, _MOST_VALUES_READ // width)
    taken = count if count <= most else min(most, _ROWS_SAMPLED)
    positions = torch.arange(taken) * count // max(1, taken)
    positions = positions if among is None else among[positions]
    rows = torch.empty(taken, width, dtype=torch.float64)
    fill(rows, read_rows(nodes, positions))
    return positions, rows


def first_not_finite(nodes: NodeSet) -> str | None:
    """Says where the first NaN or infinite feature is, and what to do. It may read them all."""
    start = 0
    for rows in read_rows(nodes, range(nodes.num_nodes)) if width_of(nodes) else ():
        if not (finite := rows.isfinite()).all():
            row, column = divmod(int(finite.flatten().byte().argmin()), rows.shape[1])
            (node,) = nodes.original_ids(torch.tensor([start + row]))
            return (
                f"column {column} of x is {float(rows[row, column])} for node {node!r}, but "
                "features must be finite; fill in the missing values, or leave that column out"
            )
        start += len(rows)
    return None
