"""From the arguments that the node and link loaders share to their engine."""

from typing import Any, NamedTuple

from torch_geometric.sampler.base import SubgraphType

from stoker.graph import Graph
from stoker.loader.base import SamplerFacts
from stoker.sampling.attributes import attributes_of
from stoker.sampling.engine import Engine, Resources
from stoker.sampling.rules import read_fanouts, refuse, rules_for, weighted_topology
from stoker.sampling.source import PygData, read_source, template_of


class Prepared(NamedTuple):
    engine: Engine
    data: PygData
    """What holds the attributes."""
    sampler: Any
    """What PyG's constructor takes as its sampler."""


def prepare(
    data: PygData | Graph,
    num_neighbors: Any,
    resources: Resources,
    *,
    replace: bool,
    subgraph_type: SubgraphType | str,
    directed: bool,
    disjoint: bool,
    weight_attr: str | None,
    temporal_strategy: str,
    **unimplemented: Any,
) -> Prepared:
    """PyG's `is_sorted` is not asked for: building the CSC finds out at no cost."""
    strategy = None if temporal_strategy == "uniform" else temporal_strategy
    refuse(**unimplemented, temporal_strategy=strategy)
    fanouts = read_fanouts(num_neighbors)
    kind = SubgraphType(subgraph_type) if directed else SubgraphType.induced
    source, attributes = read_source(data, resources.cores)
    attributes_of(source, template_of(attributes))
    rules = rules_for(source, fanouts, replace, disjoint, kind)
    topology = weighted_topology(source, attributes, weight_attr, resources.cores)
    return Prepared(Engine(source, topology, rules, resources), attributes, SamplerFacts(fanouts))
