"""A node set's features, under any name and however stored, read in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from stoker.graph import EdgeSet, NodeSet
from stoker.graph.part import Held
from stoker.store.columns import NODE_NAMES, Role
from stoker.table import Table
from stoker.table.chunks import fill, in_chunks
from stoker.training.data.owners import Owners, at_hand, held_like

Features = Tensor | Table | Held

FEATURES = NODE_NAMES[Role.FEATURES]
"""Their name in a batch, where models look for them."""
CODES = "category_codes"
"""The same for the categories that a model embeds."""

# Features are judged from all the rows in question if those hold so many values, else from some.
_MOST_VALUES_READ = 1 << 23
_ROWS_SAMPLED = 1 << 14
# Larger ones are read from their file, which is slow to begin but leaves no pages in memory.
_MOST_BYTES_READ_IN_PLACE = 4 << 20


def features_of(nodes: NodeSet) -> Features | None:
    features: Features | None = nodes.column(Role.FEATURES)
    return features


def with_only(nodes: NodeSet, features: Features | None) -> NodeSet:
    """These nodes as a model sees them: with these features, any codes, and nothing else."""
    given = {FEATURES: features, CODES: nodes.attributes.get(CODES)}
    attributes = {name: values for name, values in given.items() if values is not None}
    return replace(nodes, attributes=attributes, metadata={}, schema={})


def rows_of_edges(edges: EdgeSet) -> NodeSet:
    """The edges' columns, if they have any, as the features of a node for each."""
    if (name := edges.name_of(Role.FEATURES)) is None:
        return NodeSet(edges.num_edges)
    rows = edges.attributes[name]
    if isinstance(here := at_hand(rows), Tensor) and here.dim() == 1:
        rows = held_like(rows, here[:, None])
    return NodeSet(edges.num_edges, {name: rows}, schema={name: edges.columns()[name]})


def name_node(nodes: NodeSet, positions: Tensor, row: int) -> str:
    (node,) = nodes.original_ids(positions[row : row + 1])
    return f"node {node!r}"


def table_of(nodes: NodeSet) -> Table:
    """The features that are at hand, where they are. There must be some."""
    features = at_hand(features_of(nodes))
    return features if isinstance(features, Table) else Table.over(features)


def width_of(nodes: NodeSet) -> int:
    """0 if there are no features, or none that a model takes."""
    shape: Sequence[int] = getattr(features_of(nodes), "shape", ())
    return int(shape[1]) if len(shape) == 2 and nodes.num_nodes else 0


def read_rows(nodes: NodeSet, positions: Tensor | range) -> Iterator[Tensor]:
    """A few rows at a time, in float64. Over parts, all ranks must ask for the same."""
    table, features = table_of(nodes), features_of(nodes)
    if not isinstance(features, Held):
        return _read(table, positions)

    def read_own(ids: Tensor) -> Tensor:
        rows = torch.empty(len(ids), width_of(nodes), dtype=torch.float64)
        fill(rows, _read(table, features.positions(ids)))
        return rows

    chunks = in_chunks(positions, 8 * width_of(nodes))
    return (Owners.of(features).share(torch.as_tensor(ids), read_own) for ids in chunks)


def rows_at_hand(nodes: NodeSet) -> Iterator[tuple[Tensor, Tensor]]:
    """All that this rank has, as `read_rows` gives them, after their positions."""
    table, features, start = table_of(nodes), features_of(nodes), 0
    ids = features.held_ids() if isinstance(features, Held) else None
    if not table.shape[0]:  # Its columns must still be seen.
        yield torch.arange(0), torch.empty(0, table.shape[1], dtype=torch.float64)
    for rows in _read(table, range(table.shape[0])):
        places = torch.arange(start, start + len(rows))
        yield places if ids is None else ids[places], rows
        start += len(rows)


def _read(table: Table, positions: Tensor | range) -> Iterator[Tensor]:
    pieces: Iterable[tuple[Table, Tensor]]
    if table.nbytes <= _MOST_BYTES_READ_IN_PLACE:
        pieces = [(table, torch.as_tensor(positions))]
    else:
        copies = table.stored_rows(table.format, positions)
        pieces = (
            (Table.over(rows.cpu(), table.format), torch.arange(len(rows))) for rows in copies
        )
    for piece, ids in pieces:
        for some in in_chunks(ids, 8 * table.shape[1]):
            yield piece.gather(some).cpu().double()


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
    ranks = Owners.of(features_of(nodes)).ranks
    return next(filter(None, ranks.gather("looking for NaN", _first_not_finite(nodes))), None)


def _first_not_finite(nodes: NodeSet) -> str | None:
    for positions, rows in rows_at_hand(nodes) if width_of(nodes) else ():
        if not (finite := rows.isfinite()).all():
            row, column = divmod(int(finite.flatten().byte().argmin()), rows.shape[1])
            (node,) = nodes.original_ids(positions[row : row + 1])
            return (
                f"column {column} of {nodes.name_of(Role.FEATURES)} is {float(rows[row, column])} "
                f"for node {node!r}, but features must be finite; fill in the missing values, or "
                "import them from a table, where they are gaps"
            )
    return None
