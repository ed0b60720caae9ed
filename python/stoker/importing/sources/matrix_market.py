"""Imports a Matrix Market file, whose entry (i, j) is an edge from node i to node j."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stoker.importing.edge_tables.columns import EdgeColumns
from stoker.importing.edge_tables.table import EdgeTable, TextId
from stoker.importing.edges.sorting import SortedEdges
from stoker.importing.edges.streams import Chunk, check_node_count, within
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.nodes.data import NodeData
from stoker.importing.readers import TextOptions, TextTable
from stoker.importing.readers.lines import WHITESPACE, first_bytes, read_head
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.manifest import Ids, Manifest
from stoker.store.npy import chunk_ranges
from stoker.store.writer import StoreWriter

_BANNER = re.compile(
    r"\s*%+MatrixMarket\s+matrix\s+coordinate\s+(pattern|integer|real|double)\s+"
    r"(general|symmetric|skew-symmetric)\s*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Preamble:
    has_values: bool
    symmetry: str
    size: int
    entries: int
    lines: int


def is_matrix_market(path: Path) -> bool:
    """By content, or by name, since read as an edge list its size line would become an edge."""
    named = path.name.lower().removesuffix(".gz").endswith(".mtx")
    return named or b"%matrixmarket" in first_bytes(path)[:40].lower()


def import_matrix_market(job: Job, store: StoreWriter, request: Request) -> Manifest:
    name, path = request.edges, Path(request.edges)
    request.refuse("a matrix has no columns to choose", "source", "target", "weight")
    request.refuse("a matrix's nodes are its rows, so give their data as arrays", "nodes")
    head = _read_preamble(path, request.edges_text)
    nodes = NodeData(job, store, request)
    check_node_count(name, head.size, head.entries if nodes.count is None else None)
    if nodes.count not in (None, head.size):
        raise InputError(f"{nodes.origin} has {nodes.count:,} rows, but {name} has {head.size:,}")

    options = replace(request.edges_text, delimiter=WHITESPACE, header=False, skip=head.lines)
    table = TextTable(job, path, options, titles=False)
    if table.width != 2 + head.has_values:
        raise InputError(
            f"{name} has {table.width} numbers to an entry, which does not suit its first line"
        )
    entries = EdgeTable(table, EdgeColumns(0, 1, 2 if head.has_values else None))
    chunks = _declared(name, entries.integers(), head.entries)
    chunks = within(name, chunks, (head.size, head.size), f"indices run from 1 to {head.size}", 1)
    if head.symmetry != "general" and not request.undirected:
        job.note(f"{name} is {head.symmetry}, so each entry off the diagonal gives two edges.")
        sign = -1 if head.symmetry == "skew-symmetric" else 1
        chunks = (chunk.mirrored(sign) for chunk in _one_triangle(name, head.symmetry, chunks))
    ordered = SortedEdges.of_one_type(job, chunks, entries.values, request.undirected)
    edges = ordered.write(store, head.size)
    indices = (np.arange(r.start + 1, r.stop + 1) for r in chunk_ranges(head.size, 8))
    ids = Ids(store.write_chunks("ids", "int64", indices))
    return Manifest([nodes.write(head.size, ids)], [edges])


def _declared(name: str, chunks: Iterator[Chunk], declared: int) -> Iterator[Chunk]:
    count = 0
    try:
        for chunk in chunks:
            count += len(chunk.values)
            yield chunk
    except TextId as reason:
        raise InputError(f"{name}: the index {reason} is not a plain integer") from None
    if count != declared:
        raise InputError(f"{name} has {count:,} entries, but declares {declared:,}")


def _one_triangle(name: str, symmetry: str, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Refuse a file that lists both halves, whose every edge mirroring would double."""
    below = above = False
    for chunk in chunks:
        rows, columns = chunk.ends
        below, above = below or (rows > columns).any(), above or (rows < columns).any()
        if below and above:
            raise InputError(
                f"{name} is {symmetry}, so it must list one triangle, but it has entries on both "
                "sides of the diagonal; add --undirected to give each pair both directions once, "
                "or write general in its first line to keep the entries as they are"
            )
        yield chunk


def _read_preamble(path: Path, options: TextOptions) -> _Preamble:
    first_line = read_head(path, replace(options, comment="")).data.decode().lstrip()
    first_line = first_line.partition("\n")[0]
    if not (banner := _BANNER.fullmatch(first_line)):
        raise InputError(
            f"{path} starts with {quoted(first_line)}, but a graph needs '%%MatrixMarket matrix "
            "coordinate', then pattern, integer or real, then general, symmetric or skew-symmetric"
        )
    options = replace(options, comment="%")
    head = read_head(path, options)
    found = options.dialect(WHITESPACE).first_rows(head.data, 1, 1, 0)
    sizes = found[0].values if found else []
    if len(sizes) != 3 or not all(re.fullmatch(r"[0-9]{1,30}", n) for n in sizes):
        raise InputError(f"{path} needs a line of rows, columns and entries after its comments")
    rows, columns, entries = map(int, sizes)
    if rows != columns:
        raise InputError(f"{path} is {rows:,} by {columns:,}, but a graph's matrix is square")
    lines = head.first + found[0].line
    return _Preamble(banner[1].lower() != "pattern", banner[2].lower(), rows, entries, lines)
