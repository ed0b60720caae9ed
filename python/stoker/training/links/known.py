"""Finding the edges among some sources and some targets."""

import torch
from torch import Tensor

from stoker.graph.topology import Csc, build_csc


class JoinedPairs:
    """Edges grouped by both ends, so that a search can walk whichever side has fewer."""

    def __init__(self, edges: Tensor, size: tuple[int, int]) -> None:
        self._by_source = build_csc(edges[1], edges[0], size[::-1])
        self._by_target = build_csc(edges[0], edges[1], size)

    def among(self, sources: Tensor, targets: Tensor) -> Tensor:
        """At (i, j), whether `sources[i]` has an edge to `targets[j]`."""
        found = torch.zeros(len(sources), len(targets), dtype=torch.bool)
        if _degrees(sources, self._by_source).sum() <= _degrees(targets, self._by_target).sum():
            found[_joined(sources, targets, self._by_source)] = True
        else:
            found.T[_joined(targets, sources, self._by_target)] = True
        return found


class SearchedPairs:
    """The same by a search for every pair. No shape depends on the ids, so the host never waits."""

    def __init__(self, edges: Tensor, size: tuple[int, int], device: torch.device) -> None:
        self._width = size[1]
        keys = (edges[0] * self._width + edges[1]).sort().values
        # With a last key beyond all pairs, every search ends at a key.
        self._keys = torch.cat([keys, torch.tensor([size[0] * size[1]])]).to(device)

    def among(self, sources: Tensor, targets: Tensor) -> Tensor:
        keys = sources[:, None] * self._width + targets
        return self._keys[torch.searchsorted(self._keys, keys)] == keys


KnownPairs = JoinedPairs | SearchedPairs


def known_pairs(edges: Tensor, size: tuple[int, int], device: torch.device) -> KnownPairs:
    """On the CPU, a million searches would take longer than the rest of a step."""
    return JoinedPairs(edges, size) if device.type == "cpu" else SearchedPairs(edges, size, device)


def neighbours_of(nodes: Tensor, edges: Csc) -> tuple[Tensor, Tensor]:
    """The edges of these nodes, as (position among them, neighbour)."""
    rows, places = ranges(edges.offsets[nodes], _degrees(nodes, edges))
    return rows, edges.neighbors[places].long()


def _joined(nodes: Tensor, others: Tensor, edges: Csc) -> tuple[Tensor, Tensor]:
    rows, neighbours = neighbours_of(nodes, edges)
    ordered, order = others.sort()
    first, end = (torch.searchsorted(ordered, neighbours, right=right) for right in (False, True))
    found, places = ranges(first, end - first)
    return rows[found], order[places]


def _degrees(nodes: Tensor, edges: Csc) -> Tensor:
    return edges.offsets[nodes + 1] - edges.offsets[nodes]


def ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The members of these ranges, as (which range, member)."""
    which = torch.repeat_interleave(lengths)
    return which, torch.arange(len(which)) + (starts - (lengths.cumsum(0) - lengths))[which]
