"""A label of any kind for each node, from its columns and its neighbours'."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.graph import EdgeSet, Graph, NodeSet
from stoker.graph.lists import ArrayReader
from stoker.loader import NeighborLoader
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.store.columns import Role
from stoker.training.data.encoding import MOST_ONE_HOT, Encoding, Encodings
from stoker.training.data.features import rows_of_edges, width_of
from stoker.training.data.fitting import fit_encoding
from stoker.training.data.leaks import require_no_copy
from stoker.training.data.owners import Owners, at_hand
from stoker.training.data.splits import given_splits, random_splits
from stoker.training.job.device import autocast
from stoker.training.labels import Answers, Labels, read_labels
from stoker.training.links.known import ranges
from stoker.training.loading import loader_options, with_last_hop, with_stored_features
from stoker.training.metrics import Observed, Scorecard, Values
from stoker.training.nodes.models import NodeModel, new_model
from stoker.training.nodes.parted import view_of
from stoker.training.nodes.shape import EDGES, NODES, NodeShape
from stoker.training.nodes.view import require_homogeneous
from stoker.training.settings import Settings
from stoker.training.tasks.base import Examples, Fitted, Task
from stoker.training.tasks.node_scores import NodeScores

FIXED_AGGREGATORS = {"sage": "mean", "gcn": "gcn"}
"""By model, where the first layer's aggregate of all neighbours is the same in every batch."""

_MOST_EDGES_FITTED = 1 << 22


class LabelledNodes(Examples):
    def __init__(
        self, loader: NeighborLoader, answers: Answers, settings: Settings, device: torch.device
    ) -> None:
        """The `answers` are in the order of the loader's input nodes."""
        super().__init__(loader, settings)
        self._answers, self._autocast = answers, autocast(settings, device)

    def seeds(self, batch: Any) -> Any:
        """The part of a batch that has its `batch_size` and `input_id`."""
        return batch

    def count(self, batch: Data) -> int:
        return int(self.seeds(batch).batch_size)

    def observe(self, output: Tensor, batch: Data) -> Observed:
        return self._answers.observe(output, self.seeds(batch).input_id)

    def judge(
        self, model: NodeModel, phase: str, progress: Progress
    ) -> Iterator[tuple[Observed, int]]:
        with progress(phase, self.steps) as advance, self._autocast:
            for batch in self.batches(epoch=0):
                which = self.seeds(batch).input_id
                yield self._answers.assess(model(batch), which), self.count(batch)
                advance(1)


class NodePrediction(Task):
    """A graph that names no split has its labelled nodes split 60:20:20 at random."""

    shape_kind = NodeShape
    prediction = NodeScores
    examples_are = "Labelled nodes"
    on_parts = True
    shape: NodeShape
    labels: Labels

    def __init__(self, graph: Graph, settings: Settings, fitted: Fitted | None = None) -> None:
        super().__init__(graph, settings)
        require_homogeneous(graph)
        nodes, width = graph.nodes, width_of(graph.nodes)
        settings.require(
            "model", settings.model != "mlp" or width > 0, "another for a graph without features"
        )
        if fitted:
            target = fitted.shape.target
            settings = replace(settings, label_kind=target.kind, metric=target.metric)
        labels, self.values = _labels_of(nodes, settings.label_kind)
        labelled = labels.known(self.values)
        given = given_splits(graph, labelled)
        self.splits = given or random_splits(labelled)
        self.origin = "" if given else ", split at random because the graph has no masks"
        training, validation, test = self.answers()
        self.labels = labels = labels.fitted(training, validation, settings)
        self.scorecard = labels.scorecard(max(len(validation), len(test)))
        if width:
            require_no_copy(nodes, self.values, torch.cat(list(self.splits.values())))

        heard = settings.model != "mlp" and (not fitted or fitted.shape.num_edge_features)
        edge_width = width_of(rows_of_edges(graph.edges)) if heard else 0
        weighted = fitted.shape.weighted if fitted else _can_weigh(graph.edges, settings)
        sizes = graph.num_nodes, graph.num_edges, width, labels.count
        self.encodings = fitted.encodings if fitted else self._fit_encodings(graph, edge_width)
        # A mean hides the degree. It is left out only where PyG's own model could take the weights.
        stock = width and not edge_width and not self.encodings.get(NODES, Encoding()).adds_columns
        degrees = fitted.shape.with_degrees if fitted else not stock and settings.model != "mlp"
        self.shape = NodeShape(*sizes, labels.names, edge_width, weighted, degrees, labels.target)
        self.graph = view_of(graph, self.shape, self.encodings, settings.model).whole()
        self.capturable = width > 0  # The gradient of nodes' vectors has a row for each in a batch.

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        settings.require("edge_type", settings.edge_type is None, "given with --task link")

    @classmethod
    def scorecard_of(cls, shape: NodeShape) -> Scorecard:
        return shape.labels().scorecard()

    def model(self, settings: Settings, device: torch.device) -> NodeModel:
        return new_model(settings, self.shape, self.encodings, device)

    def examples(
        self, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> tuple[LabelledNodes, dict[str, LabelledNodes]]:
        found, last_hop = {}, None
        learns_inputs = (
            self.encodings.get(NODES, Encoding()).embedded or not self.shape.num_features
        )
        aggr = (
            None if learns_inputs or self.shape.weighted else FIXED_AGGREGATORS.get(settings.model)
        )
        if settings.fanout[-1] == -1 and aggr and not self.graph.part:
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
            answers = Answers(self.labels, self.values[nodes], device)
            found[split] = LabelledNodes(loader, answers, settings, device)
        return found.pop("train"), found

    def baseline(self, settings: Settings, device: torch.device, progress: Progress) -> Values:
        return self.labels.baseline(self.values[self.splits["test"]], self.scorecard.results)

    def answers(self) -> list[Tensor]:
        return [self.values[nodes] for nodes in self.splits.values()]

    def floor(self) -> dict[str, float] | None:
        return self.labels.floor(self.values[self.splits["val"]])

    def _fit_encodings(self, graph: Graph, edge_width: int) -> Encodings:
        """That of the edges comes from those into the training nodes."""
        found, training = {}, self.splits["train"]
        if width_of(graph.nodes) and (each := fit_encoding(graph.nodes, training)) != Encoding():
            found[NODES] = each
        if edge_width:
            starts, ends = graph.edges.offsets[training], graph.edges.offsets[training + 1]
            step = 1 + int((ends - starts).sum()) // _MOST_EDGES_FITTED
            edges = ranges(starts[::step], (ends - starts)[::step])[1]
            rows = rows_of_edges(graph.edges)
            found[EDGES] = fit_encoding(rows, edges if len(edges) else None, MOST_ONE_HOT)
        return found


def _can_weigh(edges: EdgeSet, settings: Settings) -> bool:
    """Of the models only GCN takes weights, and it takes the roots of their sums."""
    weights = edges.column(Role.WEIGHT) if settings.model == "gcn" else None
    if not isinstance(here := at_hand(weights), Tensor) or not edges.num_edges:
        return False
    if math.prod(here.shape[1:]) != 1:
        return False
    fit = all(some.min() >= 0 and some.max().isfinite() for some in ArrayReader(here).chunks())
    return all(Owners.of(weights).ranks.tell("checking the weights", fit))


def _labels_of(nodes: NodeSet, kind: str | None) -> tuple[Labels, Tensor]:
    """A kind that the store records holds, unless `--label-kind` names another."""
    y, name = nodes.column(Role.LABEL), nodes.name_of(Role.LABEL)
    if not isinstance(y, Tensor) or not y.numel():
        raise InputError("the graph has no labels (y); import it again with some, or set data.y")
    recorded = nodes.kind_of(Role.LABEL) if name in nodes.described() else None
    if kind == "number" and nodes.class_names:
        raise InputError(
            "--label-kind is number, but the graph keeps only the codes of its classes; import it "
            "again with --label-kind number"
        )
    return read_labels(y, nodes.class_names, kind or recorded)
