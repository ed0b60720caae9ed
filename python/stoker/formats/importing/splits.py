"""Which nodes train, validate and test, as a code per node: an index of MASKS, or -1."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.importing.arrays import Rows
from stoker.formats.importing.labels import Categories, Labels
from stoker.formats.importing.values import integer_chunks
from stoker.formats.job import Job
from stoker.formats.manifest import MASKS, Array
from stoker.formats.writer import StoreWriter

Split = NDArray[np.int8]

_DEFAULT_SHARES = "60/20/20"
_SHARES = re.compile(r"\d*\.?\d+(/\d*\.?\d+){2}")
_CODES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
    **dict.fromkeys(("", "none"), -1),
}


def names_shares(argument: str) -> bool:
    return _SHARES.fullmatch(argument) is not None


def parse_shares(argument: str | None) -> NDArray[np.float64]:
    shares = np.array((argument or _DEFAULT_SHARES).split("/"), float)
    if not (np.isclose(shares.sum(), 100) or np.isclose(shares.sum(), 1)):
        raise InputError(f"--split {argument} must add up to 100, like {_DEFAULT_SHARES}")
    return np.asarray(shares / shares.sum())


def random_split(
    job: Job, num_nodes: int, labels: Labels | None, argument: str | None, seed: int
) -> Split:
    """Deal the labelled nodes, or all if none is, in the shares that `argument` gives."""
    chosen = labels.y >= 0 if labels else np.ones(num_nodes, bool)
    ends = np.round(np.cumsum(parse_shares(argument)) * np.count_nonzero(chosen)).astype(np.int64)
    codes = np.repeat(np.arange(len(MASKS), dtype=np.int8), np.diff(ends, prepend=0))
    # NumPy promises that this generator, unlike its newer ones, never changes its output.
    np.random.RandomState(seed).shuffle(codes)
    split = np.full(num_nodes, -1, np.int8)
    split[chosen] = codes
    job.note(
        f"Made a random {argument or _DEFAULT_SHARES} split of the {'labelled ' if labels else ''}"
        f"nodes with seed {seed}; --split and --seed change it."
    )
    return split


def split_of_text(column: Categories) -> Split:
    unknown = [value for value in column.values if value.lower() not in _CODES]
    if unknown:
        count = np.count_nonzero(column.translate(dict.fromkeys(unknown, 0)) == 0)
        raise InputError(
            f"{column.name}: values that are not train, val, test or empty: {count:,}. "
            f"The first is {quoted(unknown[0])}"
        )
    return column.translate({v: _CODES[v.lower()] for v in column.values}).astype(np.int8)


def split_of_arrays(arrays: Sequence[Rows], num_nodes: int) -> Split:
    """From one array of names, or three that each hold a mask or node numbers."""
    if len(arrays) == 1 and arrays[0].dtype.kind in "US" and arrays[0].width == 1:
        return split_of_text(Categories.of_array(arrays[0].require(num_nodes, "nodes")))
    if len(arrays) != len(MASKS):
        raise InputError("--split takes one array of text, or three: TRAIN.npy,VAL.npy,TEST.npy")
    split = np.full(num_nodes, -1, np.int8)
    for code, rows in enumerate(arrays):
        nodes = _members(rows, num_nodes)
        if len(taken := nodes[split[nodes] >= 0]):
            raise InputError(
                f"{rows.name}: nodes that are also in an earlier split: {len(taken):,}. "
                f"The first is {taken[0]}"
            )
        split[nodes] = code
    return split


def write_targets(
    job: Job, store: StoreWriter, labels: Labels | None, split: Split | None
) -> dict[str, Array]:
    """Write `y` and the masks. A node with no label can be in no split."""
    arrays = {"y": store.write("y", labels.y, "int64")} if labels else {}
    if split is None:
        return arrays
    if labels and (count := np.count_nonzero((split >= 0) & (labels.y < 0))):
        job.note(f"Nodes left out of the splits because they have no label: {count:,}.")
        split[labels.y < 0] = -1
    return arrays | {name: store.write(name, split == code) for code, name in enumerate(MASKS)}


def _members(rows: Rows, num_nodes: int) -> NDArray[np.int64]:
    if rows.width != 1:
        raise InputError(f"{rows.name} has {rows.width} columns, but a split is one mask or list")
    if rows.dtype.kind == "b":
        return np.flatnonzero(rows.require(num_nodes, "nodes").whole())
    nodes = np.concatenate([np.empty((0, 1), np.int64), *integer_chunks(rows, "nodes")]).ravel()
    if len(nodes) == num_nodes > 2 and np.isin(nodes, (0, 1)).all():
        return np.flatnonzero(nodes)
    if len(outside := nodes[(nodes < 0) | (nodes >= num_nodes)]):
        raise InputError(
            f"{rows.name}: nodes outside 0 to {num_nodes - 1}: {len(outside):,}. "
            f"The first is {outside[0]}"
        )
    return nodes
