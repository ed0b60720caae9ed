"""Finding the edges among some sources and some targets."""

import torch
from torch import Tensor

from stoker.topology import Csc, build_csc


class KnownPairs:
    """Edges grouped by both ends, so that a search can walk whichever side has fewer."""

    def __init__(self, edges: Tensor, size: tuple[int, int]) -> None:
        self._by_source = build_csc(edges[1], edges[0], size[::-1])
        self._by_target = build_csc(edges[0], edges[1], size)

    def among(self, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Every (i, j) for which `sources[i]` has an edge to `targets[j]`."""
        if _degrees(sources, self._by_source).sum() <= _degrees(targets, self._by_target).sum():
            return _joined(sources, targets, self._by_source)
        return _joined(targets, sources, self._by_target)[::-1]


def neighbours_of(nodes: Tensor, edges: Csc) -> tuple[Tensor, Tensor]:
    """The edges of these nodes, as (position among them, neighbour)."""
    rows, places = _ranges(edges.offsets[nodes], _degrees(nodes, edges))
    return rows, edges.neighbors[places].long()


def _joined(nodes: Tensor, others: Tensor, edges: Csc) -> tuple[Tensor, Tensor]:
    rows, neighbours = neighbours_of(nodes, edges)
    ordered, order = others.sort()
    first, end = (torch.searchsorted(ordered, neighbours, right=right) for right in (False, True))
    found, places = _ranges(first, end - first)
    return rows[found], order[places]


def _degrees(nodes: Tensor, edges: Csc) -> Tensor:
    return edges.offsets[nodes + 1] - edges.offsets[nodes]


def _ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The members of these ranges, as (which range, member)."""
    which = torch.repeat_interleave(lengths)
    return which, torch.arange(len(which)) + (starts - (lengths.cumsum(0) - lengths))[which]
