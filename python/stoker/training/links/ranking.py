"""The scores of pairs, each source's best targets, and how many of the wanted ones they hold."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from stoker.graph import EdgeType
from stoker.graph.topology import Csc
from stoker.training.links.known import neighbours_of

# How many scores are held at once.
_SCORES = 1 << 24


class Best(NamedTuple):
    """A row for each source, on the CPU. Where it has too few new targets, scores end in -inf."""

    sources: Tensor
    targets: Tensor
    scores: Tensor


class Scores:
    """Products of sources' and targets' vectors, computed wherever the targets' are."""

    def __init__(self, vectors: dict[str, Tensor], edge_type: EdgeType) -> None:
        self._sources, self._targets = vectors[edge_type[0]], vectors[edge_type[2]]

    def are_finite(self) -> bool:
        return all(rows.sum().isfinite() for rows in (self._sources, self._targets))

    def of_pairs(self, sources: Tensor, targets: Tensor) -> Tensor:
        return (self._of(sources) * self._targets[targets]).sum(1)

    def of_all_targets(self, sources: Tensor) -> Tensor:
        return self._of(sources) @ self._targets.T

    def _of(self, sources: Tensor) -> Tensor:
        return self._sources[sources].to(self._targets.device)


def best_targets(
    score: Callable[[Tensor], Tensor], sources: Tensor, known: Csc, count: int, *, own: bool
) -> Iterator[Best]:
    """Leaves out each source's `known` targets, and itself if the targets are of its `own` type.

    `score` gives some sources' scores for every target, in a tensor that may be overwritten.
    """
    for some in sources.split(max(1, _SCORES // known.num_sources)):
        scores = score(some)
        rows, targets = neighbours_of(some, known)
        scores[rows.to(scores.device), targets.to(scores.device)] = -torch.inf
        if own:
            scores.scatter_(1, some[:, None].to(scores.device), -torch.inf)
        best = scores.topk(min(count, known.num_sources))
        yield Best(some, best.indices.cpu(), best.values.cpu())


def recalls(best: Best, wanted: Csc) -> Tensor:
    """For each source, the share of its `wanted` targets that are among its best."""
    rows, targets = neighbours_of(best.sources, wanted)
    found = (best.targets[rows] == targets[:, None]).any(1)
    return rows.bincount(found.double(), len(best.sources)) / rows.bincount()
