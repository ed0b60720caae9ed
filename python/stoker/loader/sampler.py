"""PyG's `NeighborSampler`, on Stoker's engine."""

import copy
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    NegativeSampling,
    NodeSamplerInput,
)
from torch_geometric.sampler.base import NumNeighbors, SubgraphType

from stoker.graph import Graph
from stoker.graph.shapes import TOPOLOGY_KEYS
from stoker.graph.source import PygData, read_source
from stoker.graph.store_pair import StorePair
from stoker.graph.timeline import as_times
from stoker.loader.outputs import Output, output_of
from stoker.loader.seeds import LinkSeeds, NodeSeeds, Seeds
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable
from stoker.runtime.tensors import as_ids, check_ids
from stoker.sampling.edges import DrawnEdges
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.options import Options, Resources
from stoker.sampling.rules import rules_for

_OPTIONS = [field.name for field in fields(Options) if field.name != "foreign"]
_ON_THE_CPU = Resources()


class NeighborSampler(BaseSampler, Portable):
    """Takes PyG's arguments with PyG's meaning, for `NodeLoader`, `LinkLoader` and Lightning.

    It samples on the CPU, on the thread that calls it, with draws from torch's generator. Setting
    an attribute that is named like an argument changes the samples from then on.

    Args:
        time_window: Takes no neighbour that is earlier than its seed by more than this.
        strict_time: Takes no neighbour of the seed's own time.
        labor: Has the nodes of a hop agree on common neighbours.
    """

    def __init__(
        self,
        data: PygData | Graph | tuple[Any, Any],
        num_neighbors: Any,
        subgraph_type: SubgraphType | str = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | Sequence[str] | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: str = "forward",
        *,
        time_window: int | None = None,
        strict_time: bool = False,
        labor: bool = False,
    ) -> None:
        # Building the CSC finds out `is_sorted`, and workers share it without `share_memory`.
        if sample_direction not in ("forward", "backward"):
            raise InputError(
                f"sample_direction is {sample_direction!r}, but must be forward or backward"
            )
        options = Options(
            num_neighbors,
            replace,
            subgraph_type,
            disjoint,
            temporal_strategy,
            time_attr,
            weight_attr,
            directed,
            labor,
            time_window=time_window,
            strict_time=strict_time,
        )
        vars(self).update({name: getattr(options, name) for name in _OPTIONS})
        self._backward = sample_direction == "backward"
        graph = StorePair(*data).read() if isinstance(data, tuple | list) else data
        graph = _turned(graph) if self._backward else graph
        self._share(*PlacedGraph.read(graph, self._options(), _ON_THE_CPU))

    @classmethod
    def _like(cls, graph: PlacedGraph, data: PygData) -> Self:
        """The sampler that a loader shows as its own."""
        self = cls.__new__(cls)
        vars(self).update({name: getattr(graph.rules.options, name) for name in _OPTIONS})
        self._backward = False
        self._share(graph, data)
        return self

    def _share(self, graph: PlacedGraph, data: PygData) -> None:
        self._source, self._edges, self._data = graph.source, graph.edges, data
        self._placed: tuple[PlacedGraph, PygData] | None = None
        self._links: LinkSeeds | None = None  # Kept, as its negatives take a pass over the nodes.

    @property
    def sample_direction(self) -> str:
        return "backward" if self._backward else "forward"

    @property
    def directed(self) -> bool:
        return self._options().subgraph_type != SubgraphType.induced

    @directed.setter
    def directed(self, directed: bool) -> None:
        if directed != self.directed:
            self.subgraph_type = SubgraphType.directional if directed else SubgraphType.induced

    @property
    def is_hetero(self) -> bool:
        return self._source.heterogeneous

    @property
    def is_temporal(self) -> bool:
        return self._options().timed

    def sample_from_nodes(self, inputs: NodeSamplerInput) -> Output:  # type: ignore[override]
        graph, bare = self._current()
        seeds = NodeSeeds(graph, inputs.input_type)
        seeds.check_times(inputs.time is not None)
        given = copy.copy(inputs)
        given.node = self._ids(inputs.node, "node", inputs.input_type)
        return self._sample(graph, bare, seeds, given, len(given.node))

    def sample_from_edges(
        self, inputs: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> Output:
        (graph, bare), links = self._current(), self._links
        edge_type = inputs.input_type or graph.source.edge_types[0]
        if links is None or not links.are_for(graph, edge_type, neg_sampling):
            links = self._links = LinkSeeds(graph, edge_type, neg_sampling, [])
        links.check_times(inputs.time is not None)
        given = copy.copy(inputs)
        given.row = self._ids(inputs.row, "row", edge_type[0])
        given.col = self._ids(inputs.col, "col", edge_type[2])
        return self._sample(graph, bare, links, given, len(given.row))

    def _follow(self, graph: PlacedGraph | None, resources: Resources) -> PlacedGraph:
        """`graph` if it samples as this does now, or else one that does, from the same edges."""
        options = self._options()
        if graph is not None and graph.rules.options == options:
            return graph
        rules = rules_for(self._source, options)
        if not self._edges.suit(options):
            self._edges = DrawnEdges.of(self._source, self._data, options, resources)
        return PlacedGraph(self._source, self._edges, rules, resources)

    def _attributes_in(self, graph: PygData | Graph) -> PygData:
        """For a loader that has been given this sampler, and must have been given its graph."""
        if graph is not self._data:
            source = graph.source() if isinstance(graph, Graph) else read_source(graph)
            if not source.is_like(self._source):
                raise InputError(
                    "the neighbor_sampler was made from other nodes or edges than data has; make "
                    "one from data"
                )
        return graph.attributes_to_pyg() if isinstance(graph, Graph) else graph

    def _sample(
        self, graph: PlacedGraph, bare: PygData, seeds: Seeds, given: Any, count: int
    ) -> Output:
        if given.time is not None:
            given.time = as_times(given.time, "time", count, "inputs")
        request = seeds.request(given, key=int(torch.randint(2**62, (), device="cpu")))
        sample = graph.sampler(bare, gather=True).sample(request)
        seeds.regroup(sample)
        output = output_of(sample, graph.source, seeds.fields)
        return _turned_back(output) if self._backward else output

    def _ids(self, values: Any, name: str, node_type: str | None) -> Tensor:
        source, ids = self._source, as_ids(values, name).contiguous()
        check_ids(
            ids,
            name,
            source.num_nodes[source.node_types[source.node_set_of(node_type)]],
            "the graph",
            "nodes",
        )
        return ids

    def _options(self) -> Options:
        options = Options(**{name: getattr(self, name) for name in _OPTIONS})
        fanouts = options.num_neighbors
        if self._backward and isinstance(fanouts.values, dict):
            turned = {name.to_tuple()[::-1]: each for name, each in fanouts.values.items()}
            options.num_neighbors = NumNeighbors(turned, fanouts.default)
        return options

    def _current(self) -> tuple[PlacedGraph, PygData]:
        """The graph, and an object for it that has no attributes to gather."""
        before, bare = self._placed or (None, self._without_attributes())
        graph = self._follow(before, _ON_THE_CPU)
        graph.rules.options.require_no_last_hop(node_sampler=True)
        self._placed = graph, bare
        return graph, bare

    def _without_attributes(self) -> PygData:
        source = self._source
        data = HeteroData() if source.heterogeneous else Data()
        source.edge_stores(data)
        for store, count in zip(source.node_stores(data), source.num_nodes.values(), strict=True):
            store.num_nodes = count
        return data


def _turned(graph: PygData | Graph) -> PygData:
    """With every edge, and every edge type, the other way round."""
    data = graph.to_pyg() if isinstance(graph, Graph) else graph
    source, turned = read_source(data), HeteroData() if isinstance(data, HeteroData) else Data()
    for name, store in source.stores(data).items():
        twin: Any = turned
        if source.heterogeneous:
            twin = twin[name if isinstance(name, str) else name[::-1]]
        twin.update({key: value for key, value in store.items() if key not in TOPOLOGY_KEYS})
        if isinstance(name, str):
            twin.num_nodes = source.num_nodes[name]
        else:
            twin.edge_index = source.topology[name].edge_index().flip(0)
    return turned


def _turned_back(output: Any) -> Output:
    def keys(values: Any) -> Any:
        return (
            {name[::-1]: each for name, each in values.items()}
            if isinstance(values, dict)
            else values
        )

    turned: Output = replace(
        output,
        row=keys(output.col),
        col=keys(output.row),
        edge=keys(output.edge),
        num_sampled_edges=keys(output.num_sampled_edges),
    )
    return turned
