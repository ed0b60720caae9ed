"""Which events train, validate and test, and the pairs that the held-out ones are ranked among.

Events are the columns of a tensor whose rows are their sources, targets and times.
"""

from itertools import pairwise

import torch
from torch import Tensor

from stoker.graph import EdgeType, Graph
from stoker.runtime.errors import InputError
from stoker.training.events.times import is_dated, name_time, times_of
from stoker.training.links.dislikes import weights_of
from stoker.training.links.split import MASKS, has_masks, marked_sides, refuse_other_splits

_PERCENTILES = 70, 85


def split_by_time(graph: Graph, name: EdgeType) -> list[Tensor]:
    """Three runs of events, each later than the one before, without dislikes and self loops."""
    refuse_other_splits(graph, name)
    edges = graph.edge_sets[name]
    ends = edges.edge_index(graph.node_sets[name[0]].num_nodes)
    events = torch.cat([ends, times_of(edges)[None]])
    wanted = (ends[0] != ends[1]) | (name[0] != name[2])
    if (weights := weights_of(name, edges)) is not None:
        wanted &= weights > 0
    order = events[2].argsort(stable=True)
    order = order[wanted[order]]
    events = events[:, order]
    sides = marked_sides(name, edges)[order] if has_masks(edges) else _sides(events[2])
    parts = [events[:, sides == side] for side in range(len(MASKS))]
    _require_in_order(parts, dated=is_dated(edges))
    return parts


def with_negatives(events: Tensor, num_targets: int, seed: int, *, own: bool) -> Tensor:
    """[4, pairs]: with a last row of truths, each event and then a negative of it.

    That has the event's source and time, and a target drawn evenly from those that the source has
    no event with at that time. If the targets are of its `own` type, it is not the source either.
    Where that leaves no target, there is no negative.
    """
    sources, targets, times = events
    moments = times.unique(return_inverse=True)[1]
    groups = (sources * len(times) + moments).unique(return_inverse=True)[1]
    starts = groups * num_targets
    taken = torch.cat([starts + targets, starts + sources] if own else [starts + targets]).unique()
    first, end = (torch.searchsorted(taken, bound) for bound in (starts, starts + num_targets))
    free = num_targets - (end - first)
    draws = torch.randint(1 << 62, times.shape, generator=torch.Generator().manual_seed(seed))
    # The draw is a rank among all keys that are not taken, and skips the taken ones below it.
    ranks = starts - first + draws % free.clamp(min=1)
    keys = ranks + torch.searchsorted(taken - torch.arange(len(taken)), ranks, right=True)
    if not free.any():
        raise InputError(
            "every held-out source has an edge to every target at once, so there is no negative "
            "to tell an edge from; the graph needs more targets, or finer times"
        )
    true = torch.stack([sources, targets, times, torch.ones_like(times)])
    false = torch.stack([sources, keys - starts, times, torch.zeros_like(times)])
    kept = torch.stack([torch.ones_like(free), free], dim=1).flatten() > 0
    return torch.stack([true, false], dim=2).flatten(1)[:, kept]


def _sides(times: Tensor) -> Tensor:
    """A side ends with the time at its percentile, unless that leaves a later side none."""
    distinct, ranks = times.unique_consecutive(return_inverse=True)
    if len(distinct) < len(MASKS):
        raise InputError(
            f"a split by time needs edges at three times or more, but those to predict are at "
            f"{len(distinct)}, once dislikes and self loops are left out; --no-by-time splits "
            "them at random"
        )
    train, val = (int(ranks[(len(times) - 1) * share // 100]) for share in _PERCENTILES)
    train = min(train, len(distinct) - 3)
    val = min(max(val, train + 1), len(distinct) - 2)
    return torch.bucketize(ranks, torch.tensor([train, val]))


def _require_in_order(parts: list[Tensor], *, dated: bool) -> None:
    """Masks may choose the cuts, but may not let a model train on the future."""
    remedy = "leave the masks out for a split by time, or ignore the times with --no-by-time"
    for mask, part in zip(MASKS, parts, strict=True):
        if not part.numel():
            raise InputError(f"the edges have masks, but {mask} marks none to predict; {remedy}")
    for (before, earlier), (after, later) in pairwise(zip(MASKS, parts, strict=True)):
        if (last := int(earlier[2, -1])) >= (first := int(later[2, 0])):
            raise InputError(
                f"{before} has an edge at {name_time(last, dated=dated)} and {after} one at "
                f"{name_time(first, dated=dated)}, but each split must end before the next "
                f"begins; {remedy}"
            )
