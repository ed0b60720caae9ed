"""A label of any kind for a database's row at a time, from the rows that had happened by then."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from stoker.graph import Graph
from stoker.loader import NeighborLoader
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.training.data.encoding import Encodings
from stoker.training.labels import Answers, Labels
from stoker.training.loading import loader_options, with_stored_features
from stoker.training.metrics import Scorecard, Values
from stoker.training.relational.columns import fit_columns, named
from stoker.training.relational.database import Database
from stoker.training.relational.examples import timed_labels
from stoker.training.relational.leaks import require_no_leak
from stoker.training.relational.model import RelationalModel
from stoker.training.relational.shape import ENTITIES, RelationalShape
from stoker.training.relational.view import BY_TIME, view_of, within_reach
from stoker.training.settings import Settings
from stoker.training.tasks.base import Fitted, Task
from stoker.training.tasks.node import LabelledNodes
from stoker.training.tasks.relational_scores import RelationalScores


class LabelledRows(LabelledNodes):
    def seeds(self, batch: Any) -> Any:
        return batch[ENTITIES]


class RelationalPrediction(Task):
    defaults: ClassVar[Mapping[str, Any]] = {
        "fanout": (32, 16),
        "batch_size": 512,
        "hidden": 64,
        "dropout": 0.2,
    }
    shape_kind = RelationalShape
    prediction = RelationalScores
    examples_are = "Labels"
    on_parts = True
    shape: RelationalShape
    labels: Labels

    def __init__(self, graph: Graph, settings: Settings, fitted: Fitted | None = None) -> None:
        super().__init__(graph, settings)
        database, hops = Database(graph, settings.graph), len(settings.fanout)
        dropped, kept = (named(database, getattr(settings, n), f"--{n}") for n in ("drop", "keep"))
        self._given = given = timed_labels(database, settings)
        self.origin = given.origin
        self.splits = {
            split: torch.stack([given.rows[which], given.times[which]])
            for split, which in given.splits.items()
        }
        training, validation, test = self.answers()
        metric = fitted.shape.target.metric if fitted else _usual_metric(given.kind, training)
        judged = replace(settings, metric=settings.metric or metric)
        self.labels = labels = given.kind.fitted(training, validation, judged)
        self.scorecard = labels.scorecard(max(len(validation), len(test)))
        reached = within_reach(database, given.table, hops, dropped)
        require_no_leak(database, given, hops, dropped, kept)
        self.shape = RelationalShape(given.key, *reached, labels.count, labels.names, labels.target)
        self.encodings = fitted.encodings if fitted else self._fit_encodings(database, dropped)
        self.graph = view_of(database, self.shape, self.encodings)

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        for name, what in (
            ("labels", "a table of labels, or a folder with train, val and test tables"),
            ("entity", "the labels' column that holds the key of a table"),
            ("target", "the labels' column to predict"),
        ):
            settings.require(name, bool(getattr(settings, name)), what)
        settings.require("model", settings.model == "sage", "sage with --labels")
        settings.require("labor", not settings.labor, "off with --labels, which draws nothing")
        settings.require("edge_type", settings.edge_type is None, "given with --task link")

    @classmethod
    def scorecard_of(cls, shape: RelationalShape) -> Scorecard:
        return shape.labels().scorecard()

    def model(self, settings: Settings, device: torch.device) -> RelationalModel:
        return RelationalModel(self.shape, self.encodings, settings).to(device)

    def examples(
        self, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> tuple[LabelledRows, dict[str, LabelledRows]]:
        graph, found = with_stored_features(self.graph, settings, device), {}
        for (split, (rows, times)), values in zip(self.splits.items(), self.answers(), strict=True):
            if not len(rows):
                continue
            loader = NeighborLoader(
                graph,
                list(settings.fanout),
                input_nodes=(ENTITIES, rows),
                input_time=times,
                **BY_TIME,
                shuffle=split == "train" or settings.steps is not None,
                **loader_options(settings, device),
                distributed=job_ranks().size > 1,
            )
            answers = Answers(self.labels, values, device)
            found[split] = LabelledRows(loader, answers, settings, device)
        return found.pop("train"), found

    def baseline(self, settings: Settings, device: torch.device, progress: Progress) -> Values:
        return self.labels.baseline(self.answers()[2], self.scorecard.results)

    def answers(self) -> list[Tensor]:
        return [self._given.values[which] for which in self._given.splits.values()]

    def floor(self) -> dict[str, float] | None:
        return self.labels.floor(self.answers()[1])

    def _fit_encodings(self, database: Database, dropped: set[str]) -> Encodings:
        """From the training entities, and other rows up to the last time in training."""
        (entities, times), found = self.splits["train"], {}
        for table in self.shape.tables:
            if table.name == self._given.table:
                past = entities.unique()
            elif table.timed:
                past = (database.times[table.name] <= times.max()).nonzero().flatten()
            else:
                past = torch.arange(table.rows)
            if encoding := fit_columns(table.name, database.tables[table.name], past, dropped):
                found[table.name] = encoding
        return found


def _usual_metric(kind: Labels, training: Tensor) -> str | None:
    """A few large amounts would swamp squared errors. But the median of mostly zeros is just 0."""
    if kind.kind != "number":
        return None
    return "mae" if (training == training.median()).double().mean() < 0.5 else "rmse"
