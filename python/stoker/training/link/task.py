"""What link prediction takes from a graph: the edges to predict, their split, and the rest."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stoker.errors import InputError
from stoker.formats.manifest import reverse_of
from stoker.graph import EdgeSet, EdgeType, Graph, NodeSet
from stoker.loader.source import directions, reverse_types
from stoker.topology import Csc, build_csc

TRAIN, VAL, TEST = range(3)

# One pair in this many is held out for validation, and as many for the test.
_HELD_OUT_EVERY = 10


@dataclass(frozen=True)
class LinkShape:
    """What a run remembers of its graph, to recognise it. Each dict is by type."""

    num_nodes: dict[str, int]
    num_features: dict[str, int]
    num_edges: dict[str, int]

    def __str__(self) -> str:
        nodes = (
            f"{count:,} {name} ({self.num_features[name] or 'no'} features)"
            for name, count in self.num_nodes.items()
        )
        edges = (f"{count:,} {name}" for name, count in self.num_edges.items())
        return f"nodes: {', '.join(nodes)}; edges: {', '.join(edges)}"


class Links:
    """A graph with one of its edge types chosen. Attributes other than `x` are left behind."""

    def __init__(self, graph: Graph, name: str | None) -> None:
        self.edge_type = _choose(list(graph.edge_sets), name)
        joined = {end for edge_type in graph.edge_sets for end in edge_type[::2]}
        self.nodes = {k: _with_x_only(k, v) for k, v in graph.node_sets.items() if k in joined}
        self._edge_sets = graph.edge_sets
        self.size = self._size_of(self.edge_type)
        self.edges = self._edges_of(self.edge_type)
        self.shape = LinkShape(
            {name: nodes.num_nodes for name, nodes in self.nodes.items()},
            {name: num_features(nodes) for name, nodes in self.nodes.items()},
            {",".join(name): edges.num_edges for name, edges in graph.edge_sets.items()},
        )

    @property
    def within_one_type(self) -> bool:
        return self.edge_type[0] == self.edge_type[2]

    def by_source(self, edges: Tensor) -> Csc:
        """Each source's targets, as its neighbours."""
        return build_csc(edges[1], edges[0], self.size[::-1])

    def split(self, seed: int) -> list[Tensor]:
        """The distinct edges to train on, validate on and test on, without self loops.

        An edge and its reverse fall on the same side, or either would give the other away.
        """
        edges = (self.edges[0] * self.size[1] + self.edges[1]).unique()
        if len(edges) == self.size[0] * self.size[1]:
            raise InputError("there is nothing to predict: every pair of nodes is an edge already")
        edges = torch.stack([edges // self.size[1], edges % self.size[1]])
        if self.within_one_type:
            edges = edges[:, edges[0] != edges[1]]
        pairs, pair_of_edge = self._keys(edges).unique(return_inverse=True)
        held_out = len(pairs) // _HELD_OUT_EVERY
        if not held_out:
            raise InputError(
                f"{','.join(self.edge_type)} joins only {len(pairs)} pairs of nodes, but holding "
                f"some out needs at least {_HELD_OUT_EVERY}"
            )
        place = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(seed))
        sides = torch.where(place < held_out, VAL, torch.where(place < 2 * held_out, TEST, TRAIN))
        return [edges[:, sides[pair_of_edge] == side] for side in (TRAIN, VAL, TEST)]

    def graph_without(self, hidden: Tensor) -> Graph:
        """The graph that carries messages, less every edge between the ends of one of these.

        A type that joins two kinds of node one way only gains a reverse, so that both kinds hear.
        """
        names, keys = list(self._edge_sets), self._keys(hidden)
        edge_sets = {}
        for name, stored in self._edge_sets.items():
            edge_sets[name] = EdgeSet(stored.offsets, stored.neighbors)
            if len(keys) and (steps := directions(name, self.edge_type)):
                edges = self._edges_of(name)
                forward = edges if 1 in steps else edges.flip(0)
                kept = ~torch.isin(self._keys(forward), keys)
                edge_sets[name] = self._edge_set(name, edges[:, kept])
            if not reverse_types(name, names):
                back = reverse_of(name)
                edges = edge_sets[name].edge_index(self._size_of(name)[0])
                edge_sets[back] = self._edge_set(back, edges.flip(0))
        return Graph(self.nodes, edge_sets, heterogeneous=True)

    def _keys(self, edges: Tensor) -> Tensor:
        first, second = edges.aminmax(dim=0) if self.within_one_type else edges
        return first * self.size[1] + second

    def _size_of(self, name: EdgeType) -> tuple[int, int]:
        return self.nodes[name[0]].num_nodes, self.nodes[name[2]].num_nodes

    def _edges_of(self, name: EdgeType) -> Tensor:
        return self._edge_sets[name].edge_index(self._size_of(name)[0])

    def _edge_set(self, name: EdgeType, edges: Tensor) -> EdgeSet:
        csc = build_csc(edges[0], edges[1], self._size_of(name))
        return EdgeSet(csc.offsets, csc.neighbors)


def num_features(nodes: NodeSet) -> int:
    return int(nodes.attributes["x"].shape[1]) if "x" in nodes.attributes else 0


def _with_x_only(name: str, nodes: NodeSet) -> NodeSet:
    x = nodes.attributes.get("x")
    if x is not None and len(x.shape) != 2:
        raise InputError(
            f"x of {name!r} has shape {list(x.shape)}, but the models need [nodes, features]"
        )
    if not nodes.num_nodes:
        raise InputError(f"the graph has no nodes of the type {name!r}; remove its edge types")
    return replace(nodes, attributes={} if x is None or 0 in x.shape else {"x": x}, metadata={})


def _choose(edge_types: list[EdgeType], name: str | None) -> EdgeType:
    if name is None:
        found = [each for each in edge_types if not each[1].startswith("rev_")]
    else:
        found = [each for each in edge_types if name in (each[1], ",".join(each))]
    if len(found) != 1:
        problem = "is needed" if name is None else f"is {name!r}"
        choices = "; ".join(map(",".join, edge_types))
        raise InputError(f"--edge-type {problem}, and must name one of these: {choices}")
    return found[0]
