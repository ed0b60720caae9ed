"""A stored graph with some more nodes and edges, which live only as long as one question."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.graph.ids import listed
from stoker.graph.lists import ArrayReader, Lists
from stoker.runtime.errors import InputError
from stoker.sampling.degrees import Degrees
from stoker.sampling.layout import Layout
from stoker.training.data.encoding import Encoded, Encoding
from stoker.training.links.known import ranges
from stoker.training.nodes.given import GivenRows, split_edges
from stoker.training.nodes.shape import EDGES, NODES
from stoker.training.nodes.view import WEIGHTS, StoredView, View


class Host:
    """What newcomers need to know of a stored graph. Each part is worked out once, if at all."""

    def __init__(self, view: StoredView) -> None:
        self.view, self.csc = view, view.bare.topology(*view.bare.edge_sets)
        self.neighbors = ArrayReader(self.csc.neighbors)
        self.weights: Tensor | None = view.edges.attributes.get(WEIGHTS)
        self.degrees = Degrees(self.csc).weighted_by(self.weights)

    @cached_property
    def is_undirected(self) -> bool:
        """Whether the edges' hashes add up to those of their reverses. One edge would show."""
        difference = 0
        for piece in Lists(self.csc).pieces():
            sources, targets = piece.csc.neighbors.long(), piece.destinations()
            difference += int((_hashed(sources, targets) - _hashed(targets, sources)).sum())
        return difference % 2**64 == 0

    @cached_property
    def readers(self) -> dict[str, GivenRows]:
        shape, encodings = self.view.shape, self.view.encodings
        widths = {NODES: shape.num_features, EDGES: shape.num_edge_features}
        return {k: GivenRows(encodings.get(k, Encoding()), width, k) for k, width in widths.items()}


class Newcomers(View):
    """New nodes are numbered after the stored ones, and so are new edges."""

    def __init__(self, host: Host, nodes: Any, edges: Iterable[Any]) -> None:
        """The arguments are those of `Predictor.predict`."""
        stored = self._stored = host.view
        super().__init__(stored.shape, stored.encodings, stored.model)
        self._host, self._first_node = host, stored.nodes.num_nodes
        nodes = nodes.to_dict("index") if hasattr(nodes, "to_dict") else nodes
        if not isinstance(nodes, Mapping):
            raise InputError(f"nodes is {nodes!r:.60}, but must map each new id to its columns")
        self._ids = listed(nodes.keys())
        if len(taken := np.flatnonzero(stored.nodes.find(self._ids) >= 0)):
            raise InputError(
                f"nodes has the id {self._ids[taken[0]]!r}, but so has the graph; give a new node "
                "an id of its own"
            )
        self._numbers = {str(name): self._first_node + i for i, name in enumerate(self._ids)}
        self._columns = host.readers[NODES](list(nodes.values()), self._name_new)

        ends, columns, weights = split_edges(edges, self.shape.weighted)
        pairs = self.positions(ends).view(-1, 2).T
        rows = host.readers[EDGES](columns, lambda row: f"edges[{row}]").x
        if host.is_undirected:
            forward, back = pairs * (self._first_node + len(nodes)) + pairs.flip(0)
            lacking = ~torch.isin(back, forward)
            pairs = torch.cat([pairs, pairs[:, lacking].flip(0)], dim=1)
            rows, weights = (torch.cat([each, each[lacking]]) for each in (rows, weights))
        self._targets, order = pairs[1].sort(stable=True)
        self._sources, self._edge_rows, self._weights = pairs[0, order], rows[order], weights[order]

    def positions(self, ids: Iterable[Any]) -> Tensor:
        ids = listed(ids)
        found = self._stored.nodes.find(ids)
        for place in np.flatnonzero(found < 0):
            if (name := str(ids[place])) not in self._numbers:
                raise InputError(f"the id {ids[place]!r} is neither in the graph nor among nodes")
            found[place] = self._numbers[name]
        return torch.from_numpy(found)

    def degrees(self, nodes: Tensor) -> Tensor:
        return self._stored_degrees(nodes) + _count_in(self._targets, nodes)

    def edges_at(self, nodes: Tensor, places: Tensor) -> Tensor:
        beyond = places - self._stored_degrees(nodes)
        new = self._host.csc.num_edges + torch.searchsorted(self._targets, nodes) + beyond
        return new.where(beyond >= 0, self._stored.edges_at(self._as_stored(nodes), places))

    def node_columns(self, nodes: Tensor) -> Encoded:
        stored = self._stored.node_columns(nodes[nodes < self._first_node])
        parts = zip(stored, self._columns, strict=True)
        return Encoded(*(_merged(nodes, self._first_node, *pair) for pair in parts))

    def edge_columns(self, edges: Tensor) -> Tensor:
        first = self._host.csc.num_edges
        stored = self._stored.edge_columns(edges[edges < first])
        return _merged(edges, first, stored, self._edge_rows)

    def sample(self, seeds: Tensor, fanout: tuple[int, ...]) -> Data:
        """A node's draws are evenly spaced from a random start, so each edge is as likely."""
        random, csc = torch.Generator().manual_seed(0), self._host.csc
        hops, edges, sources, counts = [seeds], [], [], []
        for most in fanout:
            degrees = self.degrees(frontier := hops[-1])
            counts.append(drawn := degrees if most < 0 else degrees.clamp(max=most))
            owners, turns = ranges(torch.zeros_like(drawn), drawn)
            starts = torch.randint(1 << 62, degrees.shape, generator=random) % degrees.clamp(min=1)
            places = (turns * degrees[owners] + starts[owners]) // drawn[owners]
            edges.append(ids := self.edges_at(frontier[owners], places))
            stored = self._host.neighbors.at(ids[ids < csc.num_edges]).long()
            sources.append(_merged(ids, csc.num_edges, stored, self._sources))
            met = sources[-1].unique()
            hops.append(met[~torch.isin(met, torch.cat(hops))])
        n_id, per_target = torch.cat(hops), torch.cat(counts)
        ordered, order = n_id.sort()
        ends = (
            order[torch.searchsorted(ordered, torch.cat(sources))],
            torch.repeat_interleave(per_target),
        )
        batch = Data(edge_index=torch.stack(ends), n_id=n_id, e_id=torch.cat(edges))
        batch.batch_size, batch.num_nodes = len(seeds), len(n_id)
        if self._host.weights is not None:
            stored = self._host.weights[batch.e_id[batch.e_id < csc.num_edges]].float().flatten()
            batch[WEIGHTS] = _merged(batch.e_id, csc.num_edges, stored, self._weights)
        sizes = (tuple(accumulate(map(len, each))) for each in (hops, edges))
        offsets = torch.cat([per_target.new_zeros(1), per_target.cumsum(0)])
        Layout(next(sizes), next(sizes), offsets, n_id, _Degrees(self)).attach(batch)
        return batch

    def name(self, nodes: Tensor, row: int) -> str:
        new = int(nodes[row]) - self._first_node
        return self._stored.name(nodes, row) if new < 0 else self._name_new(new)

    def loops(self, nodes: Tensor) -> Tensor:
        stored = self._host.degrees.counts(self._as_stored(nodes))[1] * (nodes < self._first_node)
        return stored + _count_in(self._targets[self._targets == self._sources], nodes)

    def weight_sums(self, nodes: Tensor) -> Tensor:
        """As `Degrees.sums` gives them."""
        sums = self._host.degrees.sums(self._as_stored(nodes)) * (nodes < self._first_node)
        starts = torch.searchsorted(self._targets, nodes)
        owners, edges = ranges(starts, _count_in(self._targets, nodes))
        looped, weights = self._sources[edges] == self._targets[edges], self._weights[edges]
        sums.index_put_((looped.long(), owners), weights, accumulate=True)
        sums[2, owners[looped]] = weights[looped]
        return sums

    def _name_new(self, row: int) -> str:
        return f"the new node {self._ids[row]!r}"

    def _as_stored(self, nodes: Tensor) -> Tensor:
        return nodes.clamp(max=self._first_node - 1)

    def _stored_degrees(self, nodes: Tensor) -> Tensor:
        return self._stored.degrees(self._as_stored(nodes)) * (nodes < self._first_node)


class _Degrees(Degrees):
    """For GCN, which normalises by them."""

    def __init__(self, view: Newcomers) -> None:
        self._view = view

    def counts(self, ids: Tensor) -> Tensor:
        loops = self._view.loops(nodes := ids.cpu())
        return torch.stack([self._view.degrees(nodes) - loops, loops]).to(ids.device)

    def sums(self, ids: Tensor) -> Tensor:
        return self._view.weight_sums(ids.cpu()).to(ids.device)


def _count_in(ordered: Tensor, values: Tensor) -> Tensor:
    return torch.searchsorted(ordered, values, right=True) - torch.searchsorted(ordered, values)


def _merged(ids: Tensor, first_new: int, stored: Tensor, new: Tensor) -> Tensor:
    """`stored` has a row for each of the ids below `first_new`, and `new` one for each other."""
    rows, is_new = stored.new_empty(len(ids), *stored.shape[1:]), ids >= first_new
    rows[~is_new], rows[is_new] = stored, new[ids[is_new] - first_new]
    return rows


def _hashed(sources: Tensor, targets: Tensor) -> Tensor:
    bits = (sources * 0x2545F4914F6CDD1D + targets) * 0x5851F42D4C957F2D
    return (bits ^ (bits >> 29)) * 0x2545F4914F6CDD1D
