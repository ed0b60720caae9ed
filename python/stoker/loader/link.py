"""PyG's `LinkNeighborLoader`, on Stoker's engine."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from stoker.graph import Graph
from stoker.graph.reverses import directions
from stoker.graph.source import PygData
from stoker.graph.topology import build_csc
from stoker.loader.base import SamplerFacts, SamplingLoader
from stoker.loader.link_inputs import read_label_edges, read_labels
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device
from stoker.runtime.pickling import derive
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.last_hop import LastHop
from stoker.sampling.negatives import Negatives
from stoker.sampling.options import Options, Resources, refuse
from stoker.sampling.sample import Request, Sample


class LinkNeighborLoader(SamplingLoader, pyg.LinkNeighborLoader):  # type: ignore[misc]
    """Takes PyG's arguments with PyG's meaning, `NeighborLoader`'s keywords, and two more.

    Args:
        exclude_label_edges: Leaves out of a batch every edge between the ends of one of its inputs,
            of any type and in either direction, so that a model cannot see what it is to predict.
        strict_negatives: Draws a negative again if it is an edge of the graph or one of the inputs.
    """

    def __init__(
        self,
        data: PygData | Graph,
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
        time_attr: str | None = None,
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
        device: Device = None,
        seed: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        memory: int | str | None = None,
        gpu_memory: int | str | None = None,
        gather: bool = True,
        distributed: bool = False,
        labor: bool = False,
        last_hop: LastHop | None = None,
        **kwargs: Any,
    ) -> None:
        refuse(
            edge_label_time=edge_label_time,
            time_attr=time_attr,
            transform_sampler_output=transform_sampler_output,
            neighbor_sampler=neighbor_sampler,
            custom_cls=kwargs.get("custom_cls"),
        )
        # `is_sorted` is not needed: building the CSC finds out at no cost.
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
            last_hop,
        )
        options.require_no_last_hop(
            transform=transform is not None, exclude_label_edges=exclude_label_edges
        )
        resources = Resources(device, threads, prefetch, memory, gpu_memory, distributed)
        graph, attributes = PlacedGraph.read(data, options, resources)
        sampler: Any = SamplerFacts(options.num_neighbors)
        source = graph.source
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
            filter_per_worker=False,
            **kwargs,
        )
        self.edge_label_index = edge_label_index
        self.input_data.row, self.input_data.col = (derive(_row, edges, end) for end in (0, 1))
        self._label_device = None if labels is None else labels.device
        self._edge_type = edge_type
        self._ends = [source.node_types.index(name) for name in edge_type[::2]]
        self._excluding = exclude_label_edges
        self._directions = [directions(name, edge_type) for name in source.edge_types]
        wanted = cast(NegativeSampling | None, self.neg_sampling)
        self._triplet = wanted is not None and wanted.is_triplet()
        self._negatives = None
        if wanted is not None:
            size = source.size_of(edge_type)
            real = (
                [source.topology[edge_type]]
                if strict_negatives and edge_type in source.topology
                else []
            )
            if strict_negatives and not own:
                real.append(build_csc(edges[0], edges[1], size, resources.cores))
            self._negatives = Negatives(wanted, size, real)
        elif strict_negatives:
            raise InputError("strict_negatives needs negatives; give neg_sampling too")
        self._use(graph, seed, gather, kwargs)

    def _request(self, positions: Tensor, key: int) -> Request:
        given = self.input_data
        ends = given.row[positions], given.col[positions]
        excluded = self._excluded(*ends) if self._excluding else []
        if self._negatives:
            ends = self._negatives.after(*ends, key)
        seeds, local = self._seeds(*ends)
        count = len(positions)
        inputs = {"input_id": positions if given.input_id is None else given.input_id[positions]}
        if self._triplet:
            assert self.neg_sampling is not None
            negatives = local[1][count:].view(int(self.neg_sampling.amount), count).t()
            inputs["src_index"], inputs["dst_pos_index"] = local[0], local[1][:count]
            inputs["dst_neg_index"] = negatives.contiguous().squeeze(-1)
        else:
            inputs["edge_label_index"] = torch.stack(local)
            labels = None if given.label is None else given.label[positions]
            if self._negatives:
                labels = torch.ones(count, device="cpu") if labels is None else labels
                zeros = labels.new_zeros(len(local[0]) - count, *labels.shape[1:])
                labels = torch.cat([labels, zeros])
            if labels is not None:
                inputs["edge_label"] = labels
        return Request(seeds, key, excluded, inputs)

    def _work(self, positions: Tensor) -> Tensor:
        work_of, given = self._graph.work_of, self.input_data
        source, destination = self._ends
        return work_of(source, given.row[positions]) + work_of(destination, given.col[positions])

    def _seeds(self, sources: Tensor, destinations: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The seeds of each node set, and where among them the sources and destinations are."""

        def number(ids: Tensor) -> tuple[Tensor, Tensor]:
            if self._graph.rules.options.disjoint:
                return ids, torch.arange(len(ids), device="cpu")
            return ids.unique(return_inverse=True)  # type: ignore[no-any-return]

        seeds = [sources[:0]] * len(self._graph.source.node_types)
        source, destination = self._ends
        if source == destination:
            seeds[source], local = number(torch.cat([sources, destinations]))
            return seeds, [local[: len(sources)], local[len(sources) :]]
        seeds[source], local_sources = number(sources)
        seeds[destination], local_destinations = number(destinations)
        return seeds, [local_sources, local_destinations]

    def _excluded(self, sources: Tensor, destinations: Tensor) -> list[Tensor]:
        forward = np.stack([destinations.numpy(), sources.numpy()], axis=1)
        pairs = [
            np.concatenate([forward[:0], *(forward[:, ::step] for step in steps)])
            for steps in self._directions
        ]
        return [torch.from_numpy(each[np.lexsort(each.T[::-1])].reshape(-1)) for each in pairs]

    def _label(self, batch: PygData, sample: Sample, device: torch.device | None) -> None:
        source, inputs = self._graph.source, sample.inputs
        nodes = source.node_stores(batch)
        edges = batch[self._edge_type] if isinstance(batch, HeteroData) else nodes[0]
        edges.input_id = inputs["input_id"]
        # Setting None removes what the whole graph holds under these names.
        edges.edge_label_index, edges.edge_label_time = inputs.get("edge_label_index"), None
        if self._triplet:
            sources, destinations = (nodes[end] for end in self._ends)
            sources.src_index = inputs["src_index"]
            destinations.dst_pos_index = inputs["dst_pos_index"]
            destinations.dst_neg_index = inputs["dst_neg_index"]
        else:
            labels = inputs.get("edge_label")
            edges.edge_label = None if labels is None else labels.to(device or self._label_device)
        if sample.groups and (count := len(edges.input_id)):
            # All the subgraphs of one input edge and its negatives carry its number.
            pairs = count if self._triplet else edges.edge_label_index.size(1)
            for store, groups in zip(nodes, sample.groups, strict=True):
                store.batch = groups % pairs % count


def _row(edges: Tensor, end: int) -> Tensor:
    return edges[end]
