"""PyG's `NeighborLoader`, on Stoker's engine."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.sampler.base import SubgraphType

from stoker.graph import Graph
from stoker.graph.source import PygData, Source
from stoker.graph.timeline import as_times
from stoker.loader.base import SamplingLoader
from stoker.loader.seeds import NodeSeeds
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device
from stoker.runtime.pickling import derive
from stoker.runtime.tensors import as_ids, as_tensor, check_ids
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.last_hop import LastHop
from stoker.sampling.options import Resources


class NeighborLoader(SamplingLoader, pyg.NeighborLoader):  # type: ignore[misc]
    """Takes PyG's arguments with PyG's meaning, and also a `Graph` as `data`.

    Args:
        device: Where batches arrive. By default each attribute arrives where its source is.
        seed: Makes batches a function of this and the epoch. By default each pass draws its seed
            from torch's generator.
        threads: How many CPU threads make batches. By default, the cores this process may use.
        prefetch: The most batches that those threads have under way. By default, two more.
        memory: Host memory for the graph, its caches and queued batches, as bytes or like "8GiB".
        gpu_memory: The same for the GPU. Both default to a share of what is free.
        gather: If False, a batch has no `x` but `x_table`, which Stoker's models read in place.
            With a `transform`, or over parts, it has `x` regardless.
        distributed: Deals `input_nodes` among the ranks of the default process group.
        by_owner: Over the parts of a partition, deals inputs to their owners as far as the ranks'
            shares allow. If False, each rank gets the inputs that it would of the whole graph.
        labor: Has the nodes of a hop agree on common neighbours, so that a batch has fewer nodes.
            Each node's own sample is still uniform.
        last_hop: Stands in for a last fanout of -1, which is then neither sampled nor gathered.
            Such a batch is only for `model(batch)` with a model of `stoker.nn`.
        time_window: Takes no neighbour that is earlier than its seed by more than this.
        strict_time: Takes no neighbour of the seed's own time.
    """

    def __init__(
        self,
        data: PygData | Graph | tuple[Any, Any],
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | Sequence[str] | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        device: Device = None,
        seed: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        memory: int | str | None = None,
        gpu_memory: int | str | None = None,
        gather: bool = True,
        distributed: bool = False,
        by_owner: bool = True,
        labor: bool = False,
        last_hop: LastHop | None = None,
        time_window: int | None = None,
        strict_time: bool = False,
        **kwargs: Any,
    ) -> None:
        # `is_sorted` is not needed: building the CSC finds out at no cost.
        asked = {
            "num_neighbors": num_neighbors,
            "replace": replace,
            "subgraph_type": subgraph_type,
            "disjoint": disjoint,
            "temporal_strategy": temporal_strategy,
            "time_attr": time_attr,
            "weight_attr": weight_attr,
            "directed": directed,
            "labor": labor,
            "last_hop": last_hop,
            "time_window": time_window,
            "strict_time": strict_time,
        }
        resources = Resources(device, threads, prefetch, memory, gpu_memory, distributed)
        attributes, sampler = self._read(data, asked, resources, neighbor_sampler)
        source = self._graph.source
        seed_type, seeds = _read_input_nodes(source, input_nodes)
        pyg.NodeLoader.__init__(
            self,
            attributes,
            sampler,
            (seed_type, seeds) if source.heterogeneous else seeds,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=False,
            **kwargs,
        )
        if seeds.dtype == torch.bool:  # What PyG has made of it, but with a recipe.
            self.input_data.node = derive(_marked, seeds)
            if kwargs.get("input_id") is None:
                self.input_data.input_id = self.input_data.node
        self.input_nodes = input_nodes
        if input_time is not None:
            self.input_data.time = derive(
                as_times, input_time, "input_time", self._num_inputs, "input nodes"
            )
        self.input_time = input_time
        self._use(data, seed, gather, by_owner, kwargs)

    def _seeds_for(self, graph: PlacedGraph) -> NodeSeeds:
        seeds = NodeSeeds(graph, self.input_data.input_type)
        if not self._foreign:
            seeds.check_times(self.input_data.time is not None)
        return seeds


def _read_input_nodes(source: Source, input_nodes: Any) -> tuple[str, Tensor]:
    """The seeds' node type, and their ids or mask."""
    if not source.heterogeneous:
        node_type = source.node_types[0]
    elif isinstance(input_nodes, str):
        node_type, input_nodes = input_nodes, None
    elif isinstance(input_nodes, list | tuple) and len(input_nodes) == 2:
        node_type, input_nodes = input_nodes
    else:
        raise InputError("in a heterogeneous graph, input_nodes must be a type or (type, nodes)")
    if node_type not in source.node_types:
        raise InputError(f"input_nodes names {node_type!r}, but the types are {source.node_types}")
    total = source.num_nodes[node_type]
    if input_nodes is None:
        return node_type, derive(_all_nodes, total)
    try:
        nodes = as_tensor(input_nodes).cpu()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"input_nodes is {input_nodes!r:.60}, but must be ids or a mask") from None
    if nodes.dim() != 1:
        raise InputError(f"input_nodes has shape {list(nodes.shape)}, but must be a vector")
    if nodes.dtype == torch.bool:
        if len(nodes) != total:
            raise InputError(
                f"input_nodes is a mask of {len(nodes)}, but the graph has {total} nodes"
            )
        return node_type, nodes
    nodes = as_ids(nodes, "input_nodes")
    check_ids(nodes, "input_nodes", total, "the graph", "nodes")
    return node_type, nodes


def _all_nodes(count: int) -> Tensor:
    return torch.arange(count, device="cpu")


def _marked(mask: Tensor) -> Tensor:
    return mask.nonzero().view(-1)
