"""PyG's `LinkNeighborLoader`, on Stoker's engine."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from stoker.graph import Graph
from stoker.graph.source import PygData
from stoker.graph.timeline import as_times
from stoker.graph.topology import build_csc
from stoker.loader.base import SamplingLoader
from stoker.loader.link_inputs import read_label_edges, read_labels
from stoker.loader.seeds import LinkSeeds
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device
from stoker.runtime.pickling import derive
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.last_hop import LastHop
from stoker.sampling.options import Resources


class LinkNeighborLoader(SamplingLoader, pyg.LinkNeighborLoader):  # type: ignore[misc]
    """Takes PyG's arguments with PyG's meaning, `NeighborLoader`'s keywords, and three more.

    Args:
        exclude_label_edges: Leaves out of a batch every edge between the ends of one of its inputs,
            of any type and in either direction, so that a model cannot see what it is to predict.
            With `distributed`, that holds for the inputs of every rank in the step.
        strict_negatives: Draws a negative again if it is an edge of the graph or one of the inputs.
        shared_negatives: Makes `dst_neg_index` a vector of at most so many of a step's triplet
            negatives, the same on every rank, for all inputs to be scored against.
    """

    def __init__(
        self,
        data: PygData | Graph | tuple[Any, Any],
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | dict[str, Any] | str | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | Sequence[str] | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        exclude_label_edges: bool = False,
        strict_negatives: bool = False,
        shared_negatives: int | None = None,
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
        edge_type, edges, own = read_label_edges(source, attributes, edge_label_index)
        labels = read_labels(edge_label, edges)
        pyg.LinkLoader.__init__(
            self,
            attributes,
            sampler,
            (edge_type, edges) if source.heterogeneous else edges,
            labels if labels is None else labels.cpu(),
            neg_sampling=neg_sampling,  # type: ignore[arg-type]
            neg_sampling_ratio=neg_sampling_ratio,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=False,
            **kwargs,
        )
        self.edge_label_index = edge_label_index
        self.input_data.row, self.input_data.col = (derive(_row, edges, end) for end in (0, 1))
        self._label_device = None if labels is None else labels.device
        if strict_negatives and self.neg_sampling is None:
            raise InputError("strict_negatives needs negatives; give neg_sampling too")
        if self._foreign and (strict_negatives or exclude_label_edges or shared_negatives):
            raise InputError(
                "strict_negatives, shared_negatives and exclude_label_edges need Stoker's sampler; "
                "leave them out, or give a stoker.NeighborSampler as neighbor_sampler"
            )
        real = []
        if strict_negatives and edge_type in source.topology:
            real.append(source.topology[edge_type])
        if strict_negatives and not own:
            real.append(build_csc(edges[0], edges[1], source.size_of(edge_type), resources.cores))
        self._edge_type, self._rejected, self._excluding = edge_type, real, exclude_label_edges
        self._shared = None if shared_negatives is None else operator.index(shared_negatives)
        if edge_label_time is not None:
            self.input_data.time = derive(
                as_times, edge_label_time, "edge_label_time", self._num_inputs, "input edges"
            )
        self._use(data, seed, gather, by_owner, kwargs)

    def _seeds_for(self, graph: PlacedGraph) -> LinkSeeds:
        graph.rules.options.require_no_last_hop(exclude_label_edges=self._excluding)
        wanted = cast(NegativeSampling | None, self.neg_sampling)
        seeds = LinkSeeds(
            graph, self._edge_type, wanted, self._rejected, self._excluding, self._shared
        )
        if not self._foreign:
            seeds.check_times(self.input_data.time is not None)
        return seeds

    def _label(self, batch: PygData, inputs: dict[str, Any], device: torch.device | None) -> None:
        if (labels := inputs.get("edge_label")) is not None:
            inputs["edge_label"] = labels.to(device or self._label_device)
        super()._label(batch, inputs, device)


def _row(edges: Tensor, end: int) -> Tensor:
    return edges[end]
