"""Node classification: one class for each node, from its features and its neighbours'."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from stoker import nn
from stoker.graph import EdgeSet, Graph
from stoker.loader import NeighborLoader
from stoker.nn.models import SampledGNN
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.training.data.features import features_of, width_of, with_only
from stoker.training.data.labels import classes_of, require_no_copy, require_two_classes
from stoker.training.data.scaling import Scalings, fit_scalings, scaled
from stoker.training.data.splits import given_splits, random_splits
from stoker.training.job.device import autocast
from stoker.training.loading import loader_options, with_last_hop, with_stored_features
from stoker.training.metrics import LOSS, Metric, Observed, Scorecard
from stoker.training.scoring.files import Columns, write_embeddings, write_nodes
from stoker.training.scoring.layerwise import infer
from stoker.training.settings import Settings
from stoker.training.tasks.base import Examples, Prediction, Question, Task, Trained
from stoker.training.weights import load_weights

ACCURACY = Metric("accuracy", "Accuracy")
FIXED_AGGREGATORS = {"sage": "mean", "gcn": "gcn"}
"""By model, where the first layer's aggregate of all neighbours is the same in every batch."""


@dataclass(frozen=True)
class NodeShape:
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

    def fewest_weights(self, settings: Settings) -> int:
        outputs = self.num_classes * (settings.heads if settings.model == "gat" else 1)
        widths = self.num_features, *[settings.hidden] * (len(settings.fanout) - 1), outputs
        return sum(before * after for before, after in pairwise(widths))


class LabelledNodes(Examples):
    def __init__(self, loader: NeighborLoader, labels: Tensor, settings: Settings) -> None:
        """`labels` are on the device, in the order of the loader's input nodes."""
        super().__init__(loader, settings)
        self._labels, self._settings = labels, settings

    def count(self, batch: Data) -> int:
        return int(batch.batch_size)

    def observe(self, output: Tensor, batch: Data) -> Observed:
        labels = self._labels.index_select(0, batch.input_id.to(output.device, non_blocking=True))
        return {
            LOSS.name: F.cross_entropy(output.float(), labels, reduction="sum"),
            ACCURACY.name: (output.argmax(1) == labels).sum(),
        }

    def judge(
        self, model: SampledGNN, phase: str, progress: Progress
    ) -> Iterator[tuple[Observed, int]]:
        with progress(phase, self.steps) as advance, autocast(self._settings, self._labels.device):
            for batch in self.batches(epoch=0):
                yield self.observe(model(batch), batch), self.count(batch)
                advance(1)


class Classes(Prediction):
    """Every node's class, or its last hidden layer, from all its neighbours."""

    def __init__(self, trained: Trained, graph: Graph, device: torch.device) -> None:
        self._shape: NodeShape = trained.shape
        self._model = _new_model(trained.settings, self._shape).to(device)
        load_weights(self._model, trained.weights)
        graph = _features_and_edges(graph)
        if (width := width_of(graph.nodes)) != self._shape.num_features:
            raise InputError(
                f"the graph has {width} features, but the model takes {self._shape.num_features}"
            )
        if trained.fingerprint:
            trained.fingerprint.require_same_columns(graph, trained.settings.graph)
        # Another graph may call its one node type by another name.
        scalings = dict(zip(graph.node_sets, trained.scalings.values(), strict=False))
        self._graph = scaled(graph, scalings)

    @staticmethod
    def check(question: Question, settings: Settings, out: Path) -> None:
        if question.top is not None:
            raise InputError("--top needs a run of `stoker train --task link`, but this is not one")
        if question.embeddings and len(settings.fanout) == 1:
            raise InputError(
                "the model has no hidden layer; train with two fanouts or more to get one"
            )

    def write(self, question: Question, path: Path, kind: str, progress: Progress) -> str:
        layers, nodes = self._model.num_layers - question.embeddings, self._graph.nodes
        pieces = infer(self._model, self._graph, layers, path.parent, progress)
        if question.embeddings:
            write_embeddings(pieces, nodes, path, kind)
            return f"the embeddings of {nodes.num_nodes:,} nodes"
        write_nodes(pieces, nodes, path, kind, lambda logits: logits.argmax(1), self._columns)
        return f"the classes of {nodes.num_nodes:,} nodes"

    def _columns(self, logits: Tensor) -> Columns:
        classes = logits.argmax(1).numpy()
        if self._shape.class_names is not None:
            classes = np.array(self._shape.class_names, object)[classes]
        return {"class": classes, "probability": logits.softmax(1).amax(1).numpy()}


class NodeClassification(Task):
    """A graph that names no split has its labelled nodes split 60:20:20 at random."""

    scorecard = Scorecard((LOSS, ACCURACY), (LOSS, ACCURACY), score=ACCURACY, progress=LOSS)
    shape_kind = NodeShape
    prediction = Classes
    examples_are = "Labelled nodes"
    shape: NodeShape

    def __init__(self, graph: Graph, settings: Settings, scalings: Scalings | None = None) -> None:
        super().__init__(graph, settings)
        plain = _features_and_edges(graph)
        self.labels, names = classes_of(graph.nodes)
        labelled = self.labels >= 0
        given = given_splits(graph, labelled)
        self.splits = given or random_splits(labelled)
        self.origin = "" if given else ", split at random because the graph has no masks"
        require_two_classes(self.labels[self.splits["train"]], names)
        require_no_copy(plain.nodes, self.labels, torch.cat(list(self.splits.values())))
        training = dict.fromkeys(plain.node_sets, self.splits["train"])
        self.scalings = fit_scalings(plain, training) if scalings is None else scalings
        self.graph = scaled(plain, self.scalings)
        classes = len(names) if names else int(self.labels.max()) + 1
        width = width_of(plain.nodes)
        self.shape = NodeShape(graph.num_nodes, graph.num_edges, width, classes, names)

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        settings.require("edge_type", settings.edge_type is None, "given with --task link")

    def model(self, settings: Settings, device: torch.device) -> SampledGNN:
        return _new_model(settings, self.shape).to(device)

    def examples(
        self, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> tuple[LabelledNodes, dict[str, LabelledNodes]]:
        found, last_hop = {}, None
        if settings.fanout[-1] == -1 and (aggr := FIXED_AGGREGATORS.get(settings.model)):
            graph, last_hop = with_last_hop(self.graph, aggr, settings, device, progress)
        else:
            graph = with_stored_features(self.graph, settings, device)
        for split, nodes in self.splits.items():
            if not len(nodes):
                continue
            loader = NeighborLoader(
                graph,
                list(settings.fanout),
                input_nodes=nodes,
                shuffle=split == "train" or settings.steps is not None,
                **loader_options(settings, device),
                distributed=job_ranks().size > 1,
                last_hop=last_hop,
            )
            # Rows that the model would have to copy are better copied ahead of time, unless that
            # takes the same cores.
            in_place = all(table.resident(device) is not None for table in loader.tables().values())
            loader.gather = not in_place or (settings.model == "gat" and device.type != "cpu")
            found[split] = LabelledNodes(loader, self.labels[nodes].to(device), settings)
        return found.pop("train"), found

    def headline(self, summary: Mapping[str, Any]) -> str:
        test, val = (ACCURACY.format(summary[ACCURACY.key(split)]) for split in ("test", "val"))
        return f"Test accuracy {test}, validation {val}, at epoch {summary['best_epoch']}"

    def answers(self) -> list[Tensor]:
        return [self.labels[nodes] for nodes in self.splits.values()]

    def baseline(self) -> dict[str, float] | None:
        """The labels' entropy, and the share of the largest class with a standard error of luck."""
        if not len(labels := self.labels[self.splits["val"]]):
            return None
        shares = labels.bincount().double() / len(labels)
        majority = float(shares.max())
        luck = math.sqrt(majority * (1 - majority) / len(labels))
        return {LOSS.name: -float(shares.xlogy(shares).sum()), ACCURACY.name: majority + luck}


def _new_model(settings: Settings, shape: NodeShape) -> SampledGNN:
    model = {"sage": nn.GraphSAGE, "gat": nn.GAT, "gcn": nn.GCN}[settings.model]
    options: dict[str, Any] = {"heads": settings.heads} if settings.model == "gat" else {}
    sizes = shape.num_features, settings.hidden, len(settings.fanout), shape.num_classes
    return model(*sizes, dropout=settings.dropout, **options)


def _features_and_edges(graph: Graph) -> Graph:
    """The graph without the attributes that a loader would gather for nothing."""
    if len(graph.node_sets) > 1 or len(graph.edge_sets) > 1:
        raise InputError(
            "classifying nodes needs a homogeneous graph; --task link takes a heterogeneous one"
        )
    x = features_of(graph.nodes)
    if x is None or 0 in x.shape:
        raise InputError(
            "the graph has no node features (x); import it again with some, or set data.x"
        )
    if len(x.shape) != 2:
        raise InputError(f"x has shape {list(x.shape)}, but the models need [nodes, features]")
    nodes, edges = with_only(graph.nodes, x), EdgeSet(graph.edges.offsets, graph.edges.neighbors)
    return Graph(dict.fromkeys(graph.node_sets, nodes), dict.fromkeys(graph.edge_sets, edges))
