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
from stoker.graph import Graph
from stoker.loader import NeighborLoader
from stoker.nn.models import SampledGNN
from stoker.runtime.errors import InputError
from stoker.runtime.ranks import job_ranks
from stoker.training.labels import classes_of, require_no_copy, require_two_classes
from stoker.training.loading import loader_options, stored_features
from stoker.training.scaling import Scalings, fit_scalings, scaled
from stoker.training.settings import Settings
from stoker.training.splits import given_splits, random_splits


@dataclass(frozen=True)
class Shape:
    """What a run remembers of its graph, to rebuild the model and to recognise the graph."""

    num_nodes: int
    num_edges: int
    num_features: int
    num_classes: int
    class_names: list[str] | None

    def __post_init__(self) -> None:
        named = self.class_names is None or len(self.class_names) == self.num_classes
        if not (self.num_features and self.num_classes and named):
            raise ValueError("a model needs features and classes, all named or none")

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
    """A graph's labelled nodes, by split. A graph that names none is split 60:20:20 at random.

    `scalings` are those of a run that is being continued. A new run finds its own.
    """

    def __init__(self, graph: Graph, scalings: Scalings | None = None) -> None:
        plain = with_features_only(graph)
        self.labels, names = classes_of(graph.nodes)
        labelled = self.labels >= 0
        given = given_splits(graph, labelled)
        self.nodes = given or random_splits(labelled)
        self.origin = "" if given else ", split at random because the graph has no masks"
        require_two_classes(self.labels[self.nodes["train"]], names)
        require_no_copy(plain.nodes, self.labels, torch.cat(list(self.nodes.values())))
        training = dict.fromkeys(plain.node_sets, self.nodes["train"])
        self.scalings = fit_scalings(plain, training) if scalings is None else scalings
        self.graph = scaled(plain, self.scalings)
        num_classes = len(names) if names else int(self.labels.max()) + 1
        width = plain.nodes.attributes["x"].shape[1]
        self.shape = Shape(graph.num_nodes, graph.num_edges, width, num_classes, names)

    def seeds(self, settings: Settings, device: torch.device) -> dict[str, Seeds]:
        """The splits that are not empty. Their loaders share one copy of the graph."""
        features = stored_features(self.graph.nodes.attributes["x"], self.graph, settings, device)
        splits = {}
        for split, nodes in self.nodes.items():
            if not len(nodes):
                continue
            loader = NeighborLoader(
                self.graph,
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
            splits[split] = Seeds(loader, self.labels[nodes].to(device), steps)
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
