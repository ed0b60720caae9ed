"""A user's options, resolved against one graph into what the engine takes."""

import warnings
from dataclasses import dataclass, field
from typing import Any

from torch_geometric.sampler.base import SubgraphType

from stoker._native.engine import loader as native
from stoker._native.engine.lists import read_from_disk
from stoker.graph.source import Source
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.sampling.on_disk import DiskCsc
from stoker.sampling.options import Options
from stoker.sampling.sample import Sizes
from stoker.store.manifest import reverse_of


@dataclass(frozen=True)
class Rules:
    """How to sample. Lists are by node set or edge set."""

    options: Options
    num_nodes: list[int]
    num_edges: list[int]
    ends: list[tuple[int, int]]
    fanouts: list[list[int]]
    reverses: dict[int, int] = field(default_factory=dict)
    """If bidirectional, the edge set whose reversed edges each set also takes."""

    @property
    def by_hop(self) -> bool:
        """Whether a batch's edges are grouped by the hop that drew them."""
        return self.options.subgraph_type == SubgraphType.directional

    @property
    def gives_offsets(self) -> bool:
        """Whether samples keep their offsets, of which only a homogeneous batch has use."""
        return self.by_hop and self.ends == [(0, 0)]

    def sizes_of(self, counts: native.SampleSizes) -> Sizes | None:
        return Sizes(counts.nodes, counts.edges) if self.by_hop else None

    def bind(self, topology: list[Csc]) -> native.SamplingPlan:
        """The one place where options cross into C++."""
        options = self.options
        edge_sets = tuple(
            native.EdgeSet(
                *ends, csc.view(), fanouts, csc.cumulative_weights, csc.repeats, csc.times, count
            )
            for ends, csc, fanouts, count in zip(
                self.ends, topology, self.fanouts, self.num_edges, strict=True
            )
        )
        last = options.temporal_strategy == "last"
        time = native.TimeRules(options.strict_time, last, options.time_window)
        plan = native.SamplingPlan(
            self.num_nodes,
            edge_sets,
            options.num_neighbors.num_hops - bool(options.last_hop),
            options.replace,
            options.disjoint,
            options.subgraph_type == SubgraphType.induced,
            options.labor,
            time if options.timed else None,
        )
        if on_disk := tuple(csc.files.bind() for csc in topology if isinstance(csc, DiskCsc)):
            read_from_disk(plan, on_disk)
        return plan


def rules_for(source: Source, options: Options) -> Rules:
    fanouts = options.num_neighbors
    if options.last_hop:
        if source.heterogeneous:
            raise InputError("last_hop needs a homogeneous graph")
        options.last_hop.require_edges(*source.topology.values())
    if source.heterogeneous:
        by_type: Any = fanouts.get_values(source.edge_types)
        lists = [by_type[name] for name in source.edge_types]
    elif isinstance(fanouts.values, dict):
        raise InputError("num_neighbors is a dict by edge type, but the graph has only one type")
    else:
        lists = [fanouts.values[:-1] if options.last_hop else fanouts.values]
    number = source.node_types.index
    return Rules(
        options,
        list(source.num_nodes.values()),
        [csc.num_edges for csc in source.topology.values()],
        [(number(name[0]), number(name[2])) for name in source.edge_types],
        lists,
        _reverses(source) if options.subgraph_type == SubgraphType.bidirectional else {},
    )


def _reverses(source: Source) -> dict[int, int]:
    found = {}
    for number, name in enumerate(source.edge_types):
        if len(reverses := source.reverses_of(number)) == 1:
            found[number] = reverses[0]
        else:
            partner = reverse_of(name)
            warnings.warn(f"{name} stays one-way, since the graph has no {partner}", stacklevel=2)
    return found
