"""A model that scores a pair of nodes at a time, from the events before it.

A score is the product of a vector for each end. If the two have met, or their windows share a node,
a network over those events adds to it. So ranking all targets is one product and a few corrections.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Dropout, Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric.data import HeteroData

from stoker.graph import Graph
from stoker.store.manifest import TIME
from stoker.training.categories import CategoryVectors
from stoker.training.data.encoding import Encoding, Encodings
from stoker.training.data.features import CODES, FEATURES, width_of
from stoker.training.events.history import EventShape
from stoker.training.events.meetings import Meetings
from stoker.training.events.vectors import TargetVectors
from stoker.training.events.windows import NOBODY, Recall, Weighing, Window, first_numbers
from stoker.training.settings import Settings


class Ends(NamedTuple):
    """Sources or targets, each as of some time."""

    nodes: Tensor
    states: Tensor
    vectors: Tensor
    window: Window

    def take(self, rows: Tensor) -> "Ends":
        nodes, states, vectors = (each.index_select(0, rows) for each in self[:3])
        return Ends(nodes, states, vectors, self.window.take(rows))


Seeds = dict[str, tuple[Tensor, Tensor, Window]]
"""By type, a batch's seeds with their states and windows."""


class EventModel(Module):
    def __init__(
        self,
        history: Graph,
        shape: EventShape,
        encodings: Encodings,
        settings: Settings,
        device: torch.device,
    ) -> None:
        super().__init__()
        self._edge_type = self._source, _, self._target = shape.predicted.type
        self._fanout, self._dropout, width = settings.fanout, settings.dropout, settings.hidden
        self._types, self._numbers = list(history.node_sets), first_numbers(history)
        self.categories = ModuleList(
            CategoryVectors(encodings.get(name, Encoding())) for name in self._types
        )
        inputs = {
            name: width_of(nodes) + each.width
            for (name, nodes), each in zip(history.node_sets.items(), self._categories, strict=True)
            if width_of(nodes)
        }
        self.layers = ModuleList()
        for _ in settings.fanout:
            layer = (Recall(name, history, shape, inputs, width) for name in self._types)
            self.layers.append(ModuleList(layer))
            inputs = dict.fromkeys(self._types, width)
        targets = history.node_sets[self._target]
        self.meetings = ModuleList(
            Meetings(history.topology(name).edge_index(), edges.attributes[TIME], targets.num_nodes)
            for name, edges in history.edge_sets.items()
            if name[::2] == (self._source, self._target)
        )
        self.vectors = TargetVectors(shape.num_vectors, targets, settings, device)
        self.taste = Weighing(*self._last(self._source).sizes)
        self.as_source, self.as_target = (self._network(width, width, width) for _ in "st")
        summaries = sum(self._last(end).summary_width for end in (self._source, self._target))
        self.together = self._network(2 * (width + summaries) + len(self.meetings), width, 1)
        self.to(device)

    def forward(self, batch: HeteroData) -> Tensor:
        """The scores of a link loader's pairs. Of triplets, the edges' and then the negatives'."""
        first, second, edges = batch[self._source], batch[self._target], batch[self._edge_type]
        if "edge_label_index" in edges:
            times, (sources, targets) = edges.edge_label_time, edges.edge_label_index
        else:
            times, sources = first.seed_time, first.src_index
            targets = torch.cat([second.dst_pos_index, second.dst_neg_index])
        seeds = self.seeds(batch, times)
        inputs = torch.arange(len(targets), device=times.device) % len(times)
        ends = self.sources(seeds, sources).take(inputs), self.targets(seeds, targets)
        return self.score(*ends, times[inputs])

    def seeds(self, batch: HeteroData, times: Tensor) -> Seeds:
        """Each layer computes only the rows that the next reads."""
        x = {
            name: categories(batch[name][FEATURES].float(), batch[name].get(CODES))
            for name, categories in zip(self._types, self._categories, strict=True)
            if FEATURES in batch[name]
        }
        layers: Any = self.layers
        for index, layer in enumerate(layers):
            fanout = self._fanout[: len(layers) - index]
            found = dict(zip(self._types, (f(batch, times, x, fanout) for f in layer), strict=True))
            x = {name: states for name, (states, _) in found.items()}
        return {name: (batch[name].n_id, *each) for name, each in found.items()}

    def sources(self, seeds: Seeds, rows: Tensor) -> Ends:
        """A source has no vector of its own, but those of its latest targets."""
        nodes, states, window = _take(seeds[self._source], rows)
        others = window.others - self._numbers[self._target]
        are_targets = (others >= 0) & (others < len(self.vectors.rows))
        scale = are_targets / are_targets.sum(1, keepdim=True).clamp(min=1).sqrt()
        weights = F.dropout(self.taste(window) * scale, self._dropout, self.training)
        taste = self.vectors(others * are_targets, weights)
        return Ends(nodes, states, self.as_source(states) + taste, window)

    def targets(self, seeds: Seeds, rows: Tensor) -> Ends:
        """Before its first event a target has no vector, as a new one will not after training."""
        nodes, states, window = _take(seeds[self._target], rows)
        own = self.vectors(nodes[:, None], (window.others != NOBODY).any(1, keepdim=True))
        return Ends(nodes, states, self.as_target(states) + own, window)

    def score(self, sources: Ends, targets: Ends, times: Tensor) -> Tensor:
        """Row by row, the log of the odds for an edge against a random target."""
        met = torch.stack([each(sources.nodes, targets.nodes, times) for each in self.meetings], 1)
        parts, close = [sources.states, targets.states, met], met.any(1)
        sides = (self._source, sources), (self._target, targets)
        for (name, own), (its_type, other) in (sides, sides[::-1]):
            with_it = own.window.others == (other.nodes + self._numbers[its_type])[:, None]
            shared = _among(own.window.others, other.window.others)
            parts += [self._last(name).summary(own.window, chosen) for chosen in (with_it, shared)]
            close = close | shared.any(1)
        added: Tensor = self.together(torch.cat(parts, dim=1))[:, 0]
        return (sources.vectors * targets.vectors).sum(1) + added * close

    @property
    def _categories(self) -> list[Any]:
        return list(self.categories)

    def _last(self, name: str) -> Recall:
        layer: Any = self.layers[-1]
        recall: Recall = layer[self._types.index(name)]
        return recall

    def _network(self, inputs: int, width: int, outputs: int) -> Sequential:
        layers = Linear(inputs, width), ReLU(), Dropout(self._dropout), Linear(width, outputs)
        return Sequential(*layers)


def _take(seeds: tuple[Tensor, Tensor, Window], rows: Tensor) -> tuple[Tensor, Tensor, Window]:
    nodes, states, window = seeds
    return nodes[rows], states.index_select(0, rows), window.take(rows)


def _among(nodes: Tensor, others: Tensor) -> Tensor:
    """Whether each of `nodes` is in the same row of `others`."""
    ordered = others.sort(1).values
    places = torch.searchsorted(ordered, nodes).clamp_(max=others.size(1) - 1)
    return (ordered.gather(1, places) == nodes) & (nodes != NOBODY)
