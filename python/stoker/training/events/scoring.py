"""A trained model's scores: of given pairs, and of every target."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stoker.graph import EdgeType, Graph
from stoker.graph.topology import build_csc
from stoker.sampling.graph import sampler_of
from stoker.sampling.options import Options, Resources
from stoker.store.manifest import TIME
from stoker.training.events.model import Ends, EventModel, Seeds
from stoker.training.events.windows import NOBODY, Window
from stoker.training.links.known import neighbours_of
from stoker.training.settings import Settings

THE_PAST: dict[str, Any] = {"time_attr": TIME, "temporal_strategy": "last", "strict_time": True}
"""The sampler's arguments, in training and ever after."""


class Scorer:
    """Any number of threads may use it at once."""

    def __init__(
        self,
        model: EventModel,
        history: Graph,
        edge_type: EdgeType,
        settings: Settings,
        device: torch.device,
    ) -> None:
        options = Options(list(settings.fanout), **THE_PAST)
        self._model, self._sampler = model, sampler_of(history, options, Resources(device))
        self._source, _, self._target = edge_type
        self._num_nodes = history.num_nodes
        self._num_targets = history.node_sets[self._target].num_nodes
        self.at_once = settings.batch_size
        """How many pairs a call should take."""

    @torch.no_grad()
    def of_pairs(self, sources: Tensor, targets: Tensor, times: Tensor) -> Tensor:
        first = self._model.sources(*self._seeds(self._source, sources, times))
        second = self._model.targets(*self._seeds(self._target, targets, times))
        return self._model.score(first, second, times.to(first.nodes.device)).float()

    @torch.no_grad()
    def of_all_targets(self, time: int) -> Callable[[Tensor], Tensor]:
        """A function from some sources to the score of every target for each."""

        def ends(role: Callable[[Seeds, Tensor], Ends], name: str, nodes: Tensor) -> Ends:
            pieces = [
                role(*self._seeds(name, some, torch.full_like(some, time)))
                for some in nodes.split(self.at_once)
            ]
            _, states, vectors, windows = zip(*pieces, strict=True)
            window = Window(*map(torch.cat, zip(*windows, strict=True)))
            return Ends(nodes.to(states[0].device), torch.cat(states), torch.cat(vectors), window)

        targets = ends(self._model.targets, self._target, torch.arange(self._num_targets))
        others = _distinct(targets.window.others)
        rows, places = (others != NOBODY).nonzero(as_tuple=True)
        holders = build_csc(rows, others[rows, places], (self._num_targets, self._num_nodes))

        @torch.no_grad()
        def score(nodes: Tensor) -> Tensor:
            sources = ends(self._model.sources, self._source, nodes)
            scores = sources.vectors @ targets.vectors.T
            close = torch.zeros(scores.shape, dtype=torch.bool)
            meetings: Any = self._model.meetings
            for each in meetings:
                close[each.of(sources.nodes)] = True
            for column in _distinct(sources.window.others).T:  # A column's matches fit in `close`.
                (rows,) = (column != NOBODY).nonzero(as_tuple=True)
                which, found = neighbours_of(column[rows], holders)
                close[rows[which], found] = True
            for pairs in close.nonzero().to(scores.device).split(self.at_once):
                first, second = pairs.T
                times = torch.full_like(first, time)
                scores[first, second] = self._model.score(
                    sources.take(first), targets.take(second), times
                )
            return scores

        return score

    def _seeds(self, name: str, nodes: Tensor, times: Tensor) -> tuple[Seeds, Tensor]:
        batch: Any = self._sampler.around(nodes, name, times=times)
        device = batch[name].n_id.device
        return self._model.seeds(batch, times.to(device)), torch.arange(len(nodes), device=device)


def _distinct(others: Tensor) -> Tensor:
    """On the CPU, with NOBODY in place of each repeat in a row."""
    ordered = others.sort(1).values.cpu()
    ordered[:, 1:].masked_fill_(ordered[:, 1:] == ordered[:, :-1], NOBODY)
    return ordered
