"""From the arguments that the node and link loaders share to their engine."""

from typing import Any, NamedTuple

from torch_geometric.sampler.base import SubgraphType

from stoker.graph import Graph
from stoker.graph.source import PygData, read_source, template_of
from stoker.loader.base import SamplerFacts
from stoker.sampling.attributes import attributes_of
from stoker.sampling.options import Options, refuse
from stoker.sampling.rules import rules_for
from stoker.sampling.sampler import Engine, Resources
from stoker.sampling.weights import weighted_topology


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
    refuse(**unimplemented)
    options = Options(
        num_neighbors,
        replace,
        subgraph_type,
        disjoint,
        temporal_strategy,
        None,
        weight_attr,
        directed,
    )
    fanouts = options.num_neighbors
    source, attributes = read_source(data, resources.cores)
    attributes_of(source, template_of(attributes))
    rules = rules_for(source, options)
    topology = weighted_topology(source, attributes, weight_attr, resources.cores)
    return Prepared(Engine(source, topology, rules, resources), attributes, SamplerFacts(fanouts))
