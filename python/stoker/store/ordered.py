"""Adds to a store a second copy of its wide rows, in an order that is quicker to read from disk."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.runtime.progress import Progress, silent
from stoker.store.manifest import DTYPES, MAX_NODES, Array, Ordered
from stoker.store.npy import DATA_OFFSET
from stoker.store.reader import StoreReader, read_store
from stoker.store.writer import StoreWriter, write_store

# The copy is put in order a run at a time, in twice this much memory.
_RUN_BYTES = 64 << 20

Order = NDArray[np.integer[Any]]


def write_order(
    path: str | os.PathLike[str],
    choose: Callable[[StoreReader], Mapping[str, Order]],
    progress: Progress = silent,
) -> None:
    """Replaces the store's order in one step. `choose` lists each node set's nodes as they go.

    A node set that it leaves out has no order afterwards.
    """
    with read_store(path) as store:  # First, for the reader's words on what is no store.
        store.require_whole("ordering rows")
    with write_store(path, replace=True) as writer, read_store(path) as store:
        contents = store.manifest.unordered()
        wide = {nodes.name: nodes.wide().values() for nodes in contents.node_sets}
        writer.adopt(store, contents.files())
        writer.require_space(sum(array.nbytes for arrays in wide.values() for array in arrays))
        orders, copies = choose(store), {}
        size = 2 * sum(array.nbytes for name in orders for array in wide[name])
        with progress("Ordering rows", size) as advance:
            for name, order in ((name, order) for name, order in orders.items() if wide[name]):
                positions = _inverse(order)
                index = writer.write("positions", positions)
                for array in wide[name]:
                    rows = _write_moved(writer, store, array, order, positions, advance)
                    copies[array.file] = Ordered(rows, index)
        writer.describe(contents.with_arrays(lambda a: replace(a, ordered=copies.get(a.file))))


def checked_positions(store: StoreReader, ordered: Ordered) -> Order:
    """The positions, which must name every row once."""
    positions: Order = store.map(ordered.positions)
    if not _is_permutation(positions):
        store.refuse(f"{ordered.positions.file} does not give each row a position of its own")
    return positions


def _is_permutation(values: Order) -> bool:
    seen = np.zeros(len(values), bool)
    if len(values) and 0 <= values.min() <= values.max() < len(values):
        seen[values] = True
    return bool(seen.all())


def _inverse(order: Order) -> Order:
    assert _is_permutation(order)
    positions = np.empty(len(order), np.int32 if len(order) <= MAX_NODES else np.int64)
    positions[order] = np.arange(len(order), dtype=positions.dtype)
    return positions


def _write_moved(
    writer: StoreWriter,
    store: StoreReader,
    array: Array,
    order: Order,
    positions: Order,
    advance: Callable[[int], None],
) -> Array:
    """Deals the rows to runs of the new file, and then sorts each run where it lies.

    So the disk reads no single rows, and needs no room but the copy's.
    """
    assert len(order) == array.shape[0]
    width, row_shape = array.row_bytes, array.shape[1:]
    run = max(1, _RUN_BYTES // max(width, 16))
    copy = writer.begin(f"ordered_{array.name}", array.dtype, row_shape)
    starts = np.arange(0, len(order), run)
    with copy.path.open("r+b") as file:
        ends = starts.copy()
        for chunk, rows in store.rows(array):
            runs = positions[chunk.start : chunk.stop] // run
            dealt = rows.take(runs.argsort(kind="stable"), axis=0)
            counts = np.bincount(runs, minlength=len(starts))
            for number, some in enumerate(np.split(dealt, counts.cumsum()[:-1])):
                file.seek(DATA_OFFSET + int(ends[number]) * width)
                file.write(some.reshape(-1).view(np.uint8).data)
            ends += counts
            advance(rows.nbytes)
        for start in starts.tolist():
            ids = order[start : start + run]
            file.seek(DATA_OFFSET + start * width)
            by_id = np.frombuffer(file.read(len(ids) * width), DTYPES[array.dtype])
            copy.append(by_id.reshape(len(ids), *row_shape).take(_inverse(ids.argsort()), axis=0))
            advance(by_id.nbytes)
    return replace(copy.finish(), narrowed=array.narrowed)
