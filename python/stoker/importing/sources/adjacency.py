"""Imports a square table or array, whose cell (i, j) is an edge from node i to node j."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Entries, names_array, open_entries
from stoker.importing.edges import joining
from stoker.importing.edges.sorting import SortedEdges
from stoker.importing.edges.streams import Chunk, check_node_count
from stoker.importing.edges.values import EdgeValues
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.names import counts_rows
from stoker.importing.nodes.data import NodeData
from stoker.importing.readers import Table, TextTable, open_table
from stoker.importing.readers.dialect import is_number
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.manifest import Manifest
from stoker.store.writer import StoreWriter


class _Matrix(NamedTuple):
    size: int
    chunks: Iterator[Chunk]
    labels: list[str] | None = None


def import_adjacency(job: Job, store: StoreWriter, request: Request) -> Manifest:
    name = request.edges
    request.refuse("a matrix has no columns to choose", "source", "target", "weight")
    nodes = NodeData(job, store, request)
    if names_array(name):
        size, chunks, labels = _of_array(open_entries(name, job.scratch), nodes.count)
    else:
        size, chunks, labels = _of_table(_open(job, request))
    if labels and request.nodes:
        numbers = joining.look_up(job, name, labels, request.nodes)
        chunks = (Chunk(numbers[ends], values) for ends, values in chunks)
        size = job.count(joining.GIVEN)
    elif labels:
        joining.give_ids(job, labels)
    if nodes.count not in (None, size):
        raise InputError(f"{nodes.origin} has {nodes.count:,} rows, but {name} has {size:,}")
    values = EdgeValues(weight=True, ones_are_weights=False)
    edges = SortedEdges.of_one_type(job, chunks, values, request.undirected).write(store, size)
    ids = joining.write_ids(job, store) if labels or request.nodes else None
    return Manifest([nodes.write(size, ids)], [edges])


def _of_array(entries: Entries, num_nodes: int | None) -> _Matrix:
    size, columns = entries.shape
    if size != columns or not size:
        raise _not_square(entries.name, size, columns)
    # A sparse file may declare any shape, but it has no more edges than bytes.
    check_node_count(entries.name, size, entries.stored_bytes if num_nodes is None else None)

    def chunks() -> Iterator[Chunk]:
        for ends, cells in entries.chunks():
            weights = cells.astype(np.float64)
            if (bad := ~(np.abs(weights) <= np.finfo(np.float32).max)).any():
                raise InputError(
                    f"{entries.name} holds {cells[bad][0]} at {ends[:, bad.argmax()].tolist()}, "
                    "but a cell must be a finite float32 number; write 0 for no edge"
                )
            yield Chunk(ends, weights[:, None])

    return _Matrix(size, chunks())


def _open(job: Job, request: Request) -> Table:
    """Its shape tells whether a matrix has a header, even one of numbers."""
    path, options = Path(request.edges), request.edges_text
    table = open_table(job, path, replace(options, header=bool(options.header)))
    if options.header is None and isinstance(table, TextTable):
        corner, *others = table.sample[0]
        extra_rows = len(_cells_of(table, 0)) - len(table.names)
        above_labels = extra_rows == 0 and not is_number(corner)
        if extra_rows == 1 or above_labels or not all(map(is_number, filter(None, others))):
            return open_table(job, path, replace(options, header=True))
    return table


def _of_table(table: Table) -> _Matrix:
    width, label_column = len(table.names), next(iter(table.index), 0)
    first_cells = _cells_of(table, label_column)
    size = len(first_cells)
    if width - size not in (0, 1):
        raise _not_square(str(table.path), size, width)
    columns = [column for column in range(width) if width == size or column != label_column]
    header = [unicodedata.normalize("NFC", table.names[column]) for column in columns]
    labels = _labels(table, first_cells if width > size else [], header if any(header) else [])
    if labels and set(labels) == set(header):
        by_name = dict(zip(header, columns, strict=True))
        columns = [by_name[label] for label in labels]

    def chunks() -> Iterator[Chunk]:
        vectors, start = table.vectors(columns), 0
        if len(vectors.columns) != size:
            raise _not_square(str(table.path), size, len(vectors.columns))
        for block, rows in table.scan(vectors.read, columns):
            cells = table.finite(block, rows, columns, "cells")
            ends: NDArray[np.int64] = np.stack(np.nonzero(cells))
            weights = cells[ends[0], ends[1]]
            ends[0] += start
            start += len(rows)
            yield Chunk(ends, weights[:, None])

    return _Matrix(size, chunks(), labels)


def _cells_of(table: Table, column: int) -> list[str]:
    """A column's text, which is short unless the table is far from square."""
    cells: list[str] = []
    text = f"coalesce({table.id(column)}, '')"
    for _, (values,) in table.scan(lambda block: block.fetch([text]), [column]):
        cells += values.tolist()
        if len(cells) > 2 * len(table.names):
            raise InputError(
                f"{table.path} has {len(table.names):,} columns and over twice as many rows, but "
                "--adjacency needs a row and a column per node; for a list of edges, leave it out"
            )
    return cells


def _labels(table: Table, of_rows: list[str], of_columns: list[str]) -> list[str] | None:
    """The nodes' ids. Where one side only counts, as in 0, 1, 2 or V1, V2, the other has them."""
    for labels in (of_rows, of_columns):
        if bad := [label for label, times in Counter(labels).items() if times > 1 or not label]:
            raise InputError(
                f"{table.path} has a row or column too many to be square, so the first would hold "
                f"labels, but the label {quoted(bad[0])} is empty or repeated"
            )
    if not of_rows or not of_columns or set(of_rows) == set(of_columns):
        return of_rows or of_columns or None
    numbered = [name.lstrip("VX") for name in of_columns]
    if counts_rows(numbered) and numbered[0] in ("0", "1"):
        return of_rows
    if counts_rows(of_rows) and of_rows[0] in ("0", "1"):
        return of_columns
    stray = next(label for label in of_rows if label not in set(of_columns))
    raise InputError(
        f"{table.path} has a row {quoted(stray)} but no such column; in an adjacency matrix both "
        "are the same nodes. For two kinds of node, list the edges in a table"
    )


def _not_square(name: str, rows: int, columns: int) -> InputError:
    return InputError(
        f"{name} is {rows:,} by {columns:,}, but --adjacency needs a row and a column per node, "
        "besides any labels"
    )
