"""A layer of the model: it lays out each node's latest events, and sums them up."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module, ModuleDict, Parameter
from torch_geometric.data import HeteroData

from stoker.graph import Graph
from stoker.store.manifest import TIME
from stoker.training.events.history import COLUMNS, EventShape

AGES = 24
"""An event's age is known to the model as one of so many classes."""
NOBODY = -1


class Window(NamedTuple):
    """A row for each node, with a place for each event that could have been drawn."""

    others: Tensor
    """The node at the other end, numbered by `first_numbers`, or NOBODY in an empty place."""
    kinds: Tensor
    """The edge type and the age, as one number."""
    values: Tensor
    """What the event's columns and the other node say. Of width 0 where neither says anything."""

    def take(self, rows: Tensor) -> "Window":
        return Window(*(each.index_select(0, rows) for each in self))


def first_numbers(history: Graph) -> dict[str, int]:
    """Where each type begins, if all nodes are numbered together."""
    counts = (nodes.num_nodes for nodes in history.node_sets.values())
    return dict(zip(history.node_sets, accumulate(counts, initial=0), strict=False))


class Weighing(Module):
    """Learns what each event of a window counts for, from its type, its age and its values."""

    def __init__(self, num_types: int, value_width: int) -> None:
        super().__init__()
        self.by_kind = Parameter(torch.linspace(1, 0, AGES).repeat(num_types))
        self.by_value = Parameter(torch.zeros(value_width)) if value_width else None

    def forward(self, window: Window) -> Tensor:
        weights = self.by_kind.index_select(0, window.kinds.flatten()).view_as(window.kinds)
        return weights if self.by_value is None else weights + window.values @ self.by_value


class Recall(Module):
    """Gives the nodes of one type a state, from their own inputs and from their windows."""

    limits: Tensor

    def __init__(
        self, name: str, history: Graph, shape: EventShape, inputs: Mapping[str, int], width: int
    ) -> None:
        """`inputs` has the width of each node type that has any."""
        super().__init__()
        self._name, self._numbers = name, first_numbers(history)
        self._types = [each for each in history.edge_sets if each[2] == name]
        self.of_edges, self.of_nodes, value_width = ModuleDict(), ModuleDict(), -(-width // 2)
        for number, each in enumerate(self._types):
            if (columns := history.edge_sets[each].attributes.get(COLUMNS)) is not None:
                self.of_edges[str(number)] = Linear(columns.size(1), value_width)
            if each[0] in inputs:
                self.of_nodes[str(number)] = Linear(inputs[each[0]], value_width)
        self._value_width = value_width if self.of_edges or self.of_nodes else 0
        self.sizes = len(self._types), self._value_width
        """Those of a `Weighing` of its windows."""
        self.attention = Weighing(*self.sizes) if self._value_width else None
        self.summary_width = len(self._types) * AGES + self._value_width
        self.state = Linear(self.summary_width + inputs.get(name, 0), width)
        # Evenly spaced in their logarithms, from a tick to all that training saw.
        ratios = (shape.span / shape.tick) ** torch.linspace(0, 1, AGES - 1, dtype=torch.float64)
        self.register_buffer("limits", (shape.tick * ratios).round().long(), persistent=False)

    def forward(
        self, batch: HeteroData, times: Tensor, x: Mapping[str, Tensor], fanout: tuple[int, ...]
    ) -> tuple[Tensor, Window]:
        """For the nodes that these first hops were drawn for. `times` are the batch's inputs'."""
        window = self._window(batch, times, x, fanout)
        parts = [self.summary(window, window.others != NOBODY)]
        parts += [x[self._name][: len(window.others)]] if self._name in x else []
        return self.state(torch.cat(parts, dim=1)).relu(), window

    def summary(self, window: Window, chosen: Tensor) -> Tensor:
        """Of the chosen events: how many of each type are within each age, and their mean value."""
        counts = torch.zeros(len(chosen), len(self._types) * AGES, device=chosen.device)
        counts.scatter_add_(1, window.kinds, chosen.float())
        within: Tensor = counts.unflatten(1, (-1, AGES)).cumsum(2).log1p_().flatten(1)
        if self.attention is None:
            return within
        weights = F.softplus(self.attention(window)) * chosen
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
        return torch.cat([within, (weights[:, None] @ window.values)[:, 0]], dim=1)

    def _window(
        self, batch: HeteroData, times: Tensor, x: Mapping[str, Tensor], fanout: tuple[int, ...]
    ) -> Window:
        own, hops, most = batch[self._name], len(fanout), max(fanout)
        size = sum(own.num_sampled_nodes[:hops]), len(self._types) * most
        others = own.n_id.new_full([size[0] * size[1]], NOBODY)
        kinds = torch.zeros_like(others)
        values = torch.zeros(len(others), self._value_width, device=others.device)
        for number, name in enumerate(self._types):
            edges, key = batch[name], str(number)
            count = sum(edges.num_sampled_edges[:hops])
            neighbours, owners = edges.edge_index[:, :count]
            # The sampler lists a node's edges together, and the nodes in their order.
            turns = torch.arange(count, device=owners.device) - torch.searchsorted(owners, owners)
            places = owners * size[1] + number * most + turns
            others[places] = batch[name[0]].n_id[neighbours] + self._numbers[name[0]]
            ages = times[own.batch[owners]] - edges[TIME][:count]
            kinds[places] = number * AGES + torch.bucketize(ages, self.limits)
            said = [self.of_edges[key](edges[COLUMNS][:count])] if key in self.of_edges else []
            if key in self.of_nodes:
                said.append(self.of_nodes[key](x[name[0]]).index_select(0, neighbours))
            if said:
                values.index_copy_(0, places, sum(said[1:], said[0]).relu().float())
        return Window(others.view(size), kinds.view(size), values.view(*size, self._value_width))
