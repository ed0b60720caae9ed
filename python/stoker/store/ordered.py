"""A second copy of a store's wide rows, in an order that is quicker to read from disk."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.runtime.errors import InputError
from stoker.runtime.progress import Advance, Progress, silent
from stoker.store.manifest import DTYPES, MAX_NODES, Array, Manifest, Ordered
from stoker.store.npy import DATA_OFFSET, Chunks, chunk_ranges
from stoker.store.reader import StoreReader, read_store
from stoker.store.writer import StoreWriter, write_store

# The copy is put in order a run at a time, in about twice this much memory.
_RUN_BYTES = 64 << 20

Order = NDArray[np.integer[Any]]
"""A node set's nodes, as their rows are to lie."""


def write_order(
    path: str | os.PathLike[str],
    choose: Callable[[StoreReader], Mapping[str, Order]],
    progress: Progress = silent,
) -> None:
    """Replace a store's orders, in one step, with those that `choose` gives by node set."""
    with _without_orders(path) as (store, writer, contents):
        size = sum(array.nbytes for nodes in contents.node_sets for array in nodes.wide().values())
        if not size:
            raise InputError(f"{path} has no features, so there are no rows to order")
        writer.require_space(size)
        writer.describe(with_orders(writer, contents, choose(store), store.rows, progress))


def remove_order(path: str | os.PathLike[str]) -> None:
    with _without_orders(path) as (_, writer, contents):
        writer.describe(contents)


@contextmanager
def _without_orders(
    path: str | os.PathLike[str],
) -> Iterator[tuple[StoreReader, StoreWriter, Manifest]]:
    """Yield a store and its successor, which has the graph's own files already."""
    with read_store(path) as store:  # First, for the reader's words on what is no store.
        store.require_whole("ordering rows")
    with write_store(path, replace=True) as writer, read_store(path) as store:
        contents = store.manifest.unordered()
        writer.adopt(store, contents.files())
        yield store, writer, contents


def with_orders(
    writer: StoreWriter,
    contents: Manifest,
    orders: Mapping[str, Order],
    read: Callable[[Array], Chunks],
    progress: Progress = silent,
) -> Manifest:
    """Write the ordered copies of the wide attributes, whose rows `read` gives."""
    wide = {nodes.name: list(nodes.wide().values()) for nodes in contents.node_sets}
    size, copies = sum(array.nbytes for name in orders for array in wide[name]), {}
    with progress("Ordering rows", 2 * size) as advance:
        for name in filter(wide.get, orders):
            positions = inverse(orders[name])
            assert positions is not None
            index = writer.write("positions", positions)
            for array in wide[name]:
                rows = _write_moved(writer, array, read(array), orders[name], positions, advance)
                copies[array.file] = Ordered(rows, index)
    return contents.with_arrays(lambda array: replace(array, ordered=copies.get(array.file)))


def inverse(values: Order) -> Order | None:
    """Positions from an order, or an order from positions; None for what is no permutation."""
    count = len(values)
    turned: Order = np.full(count, -1, np.int32 if count <= MAX_NODES else np.int64)
    for chunk in chunk_ranges(count, 8):
        some = values[chunk.start : chunk.stop]
        if some.min() < 0 or some.max() >= count:
            return None
        turned[some] = np.arange(chunk.start, chunk.stop, dtype=turned.dtype)
    return turned if turned.min(initial=0) == 0 else None


def _write_moved(
    writer: StoreWriter,
    array: Array,
    chunks: Chunks,
    order: Order,
    positions: Order,
    advance: Advance,
) -> Array:
    """Deals the rows to runs of the new file, and then sorts each run where it lies.

    So the disk reads no single rows, and needs no room but the copy's.
    """
    assert len(order) == array.shape[0]
    width, row_shape = array.row_bytes, array.shape[1:]
    run = max(1, _RUN_BYTES // max(width, 32))
    copy = writer.begin(f"ordered_{array.name}", array.dtype, row_shape)
    starts = np.arange(0, len(order), run)
    with copy.path.open("r+b") as file:
        ends = starts.copy()
        for chunk, rows in chunks:
            runs = positions[chunk.start : chunk.stop] // run
            dealt = rows.take(runs.argsort(kind="stable"), axis=0)
            counts = np.bincount(runs, minlength=len(starts))
            for end, some in zip(ends.tolist(), np.split(dealt, counts.cumsum()[:-1]), strict=True):
                file.seek(DATA_OFFSET + end * width)
                file.write(some.reshape(-1).view(np.uint8).data)
            ends += counts
            advance(rows.nbytes)
        file.flush()
        for start in starts.tolist():
            ids = order[start : start + run]
            data = os.pread(file.fileno(), len(ids) * width, DATA_OFFSET + start * width)
            by_id = np.frombuffer(data, DTYPES[array.dtype]).reshape(len(ids), *row_shape)
            rows = np.empty_like(by_id)
            rows[ids.argsort()] = by_id
            copy.append(rows)
            advance(rows.nbytes)
    return replace(copy.finish(), narrowed=array.narrowed)
