"""A stored graph with some more nodes and edges, which live only as long as one question."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.graph.ids import listed
from stoker.importing.columns.given import rows_of
from stoker.runtime.errors import InputError
from stoker.sampling.degrees import Degrees
from stoker.sampling.layout import Layout
from stoker.store.columns import Kind
from stoker.training.data.encoding import Encoded, Encoding, Reader
from stoker.training.links.known import neighbours_of, ranges
from stoker.training.nodes.shape import EDGES, NODES
from stoker.training.nodes.view import StoredView, View

# A graph counts as undirected if so many of its edges, evenly spread, all have their reverse.
_EDGES_TRIED = 512


class Host:
    """What newcomers need to know of a stored graph. Each part is worked out once, if at all."""

    def __init__(self, view: StoredView) -> None:
        self.view, self.csc = view, view.bare.topology(*view.bare.edge_sets)
        self.degrees = Degrees(self.csc)

    @cached_property
    def is_undirected(self) -> bool:
        count = min(self.csc.num_edges, _EDGES_TRIED)
        edges = torch.arange(count) * self.csc.num_edges // max(count, 1)
        targets = torch.searchsorted(self.csc.offsets, edges, right=True) - 1
        owners, back = neighbours_of(self.csc.neighbors[edges].long(), self.csc)
        return len(owners[back == targets[owners]].unique()) == count

    @cached_property
    def readers(self) -> dict[str, "_Given"]:
        shape, encodings = self.view.shape, self.view.encodings
        widths = {NODES: shape.num_features, EDGES: shape.num_edge_features}
        return {k: _Given(encodings.get(k, Encoding()), width, k) for k, width in widths.items()}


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

        ends, columns = _split_edges(edges)
        pairs = self.positions(ends).view(-1, 2).T
        rows = host.readers[EDGES](columns, lambda row: f"edges[{row}]").x
        if host.is_undirected:
            forward, back = pairs * (self._first_node + len(nodes)) + pairs.flip(0)
            lacking = ~torch.isin(back, forward)
            pairs = torch.cat([pairs, pairs[:, lacking].flip(0)], dim=1)
            rows = torch.cat([rows, rows[lacking]])
        self._targets, order = pairs[1].sort(stable=True)
        self._sources, self._edge_rows = pairs[0, order], rows[order]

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
            stored = csc.neighbors[ids[ids < csc.num_edges]].long()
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


class _Given:
    """Encodes rows that are each a mapping by column name, or a vector."""

    def __init__(self, encoding: Encoding, width: int, noun: str) -> None:
        self._fields, self._width, self._noun = encoding.fields, width, noun
        self._reader = Reader(encoding, encoding.fields, width, f"the new {noun}s")

    def __call__(self, rows: Sequence[Any], name: Callable[[int], str]) -> Encoded:
        if not (rows and self._width):
            return self._reader(torch.empty(len(rows), self._width), name)
        if self._fields and all(isinstance(row, Mapping) for row in rows):
            return self._reader(torch.from_numpy(self._named(rows, name)), name)
        vectors = [self._vector(row, name(index)) for index, row in enumerate(rows)]
        return self._reader(torch.stack(vectors), name)

    def _named(self, rows: Sequence[Mapping[str, Any]], name: Callable[[int], str]) -> Any:
        for index, row in enumerate(rows):
            if lacking := [each.name for each in self._fields if each.name not in row]:
                raise InputError(
                    f"{name(index)} lacks the column {lacking[0]!r}; give its value, or None"
                )
        return rows_of(self._fields, {f.name: [row[f.name] for row in rows] for f in self._fields})

    def _vector(self, row: Any, name: str) -> Tensor:
        plain = all(each.kind in (Kind.NUMBER, Kind.BOOLEAN) for each in self._fields)
        try:
            vector = torch.from_numpy(np.array(listed(row) if np.ndim(row) else row, np.float64))
        except (TypeError, ValueError):
            vector = torch.empty(0)
        if plain and row is not None and vector.numel() == self._width:
            return vector.flatten()
        forms = [f"{self._width} numbers"] * plain
        forms += [f"a dict of {', '.join(f.name for f in self._fields):.200}"] * bool(self._fields)
        raise InputError(f"{name} has {row!r:.60}, but a {self._noun} needs {' or '.join(forms)}")


def _split_edges(edges: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """Each edge's source and target in turn, and each one's columns."""
    ends, columns = [], []
    for index, edge in enumerate(listed(edges)):
        if not isinstance(edge, list | tuple) or len(edge) not in (2, 3):
            raise InputError(
                f"edges[{index}] is {edge!r:.60}, but must be (source, target) or "
                "(source, target, columns)"
            )
        ends += edge[:2]
        columns.append(edge[2] if len(edge) == 3 else None)
    return ends, columns


def _count_in(ordered: Tensor, values: Tensor) -> Tensor:
    return torch.searchsorted(ordered, values, right=True) - torch.searchsorted(ordered, values)


def _merged(ids: Tensor, first_new: int, stored: Tensor, new: Tensor) -> Tensor:
    """`stored` has a row for each of the ids below `first_new`, and `new` one for each other."""
    rows, is_new = stored.new_empty(len(ids), *stored.shape[1:]), ids >= first_new
    rows[~is_new], rows[is_new] = stored, new[ids[is_new] - first_new]
    return rows
