"""Which edges train, validate and test: as the graph's masks say, or else as a seed does."""

import re
from typing import NamedTuple

import torch
from torch import Tensor

from stoker.graph import EdgeSet, EdgeType, Graph
from stoker.graph.reverses import reverse_types
from stoker.graph.sets import widened
from stoker.runtime.errors import InputError
from stoker.store.columns import EDGE_NAMES, SPLITS

MASKS = tuple(EDGE_NAMES[role] for role in SPLITS)
UNMARKED, TRAIN, VAL, TEST = range(-1, 3)

# One pair in this many is held out for validation, and as many for the test.
_HELD_OUT_EVERY = 10
# As in RandomLinkSplit's edge_label_index, val_pos_edge_index and OGB's split_edge.
_NAMES_A_SPLIT = re.compile(r"(^|_)(train|val|valid|validation|test|split|label_index)(_|$)")


class Split(NamedTuple):
    """Distinct edges, in lists by side."""

    predicted: list[Tensor]
    known: list[Tensor]
    """For validation and for the test, the edges that are neither hits nor misses."""
    liked: Tensor
    """The likes that are not held out."""
    hidden: Tensor
    num_overruled: int
    """Edges that a mask chose, but whose pair of nodes belongs to a later side."""


def has_masks(edges: EdgeSet) -> bool:
    return any(map(edges.name_of, SPLITS))


def marked_sides(name: EdgeType, edges: EdgeSet) -> Tensor:
    """Each edge's side by the masks."""
    sides = torch.full((edges.num_edges,), UNMARKED, dtype=torch.int8)
    names = list(map(edges.name_of, SPLITS))
    for side, key in enumerate(names):
        if key is None:
            continue
        mask = widened(edges.attributes[key])
        if mask.numel() != len(sides) or not ((mask == 0) | (mask == 1)).all():
            raise InputError(
                f"{key} of {','.join(name)} holds {mask.dtype} in shape {list(mask.shape)}, but "
                "must be true or false for each edge; keep one split, as a vector of bools"
            )
        mask = mask.flatten().bool()
        if len(taken := sides[mask & (sides != UNMARKED)]):
            earlier = int(taken[0])
            raise InputError(
                f"{int((taken == earlier).sum()):,} edges of {','.join(name)} are in both "
                f"{names[earlier]} and {key}, so the scores would be inflated; "
                "put each edge in one mask at most"
            )
        sides[mask] = side
    return sides


def refuse_other_splits(graph: Graph, name: EdgeType) -> None:
    """A split in another form would be ignored, and its test edges trained on."""
    edges = graph.edge_sets[name]
    if all(masks := list(map(edges.name_of, SPLITS))):
        return
    keys = [*(key for key in edges.attributes if key not in masks), *edges.metadata]
    keys += [key for key in graph.metadata if "edge" in key]
    remedy = f"give {','.join(name)} all its edges, with the bool vectors {', '.join(MASKS)}"
    for key in filter(_NAMES_A_SPLIT.search, keys):
        raise InputError(
            f"the graph's {key} looks like a split of its edges, which --task link cannot read; "
            f"{remedy}, or delete {key}"
        )
    for mirror in reverse_types(name, list(graph.edge_sets)):
        if has_masks(graph.edge_sets[mirror]) and not has_masks(edges):
            raise InputError(
                f"{','.join(mirror)} has masks, but its reverse {','.join(name)} has none; "
                f"predict it with --edge-type {','.join(mirror)}, or {remedy}"
            )


def split_edges(edges: Tensor, pairs: Tensor, liked: Tensor, marked: Tensor, seed: int) -> Split:
    """Of distinct edges. Those with one number in `pairs` would give each other away.

    So a pair falls on one side: the latest that a mask gives any of its edges.
    """
    count = int(pairs.max()) + 1 if len(pairs) else 0
    of_pair = marked.new_full((count,), UNMARKED).scatter_reduce(0, pairs, marked, "amax")
    wanted = liked & (marked == of_pair[pairs])
    sides = _completed(of_pair, pairs[wanted].bincount(minlength=count) > 0, seed)[pairs]
    return Split(
        [edges[:, wanted & (sides == side)] for side in (TRAIN, VAL, TEST)],
        [edges[:, (sides < side) | (sides == side) & liked & ~wanted] for side in (VAL, TEST)],
        edges[:, liked & (sides <= TRAIN)],
        edges[:, sides > TRAIN],
        int((liked & ~wanted & (marked != UNMARKED)).sum()),
    )


def _completed(sides: Tensor, eligible: Tensor, seed: int) -> Tensor:
    """The sides that no mask gives are dealt the unmarked pairs, or else some training ones."""
    missing = [side for side in (VAL, TEST) if not (sides == side).any()]
    trains = bool((sides == TRAIN).any())
    if trains and not missing:
        return sides
    pool = (eligible & (sides == UNMARKED)).nonzero().flatten()
    if trains and len(pool):
        share = -(-len(pool) // len(missing))
    else:
        pool = (eligible & (sides <= TRAIN)).nonzero().flatten()
        share = len(pool) // _HELD_OUT_EVERY
        if missing and not share:
            raise InputError(
                f"the edges to predict join only {len(pool)} pairs of nodes, but holding some out "
                f"needs at least {_HELD_OUT_EVERY}"
            )
    place = torch.randperm(len(pool), generator=torch.Generator().manual_seed(seed))
    sides = sides.index_fill(0, pool, TRAIN)
    for turn, side in enumerate(missing):
        sides[pool[(place >= turn * share) & (place < (turn + 1) * share)]] = side
    return sides
