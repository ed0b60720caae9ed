"""Adds to a store that is being written the order of its edges by time, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import core, graph
from stoker.store.manifest import Edges, Manifest, Nodes, Timeline
from stoker.store.npy import CHUNK_BYTES
from stoker.store.writer import StoreWriter

USUAL_TIMES = "time", "edge_time"
NO_TIME = -(2**63)
"""NumPy's and pandas' NaT."""


def with_timelines(
    store: StoreWriter, contents: Manifest, names: Sequence[str] = USUAL_TIMES
) -> Manifest:
    """Orders each edge set by its own int64 attribute of one of these names, and its sources'."""
    sources = {nodes.name: nodes for nodes in contents.node_sets}
    edge_sets = [
        replace(edges, timeline=_write(store, edges, sources[edges.source], names))
        for edges in contents.edge_sets
    ]
    return replace(contents, edge_sets=edge_sets)


def _write(
    store: StoreWriter, edges: Edges, sources: Nodes, names: Sequence[str]
) -> Timeline | None:
    (own, of_edges), (theirs, of_sources) = (
        _times(store, part, names) for part in (edges, sources)
    )
    if not (own or theirs) or not edges.num_edges:
        return None
    offsets, neighbors = store.read(edges.offsets), store.read(edges.neighbors)
    threads, whole = core.usable_cores(), graph.CscView(sources.num_nodes, offsets, neighbors, None)
    ordered = graph.is_in_time_order(whole, of_edges, of_sources, threads)
    columns = {"times": "int64"}
    if not ordered:
        columns["neighbors"] = edges.neighbors.dtype
        columns["edge_ids"] = "int64" if graph.needs_wide_ids(edges.num_edges) else "int32"
    arrays = [store.begin(f"timeline_{name}", dtype) for name, dtype in columns.items()]
    for rows in _pieces(offsets):
        times, positions = np.empty((2, rows[-1] - rows[0]), np.int64)
        piece = graph.CscView(sources.num_nodes, rows, neighbors, None)
        graph.order_by_time(piece, of_edges, of_sources, times, positions, threads)
        for array, values in zip(arrays, (times, neighbors[positions], positions), strict=False):
            array.append(values)
    return Timeline(own, theirs, *(array.finish() for array in arrays))


def _times(
    store: StoreWriter, part: Nodes | Edges, names: Sequence[str]
) -> tuple[str | None, NDArray[Any] | None]:
    """The first such attribute that a loader would take as it is."""
    for name in names:
        array = part.attributes.get(name)
        if array and array.dtype == "int64" and len(array.shape) == 1:
            values = store.read(array)
            if values.min(initial=0) != NO_TIME:
                return name, values
    return None, None


def _pieces(offsets: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """The offsets of consecutive destinations: as many as have a chunk of edges, or else one."""
    first, count = 0, len(offsets) - 1
    while first < count:
        fitting = int(offsets.searchsorted(offsets[first] + CHUNK_BYTES // 8, "right")) - 1
        last = min(max(fitting, first + 1), count)
        yield offsets[first : last + 1]
        first = last
