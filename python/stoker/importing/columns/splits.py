"""Which nodes train, validate and test, as a code per node: an index of MASKS, or -1."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows, refuse_matlab_numbers
from stoker.importing.arrays.values import integer_chunks
from stoker.importing.columns.categories import Categories
from stoker.importing.columns.labels import Labels
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import UNLABELLED, is_marker
from stoker.importing.names import words_of
from stoker.runtime.errors import InputError
from stoker.store.manifest import MASKS, Array
from stoker.store.writer import StoreWriter

Split = NDArray[np.int8]

_DEFAULT_SHARES = "60/20/20"
_SHARES = re.compile(r"\d*\.?\d+(/\d*\.?\d+){2}")
PARTS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
NO_PART = ("", *UNLABELLED, "unused")
_MASK_WORDS = {
    "is",
    "in",
    "mask",
    "masks",
    "set",
    "split",
    "idx",
    "index",
    "indices",
    "nodes",
    "ids",
}
TRUE = re.compile(r"1(\.0*)?|true|t|yes|y", re.IGNORECASE)
FALSE = re.compile(r"|0(\.0*)?|false|f|no|n", re.IGNORECASE)
_SPLIT_NAME = re.compile(r"(data(set)?|node|train(val)?test)?splits?(id|name|type|code|\d+)?")
_MOST_FOLDS = 10


def names_shares(argument: str) -> bool:
    return _SHARES.fullmatch(argument) is not None


def part_named(name: str) -> int | None:
    """The code of the part that a name such as `train_mask`, `is_val` or `test_idx_3` is for."""
    words = [word for word in words_of(name) if word not in _MASK_WORDS and not word.isdigit()]
    return PARTS.get(words[0]) if len(words) == 1 else None


def is_mask_value(text: str) -> bool:
    return bool(TRUE.fullmatch(text) or FALSE.fullmatch(text)) or is_marker(text)


def names_parts(values: Iterable[str]) -> bool:
    """Whether every value is train, val, test or nothing."""
    return all(value.lower() in PARTS or _is_no_part(value) for value in values)


def holds_split(name: str, values: Collection[str]) -> bool:
    """Whether a column with these first values may be a split, however it is coded."""
    distinct = {value.lower() for value in set(values)}
    if _SPLIT_NAME.fullmatch("".join(words_of(name))) and len(distinct) <= _MOST_FOLDS:
        return True
    # Train is also a vehicle, and dev and test are also servers.
    parts = {PARTS[value] for value in distinct & PARTS.keys()}
    return (0 in parts and len(parts) > 1) or (bool(parts) and names_parts(distinct))


def parse_shares(argument: str | None) -> NDArray[np.float64]:
    shares = np.array((argument or _DEFAULT_SHARES).split("/"), float)
    if not (np.isclose(shares.sum(), 100) or np.isclose(shares.sum(), 1)):
        raise InputError(f"--split {argument} must add up to 100, like {_DEFAULT_SHARES}")
    return np.asarray(shares / shares.sum())


def random_split(
    job: Job, num_nodes: int, labels: Labels | None, argument: str | None, seed: int
) -> Split:
    """Deal the labelled nodes, or all if none is, in the shares that `argument` gives."""
    chosen = labels.labelled if labels else np.ones(num_nodes, bool)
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


def split_of_text(column: Categories, missing: Collection[str] = ()) -> Split:
    counts = column.counts()
    if unknown := [text for text in counts if text not in missing and not names_parts([text])]:
        raise InputError(
            f"{column.name}: values that are not train, val, test or empty: "
            f"{sum(counts[text] for text in unknown):,}. The first is {quoted(unknown[0])}; "
            "rename them, or list with --missing those that mean no split"
        )
    codes = {text: PARTS.get(text.lower(), -1) for text in counts if text not in missing}
    return column.translate(codes).astype(np.int8)


def split_of_mask_columns(columns: Sequence[Categories | None]) -> Split:
    """From a column of true and false for each part that has one."""
    masks = {code: column for code, column in enumerate(columns) if column}
    for column in masks.values():
        if other := [text for text in column.values if not is_mask_value(text)]:
            raise InputError(
                f"{column.name} holds {quoted(other[0])}, but a mask is 0 and 1, or true and false"
            )
    members = {
        code: column.translate(dict.fromkeys(filter(TRUE.fullmatch, column.values), 0)) == 0
        for code, column in masks.items()
    }
    split = np.full(len(next(iter(members.values()))), -1, np.int8)
    for code, mask in members.items():
        _assign(split, np.flatnonzero(mask), code, masks[code].name)
    return split


def split_of_arrays(arrays: Sequence[Rows], num_nodes: int) -> Split:
    """From one array of names, or three that each hold a mask or node numbers."""
    if len(arrays) == 1 and arrays[0].dtype.kind in "US" and arrays[0].width == 1:
        return split_of_text(Categories.of_array(arrays[0].require(num_nodes, "nodes")))
    if len(arrays) != len(MASKS):
        raise InputError("--split takes one array of text, or three: TRAIN.npy,VAL.npy,TEST.npy")
    split = np.full(num_nodes, -1, np.int8)
    for code, rows in enumerate(arrays):
        _assign(split, _members(rows, num_nodes), code, rows.name)
    return split


def write_targets(
    job: Job, store: StoreWriter, labels: Labels | None, split: Split | None
) -> dict[str, Array]:
    """Write `y` and the masks. A node with no label can be in no split."""
    arrays = {"y": store.write("y", labels.y, labels.dtype)} if labels else {}
    if split is None:
        return arrays
    if labels and (count := np.count_nonzero((split >= 0) & ~labels.labelled)):
        job.note(f"Nodes left out of the splits because they have no label: {count:,}.")
        split[~labels.labelled] = -1
    return arrays | {name: store.write(name, split == code) for code, name in enumerate(MASKS)}


def _is_no_part(text: str) -> bool:
    return text.lower() in NO_PART or is_marker(text)


def _assign(split: Split, nodes: NDArray[np.int64], code: int, name: str) -> None:
    if len(taken := nodes[split[nodes] >= 0]):
        raise InputError(
            f"{name}: nodes that are also in an earlier split: {len(taken):,}. The first is row "
            f"{taken[0]}, counting from 0, which is in {MASKS[split[taken[0]]]}; put each node "
            "in one split at most"
        )
    split[nodes] = code


def _members(rows: Rows, num_nodes: int) -> NDArray[np.int64]:
    if rows.width != 1:
        raise InputError(f"{rows.name} has {rows.width} columns, but a split is one mask or list")
    if rows.dtype.kind == "b" or rows.count > num_nodes:
        return np.flatnonzero(rows.require(num_nodes, "nodes").whole())
    nodes = np.concatenate([np.empty((0, 1), np.int64), *integer_chunks(rows, "nodes")]).ravel()
    if len(nodes) == num_nodes > 2 and np.isin(nodes, (0, 1)).all():
        return np.flatnonzero(nodes)
    refuse_matlab_numbers(rows.name, "a mask for each part")
    if len(outside := nodes[(nodes < 0) | (nodes >= num_nodes)]):
        raise InputError(
            f"{rows.name}: nodes outside 0 to {num_nodes - 1}: {len(outside):,}. "
            f"The first is {outside[0]}"
        )
    if len(nodes) > 2 and nodes.max() <= 1:
        rows.require(num_nodes, "nodes")  # a mask, and not two nodes listed many times
    if len(nodes) == num_nodes and len(np.unique(nodes)) < num_nodes > 2:
        raise InputError(
            f"{rows.name} has a value for each node, but a mask holds only 0 and 1, and a list "
            "has no repeats; save one mask for each of train, val and test"
        )
    return nodes
