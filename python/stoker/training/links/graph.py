"""What link prediction takes from a graph: the edges to predict, their split, and the rest."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stoker.graph import EdgeSet, EdgeType, Graph, NodeSet
from stoker.graph.reverses import directions, reverse_types
from stoker.graph.topology import Csc, build_csc
from stoker.runtime.errors import InputError
from stoker.store.manifest import reverse_of
from stoker.training.data.features import features_of, width_of, with_only
from stoker.training.links.dislikes import dislikes_of
from stoker.training.links.split import (
    MASKS,
    TRAIN,
    UNMARKED,
    Split,
    has_masks,
    marked_sides,
    refuse_other_splits,
    split_edges,
)
from stoker.training.settings import Settings


@dataclass(frozen=True, eq=False)
class LinkShape:
    """What a run remembers of its graph, to recognise it. Each dict is by type."""

    num_nodes: dict[str, int]
    num_features: dict[str, int]
    num_edges: dict[str, int]
    num_dislikes: int = 0
    split_by_masks: bool = False

    def __post_init__(self) -> None:
        if self.num_nodes.keys() != self.num_features.keys():
            raise ValueError("node types differ between num_nodes and num_features")

    def __eq__(self, other: object) -> bool:
        """The order of the types counts, since the model keeps each one's weights by position."""
        return repr(self) == repr(other)

    def __str__(self) -> str:
        nodes = (
            f"{count:,} {name} ({self.num_features[name] or 'no'} features)"
            for name, count in self.num_nodes.items()
        )
        edges = (f"{count:,} {name}" for name, count in self.num_edges.items())
        parts = [f"nodes: {', '.join(nodes)}", f"edges: {', '.join(edges)}"]
        parts += [f"{self.num_dislikes:,} dislikes (weight 0 or less)"] * bool(self.num_dislikes)
        return "; ".join(parts + ["edge masks"] * self.split_by_masks)

    def fewest_weights(self, settings: Settings) -> int:
        inputs = sum(self.num_features[name] or count for name, count in self.num_nodes.items())
        return settings.hidden * (inputs + len(settings.fanout) * settings.hidden)


class Links:
    """A graph with one of its edge types chosen. A model sees no attribute but the features."""

    def __init__(self, graph: Graph, name: str | None, *, signed: bool = True) -> None:
        """Unless the graph is `signed`, every edge is a like whatever its weight."""
        self.edge_type = choose_edge_type(list(graph.edge_sets), name)
        joined = {end for edge_type in graph.edge_sets for end in edge_type[::2]}
        self.nodes = {
            k: with_features_only(k, v) for k, v in graph.node_sets.items() if k in joined
        }
        self._graph, self._edge_sets = graph, graph.edge_sets
        self._dislikes = dislikes_of(graph) if signed else {}
        self.size = self._size_of(self.edge_type)
        self.edges = self._edges_of(self.edge_type)
        self.shape = LinkShape(
            {name: nodes.num_nodes for name, nodes in self.nodes.items()},
            {name: width_of(nodes) for name, nodes in self.nodes.items()},
            {",".join(name): edges.num_edges for name, edges in graph.edge_sets.items()},
            sum(int(mask.sum()) for mask in self._dislikes.values()),
            has_masks(graph.edge_sets[self.edge_type]),
        )

    @classmethod
    def as_trained(cls, graph: Graph, name: str | None, trained: LinkShape) -> "Links":
        """The graph as a run's model knows it. One that never met a dislike takes none as such."""
        links = cls(graph, name, signed=trained.num_dislikes > 0)
        if replace(links.shape, split_by_masks=trained.split_by_masks) != trained:
            raise InputError(
                f"a link run needs the same graph that it was trained on ({trained}), with its "
                f"types in that order, but this one has {links.shape}"
            )
        return links

    @property
    def within_one_type(self) -> bool:
        return self.edge_type[0] == self.edge_type[2]

    def by_source(self, edges: Tensor) -> Csc:
        """Each source's targets, as its neighbours."""
        return build_csc(edges[1], edges[0], self.size[::-1])

    def split(self, seed: int) -> Split:
        """Without self loops. An edge and its reverse fall on the same side."""
        name = self.edge_type
        refuse_other_splits(self._graph, name)
        keys, places = (self.edges[0] * self.size[1] + self.edges[1]).unique(return_inverse=True)
        if len(keys) == self.size[0] * self.size[1]:
            raise InputError("there is nothing to predict: every pair of nodes is an edge already")
        marked = torch.full_like(keys, UNMARKED, dtype=torch.int8)
        marked.scatter_reduce_(0, places, marked_sides(name, self._edge_sets[name]), "amax")
        liked = torch.ones_like(keys, dtype=torch.bool)
        if name in self._dislikes:
            liked[places[self._dislikes[name]]] = False
            if not liked.any():
                raise InputError(
                    f"no edge of {','.join(name)} has a weight above 0, so none is a like; "
                    "if all are, import the graph without --weight"
                )
        edges = torch.stack([keys // self.size[1], keys % self.size[1]])
        if self.within_one_type:
            kept = edges[0] != edges[1]
            edges, liked, marked = edges[:, kept], liked[kept], marked[kept]
        pairs = self._keys(edges).unique(return_inverse=True)[1]
        split = split_edges(edges, pairs, liked, marked, seed)
        for mask, predicted in zip(MASKS, split.predicted, strict=True):
            if not predicted.numel():
                raise InputError(
                    f"the masks of {','.join(name)} leave no edge for {mask}, once dislikes, self "
                    "loops and the pairs of later splits are taken out; mark more edges in it"
                )
        return split

    def whole_graph(self) -> Graph:
        """The graph that carries messages once training is over: every like."""
        return self._graph_of(self._dislikes)

    def graph_without(self, hidden: Tensor) -> Graph:
        """The same, less every edge between the ends of one of these, or held out by a mask."""
        dropped, keys = dict(self._dislikes), self._keys(hidden)
        for name, stored in self._edge_sets.items():
            if has_masks(stored):
                dropped[name] = (marked_sides(name, stored) > TRAIN) | dropped.get(name, False)
            if steps := directions(name, self.edge_type):
                edges = self._edges_of(name)
                forward = edges if 1 in steps else edges.flip(0)
                dropped[name] = torch.isin(self._keys(forward), keys) | dropped.get(name, False)
        return self._graph_of(dropped)

    def _graph_of(self, dropped: dict[EdgeType, Tensor]) -> Graph:
        """A type that joins two kinds of node one way only gains a reverse, so that both hear."""
        names, edge_sets = list(self._edge_sets), {}
        for name, stored in self._edge_sets.items():
            edge_sets[name] = EdgeSet(stored.offsets, stored.neighbors)
            if name in dropped:
                edge_sets[name] = self._edge_set(name, self._edges_of(name)[:, ~dropped[name]])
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


def with_features_only(name: str, nodes: NodeSet) -> NodeSet:
    x = features_of(nodes)
    if x is not None and len(x.shape) != 2:
        raise InputError(
            f"x of {name!r} has shape {list(x.shape)}, but the models need [nodes, features]"
        )
    if not nodes.num_nodes:
        raise InputError(f"the graph has no nodes of the type {name!r}; remove its edge types")
    return with_only(nodes, None if x is None or 0 in x.shape else x)


def choose_edge_type(edge_types: list[EdgeType], name: str | None) -> EdgeType:
    if name is None:
        found = [each for each in edge_types if not each[1].startswith("rev_")]
    else:
        found = [each for each in edge_types if name in (each[1], ",".join(each))]
    if len(found) != 1:
        problem = "is needed" if name is None else f"is {name!r}"
        choices = "; ".join(map(",".join, edge_types))
        raise InputError(f"--edge-type {problem}, and must name one of these: {choices}")
    return found[0]
