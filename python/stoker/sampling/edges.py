"""A graph's edges as a sampler draws them: by time, with weights, with LABOR's marks."""

from dataclasses import dataclass

from torch import Tensor

from stoker.graph.source import PygData, Source
from stoker.graph.topology import Csc
from stoker.runtime.pickling import Portable, derive
from stoker.sampling.labor import with_repeats
from stoker.sampling.options import Options
from stoker.sampling.times import timed_topology
from stoker.sampling.weights import weighted_topology


@dataclass(frozen=True)
class DrawnEdges(Portable):
    """Costs a pass over all edges to make, so samplers that differ only in fanouts share one."""

    topology: tuple[Csc, ...]
    node_times: tuple[Tensor | None, ...]
    made_for: str

    @classmethod
    def of(cls, source: Source, data: PygData, options: Options, threads: int) -> "DrawnEdges":
        topology = list(source.topology.values())
        node_times: list[Tensor | None] = [None] * len(source.node_types)
        if options.time_attr is not None:
            topology, node_times = timed_topology(source, data, options.time_attr, threads)
        if options.weight_attr is not None:
            topology = weighted_topology(source, topology, data, options.weight_attr, threads)
        if options.labor:
            topology = [derive(with_repeats, csc, threads) for csc in topology]
        return cls(tuple(topology), tuple(node_times), _needs(options))

    def suit(self, options: Options) -> bool:
        return self.made_for == _needs(options)


def _needs(options: Options) -> str:
    return repr((options.time_attr, options.weight_attr, options.labor))
