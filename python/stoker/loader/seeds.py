"""What a batch's inputs mean: the request that they make, and what the batch says of them."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    NegativeSampling,
    NodeSamplerInput,
)

from stoker.graph import EdgeType
from stoker.graph.reverses import directions
from stoker.graph.source import PygData
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.negatives import Negatives
from stoker.sampling.options import require_no_time
from stoker.sampling.sample import Request, Sample


class Step(NamedTuple):
    """The batch that one rank would have made, where several share its inputs."""

    given: Any
    key: int
    mine: Tensor
    """Which of the inputs are this rank's."""


class Seeds(ABC):
    """`given` is PyG's sampler input for one batch, with int64 ids and times."""

    fields: tuple[str, ...]
    """The keys of a request's `inputs`, in the order of the `metadata` of PyG's samplers."""

    collective = False
    """Whether all ranks must make their requests together."""

    @abstractmethod
    def request(self, given: Any, key: int, step: Step | None = None) -> Request: ...

    @abstractmethod
    def ask(self, sampler: BaseSampler, given: Any) -> Any:
        """What another sampler makes of them."""

    @abstractmethod
    def work(self, given: Any) -> Tensor:
        """What each is expected to cost, for dealing them among ranks."""

    @abstractmethod
    def homes(self, given: Any) -> Tensor | None:
        """The rank at which each is cheapest, if the graph is in parts."""

    @abstractmethod
    def label(self, batch: PygData, inputs: dict[str, Any]) -> None:
        """Setting None removes what the whole graph holds under that name."""

    def regroup(self, sample: Sample) -> None:  # noqa: B027
        """Numbers disjoint subgraphs by their inputs, where these are not the seeds."""


class NodeSeeds(Seeds):
    fields = "input_id", "seed_time"

    def __init__(self, graph: PlacedGraph, node_type: str | None) -> None:
        self._graph = graph
        self._set = graph.source.node_set_of(node_type)

    def check_times(self, given: bool) -> None:
        if not self._graph.rules.options.timed:
            require_no_time(input_time=given)
        elif not given and self._graph.edges.node_times[self._set] is None:
            raise InputError("the input nodes have no times of their own; give them as input_time")

    def request(self, given: NodeSamplerInput, key: int, step: Step | None = None) -> Request:
        seeds = [given.node[:0]] * len(self._graph.source.node_types)
        seeds[self._set] = given.node
        times, own = given.time, self._graph.edges.node_times[self._set]
        if times is None and own is not None:
            times = own[given.node]
        inputs = {"input_id": given.input_id, "seed_time": given.time}
        return Request(seeds, key, inputs=inputs, times=times)

    def ask(self, sampler: BaseSampler, given: NodeSamplerInput) -> Any:
        return sampler.sample_from_nodes(given)

    def work(self, given: NodeSamplerInput) -> Tensor:
        return self._graph.work_of(self._set, given.node)

    def homes(self, given: NodeSamplerInput) -> Tensor | None:
        return self._graph.owners_of(self._set, given.node)

    def label(self, batch: PygData, inputs: dict[str, Any]) -> None:
        store = self._graph.source.node_stores(batch)[self._set]
        store.input_id, store.seed_time = inputs["input_id"], inputs["seed_time"]
        store.batch_size = len(store.input_id)


class LinkSeeds(Seeds):
    def __init__(
        self,
        graph: PlacedGraph,
        edge_type: EdgeType,
        wanted: NegativeSampling | None,
        rejected: list[Csc],
        excluding: bool = False,
        shared: int | None = None,
    ) -> None:
        """No negative is an edge of `rejected`. If `excluding`, a batch lacks its step's edges.

        If `shared`, every batch of a step has the same negatives: so many of its first.
        """
        source = graph.source
        self._graph, self._edge_type, self._wanted = graph, edge_type, wanted
        self._ends = [source.node_set_of(name) for name in edge_type[::2]]
        self._directions = [directions(name, edge_type) for name in source.edge_types if excluding]
        self._triplet = wanted is not None and wanted.is_triplet()
        self._shared = shared
        if shared is not None and (shared < 1 or not self._triplet or graph.rules.options.disjoint):
            raise InputError(
                f"shared_negatives is {shared}, but must be at least 1, with "
                'neg_sampling="triplet" and neither disjoint nor time_attr'
            )
        times = [graph.edges.node_times[end] for end in self._ends]
        self._negatives = None
        if wanted is not None:
            self._negatives = Negatives(wanted, source.size_of(edge_type), times, rejected)
            self.collective = self._negatives.collective
        self.fields = (
            ("input_id", "src_index", "dst_pos_index", "dst_neg_index", "seed_time")
            if self._triplet
            else ("input_id", "edge_label_index", "edge_label", "edge_label_time")
        )

    def are_for(self, graph: PlacedGraph, edge_type: EdgeType, wanted: Any) -> bool:
        return graph is self._graph and edge_type == self._edge_type and wanted is self._wanted

    def check_times(self, given: bool) -> None:
        if not self._graph.rules.options.timed:
            require_no_time(edge_label_time=given)
        elif not given:
            raise InputError("time_attr needs edge_label_time, the time of each input edge")

    def request(self, given: EdgeSamplerInput, key: int, step: Step | None = None) -> Request:
        whole, count = step.given if step else given, len(given.row)
        excluded = self._excluded(whole.row, whole.col)
        ends = given.row, given.col
        if self._negatives:
            ends = self._negatives.after(
                whole.row,
                whole.col,
                whole.time,
                step.key if step else key,
                on_disk=self._graph.has_edges_on_disk,
            )
            if self._shared:
                ends = given.row, torch.cat([given.col, ends[1][len(whole.row) :][: self._shared]])
            elif step:  # A negative goes with the input at its position, modulo their number.
                sources, destinations = (end[_repeated(step.mine, len(end))] for end in ends)
                ends = sources, destinations
        seeds, local = self._seeds(*ends)
        # A negative has the time of the positive at its position, modulo their number.
        times = [] if given.time is None else [_repeated(given.time, len(end)) for end in ends]
        of_sources = times[0] if times else None
        values: tuple[Tensor | None, ...]
        if self._shared:
            values = local[0], local[1][:count], local[1][count:]
        elif self._triplet:
            assert self._wanted is not None
            negatives = local[1][count:].view(int(self._wanted.amount), count).t()
            values = local[0], local[1][:count], negatives.contiguous().squeeze(-1)
        else:
            values = torch.stack(local), self._labels(given, len(local[0]))
        inputs = dict(zip(self.fields, (given.input_id, *values, of_sources), strict=True))
        by_set = times if self._ends[0] <= self._ends[1] else times[::-1]
        return Request(seeds, key, excluded, inputs, torch.cat(by_set) if times else None)

    def ask(self, sampler: BaseSampler, given: EdgeSamplerInput) -> Any:
        return sampler.sample_from_edges(given, neg_sampling=self._wanted)

    def work(self, given: EdgeSamplerInput) -> Tensor:
        source, destination = self._ends
        return self._graph.work_of(source, given.row) + self._graph.work_of(destination, given.col)

    def homes(self, given: EdgeSamplerInput) -> Tensor | None:
        source, destination = self._ends
        homes = self._graph.owners_of(source, given.row)
        return self._graph.owners_of(destination, given.col) if homes is None else homes

    def label(self, batch: PygData, inputs: dict[str, Any]) -> None:
        nodes = self._graph.source.node_stores(batch)
        edges = batch[self._edge_type] if isinstance(batch, HeteroData) else nodes[0]
        edges.input_id = inputs["input_id"]
        edges.edge_label_index = inputs.get("edge_label_index")
        edges.edge_label_time = inputs.get("edge_label_time")
        if self._triplet:
            sources, destinations = (nodes[end] for end in self._ends)
            sources.src_index = inputs["src_index"]
            destinations.dst_pos_index = inputs["dst_pos_index"]
            destinations.dst_neg_index = inputs["dst_neg_index"]
            sources.seed_time = destinations.seed_time = inputs["seed_time"]
        else:
            edges.edge_label = inputs["edge_label"]

    def regroup(self, sample: Sample) -> None:
        """All the subgraphs of one input edge and its negatives carry its number."""
        pairs = sample.inputs["src_index" if self._triplet else "edge_label_index"].size(-1)
        if count := len(sample.inputs["input_id"]):
            sample.groups = [groups % pairs % count for groups in sample.groups]

    def _labels(self, given: EdgeSamplerInput, pairs: int) -> Tensor | None:
        labels, count = given.label, len(given.row)
        if self._negatives is None:
            return labels
        labels = torch.ones(count, device="cpu") if labels is None else labels
        return torch.cat([labels, labels.new_zeros(pairs - count, *labels.shape[1:])])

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
        if not self._directions:
            return []
        forward = np.stack([destinations.numpy(), sources.numpy()], axis=1)
        pairs = [
            np.concatenate([forward[:0], *(forward[:, ::step] for step in steps)])
            for steps in self._directions
        ]
        return [torch.from_numpy(each[np.lexsort(each.T[::-1])].reshape(-1)) for each in pairs]


def _repeated(values: Tensor, count: int) -> Tensor:
    return values.repeat(-(-count // max(len(values), 1)))[:count]
