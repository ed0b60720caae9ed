"""A second copy of a store's wide rows, in an order that is quicker to read from disk."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import store as native
from stoker.runtime.atomic import Stage, naming, sole_writer, staged_file, sync
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Advance, Progress, silent
from stoker.store import manifest
from stoker.store.manifest import ARRAY_FILE, DTYPES, FILE_NAME, MAX_NODES, Array, Manifest, Ordered
from stoker.store.npy import DATA_OFFSET, Chunks, chunk_ranges
from stoker.store.reader import StoreReader, needs_whole, read_store
from stoker.store.writer import StoreWriter

_COPY_FILE = re.compile(r"\d+-(positions|ordered_\w+)\.npy", re.ASCII)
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
    with _editing(Path(path)) as folder, read_store(path) as store, ExitStack() as files:
        contents = store.manifest
        size = sum(array.nbytes for nodes in contents.node_sets for array in nodes.wide().values())
        if not size:
            raise InputError(f"{path} has no features, so there are no rows to order")
        names = filter(ARRAY_FILE.fullmatch, (entry.name for entry in folder.iterdir()))
        last = max(int(name.partition("-")[0]) for name in names)
        writer = StoreWriter(Stage(folder, folder), files, last + 1)
        writer.require_space(size + 4 * sum(nodes.num_nodes for nodes in contents.node_sets))
        _list_copies(folder, _write_copies(writer, contents, choose(store), store.rows, progress))


def remove_order(path: str | os.PathLike[str]) -> None:
    """It works even if the copies are damaged or gone."""
    with _editing(Path(path)) as folder:
        _list_copies(folder, {})


def with_orders(writer: StoreWriter, contents: Manifest, orders: Mapping[str, Order]) -> Manifest:
    """Add ordered copies to a store that is being written."""
    copies = _write_copies(writer, contents, orders, writer.rows, silent)
    return contents.with_arrays(lambda array: replace(array, ordered=copies.get(array.file)))


@contextmanager
def _editing(path: Path) -> Iterator[Path]:
    """Yield a store's folder. The graph's own files are never touched, so readers go on."""
    if part := manifest.decode(native.read_manifest(path)).part:
        raise needs_whole("ordering rows", path, part)
    folder = path.resolve()
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write in {path}; make it writable, or reorder a copy of it")
    with naming(path), sole_writer(folder):
        _delete_unlisted(folder)
        try:
            yield folder
        finally:
            _delete_unlisted(folder)


def _delete_unlisted(folder: Path) -> None:
    """The copies that have been replaced, and those of a writer that failed or was killed."""
    text = native.read_manifest(folder)
    for entry in folder.iterdir():
        if _COPY_FILE.fullmatch(entry.name) and f'"{entry.name}"'.encode() not in text:
            entry.unlink()


def _list_copies(folder: Path, copies: Mapping[str, Ordered]) -> None:
    """The one step in which the store changes."""
    for file, copy in copies.items():
        for array, like in (copy.rows, file), (copy.positions, FILE_NAME):
            _copy_access(folder / like, folder / array.file)
            sync(folder / array.file)
    sync(folder)
    with staged_file(folder / FILE_NAME) as staged:
        staged.write_bytes(manifest.with_copies(native.read_manifest(folder), copies))
        _copy_access(folder / FILE_NAME, staged)


def _copy_access(source: Path, target: Path) -> None:
    """So that whoever could read the store still can, and nobody else, where the system allows."""
    status = source.stat()
    with suppress(OSError):
        shutil.copymode(source, target)
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)


def _write_copies(
    writer: StoreWriter,
    contents: Manifest,
    orders: Mapping[str, Order],
    read: Callable[[Array], Chunks],
    progress: Progress,
) -> dict[str, Ordered]:
    """Those of the wide attributes, whose rows `read` gives, by the file that they copy."""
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
    return copies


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
