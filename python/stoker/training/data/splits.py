"""Which nodes train, validate and test: those that the graph names, or else a random choice."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.graph import Graph
from stoker.runtime.errors import InputError
from stoker.store.columns import Role

SPLITS = ("train", "val", "test")

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MEMBERS = {"mask", "masks", "idx", "index", "indices", "ids", "nid", "nids", "nodes", "set"}
_ALL_SPLITS = ("split", "splits", "split_idx")
_IN_NO_SPLIT = ("", "none")


def given_splits(graph: Graph, labelled: Tensor) -> dict[str, Tensor] | None:
    """Each split's labelled nodes, or None if the graph names no split at all."""
    found: dict[str, dict[str, Any]] = {split: {} for split in SPLITS}
    for split, name, value in _named_splits(graph):
        found[split][name] = value
    for split in SPLITS:  # A column that has the role wins over any that has a likely name.
        if column := graph.nodes.name_of(Role(split)):
            found[split] = {column: graph.nodes.attributes[column]}
    if not any(found.values()):
        return None
    masks = {split: _one_mask(split, named, labelled) for split, named in found.items()}
    for (first, some), (second, others) in combinations(masks.values(), 2):
        if len(shared := (some & others).nonzero().flatten()):
            (node,) = graph.nodes.original_ids(shared[:1])
            raise InputError(
                f"{first} and {second} share {len(shared):,} labelled nodes, such as {node!r}, "
                "which would flatter the results; keep each node in one split"
            )
    if not found["train"]:
        raise InputError(
            f"the graph has {', '.join(name for named in found.values() for name in named)} but "
            "no train_mask; add one, or delete them to have the nodes split at random"
        )
    return {split: mask.nonzero().flatten() for split, (_, mask) in masks.items()}


def random_splits(labelled: Tensor) -> dict[str, Tensor]:
    """60:20:20, the same whatever `--seed` is, so that runs can be compared."""
    nodes = labelled.nonzero().flatten()
    shuffled = nodes[torch.randperm(len(nodes), generator=torch.Generator().manual_seed(0))]
    fifth = len(nodes) // 5
    parts = shuffled.split([len(nodes) - 2 * fifth, fifth, fifth])
    return dict(zip(SPLITS, parts, strict=True))


def _named_splits(graph: Graph) -> Iterator[tuple[str, str, Any]]:
    """The split, name and value of each attribute like `valid_mask`, `idx_test` or `split`."""
    attributes = graph.metadata | graph.nodes.metadata | graph.nodes.attributes
    # `val` and `is_valid` may mean anything, unless `train` or `is_train` is beside them.
    bare_names_count = not {"train", "is_train"}.isdisjoint(attributes)
    for name, value in attributes.items():
        words = set(name.lower().split("_"))
        rest = words - _MEMBERS - {"is"}
        if len(rest) == 1 and (split := _SPLIT_OF_WORD.get(rest.pop())):
            if isinstance(value, Tensor | list) and (words & _MEMBERS or bare_names_count):
                yield split, name, value
        elif name in _ALL_SPLITS and not any(f"{split}_mask" in attributes for split in SPLITS):
            yield from _parts_of(name, value, graph.num_nodes)


def _parts_of(name: str, value: Any, num_nodes: int) -> Iterator[tuple[str, str, Any]]:
    """Of a dict of members by split, or a split's name for each node."""
    if isinstance(value, Tensor) and value.shape[:1] == (num_nodes,):
        value = {str(value[0].tolist()): value}  # Nothing says which number is which split.
    elif isinstance(value, list) and len(value) == num_nodes:
        words = np.char.lower(np.array(list(map(str, value))))
        # One word more than can be valid is enough to show a fault.
        found = np.unique(words)[: len(_SPLIT_OF_WORD) + len(_IN_NO_SPLIT) + 1].tolist()
        value = {word: torch.from_numpy(words == word) for word in found}
    for word, members in value.items() if isinstance(value, dict) else ():
        if word in _SPLIT_OF_WORD:
            yield _SPLIT_OF_WORD[word], f"{name}[{word!r}]", members
        elif word not in _IN_NO_SPLIT:
            raise InputError(
                f"{name} holds {word!r:.60}, which is not train, val or test; give train_mask, "
                f"val_mask and test_mask, or delete {name} to have the nodes split at random"
            )


def _one_mask(split: str, named: dict[str, Any], labelled: Tensor) -> tuple[str, Tensor]:
    """The usual name wins over all others, which must agree with each other."""
    usual = f"{split}_mask"
    names = [usual] if usual in named else list(named)
    masks = [_as_mask(name, named[name], len(labelled)) & labelled for name in names]
    if not all(mask.equal(masks[0]) for mask in masks):
        raise InputError(f"{' and '.join(names)} name different nodes; keep one, as {usual}")
    return (names[0], masks[0]) if masks else (usual, torch.zeros_like(labelled))


def _as_mask(name: str, value: Any, num_nodes: int) -> Tensor:
    try:
        members = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be a mask or a list of node numbers") from None
    flat = members.flatten()
    if members.squeeze().dim() > 1:
        raise InputError(
            f"{name} has shape {list(members.shape)}, but training needs one split; "
            "keep one of them"
        )
    if len(flat) == num_nodes and ("mask" in name or flat.eq(flat.bool()).all()):
        return flat.bool()
    nodes = flat.long()
    if flat.dtype == torch.bool or ((nodes != flat) | (nodes < 0) | (nodes >= num_nodes)).any():
        raise InputError(
            f"{name} must be a mask of the {num_nodes:,} nodes, or a list of their numbers from 0"
        )
    return torch.zeros(num_nodes, dtype=torch.bool).index_fill_(0, nodes, True)
