"""Node classification: what a graph must have for it, its model, its batches and its loss."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from stoker import nn
from stoker.errors import InputError
from stoker.graph import Graph
from stoker.loader import NeighborLoader
from stoker.nn.models import SampledGNN
from stoker.ranks import job_ranks
from stoker.training.loading import loader_options, stored_features
from stoker.training.settings import Settings

SPLITS = ("train", "val", "test")

# Labels that run past this and past the number of nodes are codes or ids, not class numbers.
_MOST_UNUSED_CLASSES = 10_000


@dataclass(frozen=True)
class Shape:
    """What a run remembers of its graph, to rebuild the model and to recognise the graph."""

    num_nodes: int
    num_edges: int
    num_features: int
    num_classes: int
    class_names: list[str] | None

    def __str__(self) -> str:
        return (
            f"{self.num_nodes:,} nodes, {self.num_edges:,} edges, "
            f"{self.num_features:,} features and {self.num_classes:,} classes"
        )


class Seeds(NamedTuple):
    """The labelled nodes of one split."""

    loader: NeighborLoader
    labels: Tensor  # on the device, in the order of the loader's input nodes
    steps: int  # how many batches a pass takes

    def batches(self, epoch: int) -> Iterator[Any]:
        self.loader.set_epoch(epoch)
        return islice(self.loader, self.steps)

    def score(self, logits: Tensor, batch: Data) -> tuple[Tensor, Tensor]:
        """A batch's summed loss, and how many of its seeds are classified right."""
        labels = self.labels.index_select(0, batch.input_id.to(logits.device, non_blocking=True))
        loss = F.cross_entropy(logits.float(), labels, reduction="sum")
        return loss, (logits.argmax(1) == labels).sum()


class NodeClassification:
    """A graph's labelled nodes, by split. A graph with no masks is split 60:20:20 at random."""

    def __init__(self, graph: Graph) -> None:
        self._graph = with_features_only(graph)
        self._labels = _labels_of(graph)
        masks = {name: graph.nodes.attributes.get(f"{name}_mask") for name in SPLITS}
        self.split_at_random = all(mask is None for mask in masks.values())
        labelled = self._labels >= 0
        if self.split_at_random:
            self.nodes = _random_splits(labelled.nonzero().flatten())
        else:
            self.nodes = {name: _nodes_in(name, masks[name], labelled) for name in SPLITS}
        if not len(self.nodes["train"]):
            raise InputError("there is nothing to train on: no node in train_mask has a label in y")
        names = graph.nodes.class_names
        num_classes = max(len(names or ()), int(self._labels.max()) + 1)
        width = self._graph.nodes.attributes["x"].shape[1]
        self.shape = Shape(graph.num_nodes, graph.num_edges, width, num_classes, names)

    def seeds(self, settings: Settings, device: torch.device) -> dict[str, Seeds]:
        """The splits that are not empty. Their loaders share one copy of the graph."""
        features = stored_features(self._graph.nodes.attributes["x"], self._graph, settings, device)
        splits = {}
        for split, nodes in self.nodes.items():
            if not len(nodes):
                continue
            loader = NeighborLoader(
                self._graph,
                list(settings.fanout),
                input_nodes=nodes,
                shuffle=split == "train" or settings.steps is not None,
                **loader_options(settings, device),
                gather=False,
                distributed=job_ranks().size > 1,
            )
            loader.data.x = features
            # Rows that the model would have to copy are better copied ahead of time.
            loader.gather = settings.model == "gat" or loader([0]).x_table.resident(device) is None
            steps = min(len(loader), settings.steps or len(loader))
            splits[split] = Seeds(loader, self._labels[nodes].to(device), steps)
        return splits


def build_model(settings: Settings, shape: Shape) -> SampledGNN:
    model = {"sage": nn.GraphSAGE, "gat": nn.GAT, "gcn": nn.GCN}[settings.model]
    options: dict[str, Any] = {"heads": settings.heads} if settings.model == "gat" else {}
    sizes = shape.num_features, settings.hidden, len(settings.fanout), shape.num_classes
    return model(*sizes, dropout=settings.dropout, **options)


def with_features_only(graph: Graph) -> Graph:
    """The graph without the attributes that a loader would gather for nothing."""
    if len(graph.node_sets) > 1 or len(graph.edge_sets) > 1:
        raise InputError(
            "classifying nodes needs a homogeneous graph; --task link takes a heterogeneous one"
        )
    x = graph.nodes.attributes.get("x")
    if x is None or 0 in x.shape:
        raise InputError(
            "the graph has no node features (x); import it again with some, or set data.x"
        )
    if len(x.shape) != 2:
        raise InputError(f"x has shape {list(x.shape)}, but the models need [nodes, features]")
    nodes = replace(graph.nodes, attributes={"x": x}, metadata={})
    edges = replace(graph.edges, attributes={}, metadata={})
    return Graph(dict.fromkeys(graph.node_sets, nodes), dict.fromkeys(graph.edge_sets, edges))


def _labels_of(graph: Graph) -> Tensor:
    """Each node's class, negative if it has none. OGB marks those with NaN."""
    y: Tensor | None = graph.nodes.attributes.get("y")
    if y is None:
        raise InputError("the graph has no labels (y); import it again with some, or set data.y")
    if y.numel() != graph.num_nodes:
        raise InputError(f"y has shape {list(y.shape)}, but training needs one class for each node")
    y = y.flatten()
    if y.is_floating_point():
        y = y.masked_fill(y.isnan(), -1)
        if (y.frac() != 0).any():
            raise InputError("y holds fractions, but training needs classes, numbered from 0")
    if (largest := int(y.long().max())) >= max(len(y), _MOST_UNUSED_CLASSES):
        raise InputError(f"y holds {largest:,}, but training needs classes, numbered from 0")
    return y.long()


def _nodes_in(split: str, mask: Tensor | None, labelled: Tensor) -> Tensor:
    if mask is None:
        return torch.empty(0, dtype=torch.int64)
    if mask.numel() != len(labelled):
        raise InputError(
            f"{split}_mask has shape {list(mask.shape)}, but training needs one split; "
            "keep one of its columns"
        )
    return (mask.flatten().bool() & labelled).nonzero().flatten()


def _random_splits(nodes: Tensor) -> dict[str, Tensor]:
    """The same whatever `--seed` is, so that runs can be compared."""
    shuffled = nodes[torch.randperm(len(nodes), generator=torch.Generator().manual_seed(0))]
    fifth = len(nodes) // 5
    parts = shuffled.split([len(nodes) - 2 * fifth, fifth, fifth])
    return dict(zip(SPLITS, parts, strict=True))
