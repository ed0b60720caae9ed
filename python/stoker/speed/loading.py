"""What a loader's batches cost, stage by stage."""

import statistics
import time
from dataclasses import dataclass
from itertools import chain, islice, repeat

import torch

from stoker.graph import EdgeSet, Graph, NodeSet
from stoker.importing import datasets
from stoker.loader import NeighborLoader
from stoker.runtime import stages
from stoker.runtime.errors import InputError
from stoker.store.columns import Role
from stoker.training.loading import loader_options, stored_features
from stoker.training.settings import Settings

_WARM_UP = 3
_BATCHES_FOR_HITS = 8


@dataclass(frozen=True)
class StageCost:
    """Medians per batch, on the one thread or stream that does the stage."""

    milliseconds: float
    bytes: int


@dataclass(frozen=True)
class Loading:
    plan: str
    batches: int
    milliseconds_per_batch: float
    nodes: int
    edges: int
    stages: dict[str, StageCost]
    cache_hit_rate: float | None
    """Of the rows of `x`; None if it has no cache."""


def training_loader(settings: Settings, device: torch.device) -> NeighborLoader:
    """A loader of features for the training nodes, or for all nodes if there is no split."""
    graph = datasets.load(settings.graph, settings.root)
    mask = graph.nodes.column(Role.TRAIN)
    x = graph.nodes.column(Role.FEATURES)
    features = {} if x is None else {"x": stored_features(x, graph, settings, device)}
    nodes = NodeSet(graph.num_nodes, features)
    edges = EdgeSet(graph.edges.offsets, graph.edges.neighbors)
    return NeighborLoader(
        Graph(dict.fromkeys(graph.node_sets, nodes), dict.fromkeys(graph.edge_sets, edges)),
        list(settings.fanout),
        mask.flatten().bool() if mask is not None and mask.any() else None,
        shuffle=True,
        **loader_options(settings, device),
    )


def measure_loading(loader: NeighborLoader, batches: int) -> Loading:
    """Takes batches as fast as they come, over as many epochs as it needs."""
    if not len(loader):
        raise InputError("the graph has no nodes to load")
    stream = chain.from_iterable(repeat(loader))
    costs: list[stages.BatchStages] = []
    stages.observers.append(costs.append)
    try:
        for _ in islice(stream, _WARM_UP):
            pass
        began = time.perf_counter()
        samples = [(len(batch.n_id), batch.num_edges) for batch in islice(stream, batches)]
        seconds = time.perf_counter() - began
    finally:
        stages.observers.remove(costs.append)
    del costs[:_WARM_UP]

    hits = None
    if (table := loader.tables().get("x")) and (cache := table.cache):
        found = [cache.find(batch.n_id)[0] for batch in islice(stream, _BATCHES_FOR_HITS)]
        hits = sum(int(each.sum()) for each in found) / sum(map(len, found))
    by_stage = {
        name: StageCost(
            1000 * statistics.median(cost.stages[name].duration() for cost in costs),
            statistics.median_low(cost.stages[name].nbytes for cost in costs),
        )
        for name in costs[0].stages
    }
    nodes, edges = map(statistics.median_low, zip(*samples, strict=True))
    return Loading(loader.plan, batches, 1000 * seconds / batches, nodes, edges, by_stage, hits)
