"""The answers of a run on a database: for its entities, as of a time."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import Graph
from stoker.importing.columns.small import read_columns
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.sampling.graph import sampler_of
from stoker.sampling.options import Options, Resources
from stoker.store.columns import format_time
from stoker.training.data.features import name_node
from stoker.training.data.owners import Owners, in_turns, ranks_of
from stoker.training.job.rank import from_first_rank
from stoker.training.labels import Labels
from stoker.training.labels.base import Columns
from stoker.training.relational.asking import times_of
from stoker.training.relational.database import Database
from stoker.training.relational.model import RelationalModel
from stoker.training.relational.names import as_ids, split_names
from stoker.training.relational.shape import ENTITIES, RelationalShape
from stoker.training.relational.view import BY_TIME, view_of
from stoker.training.scoring.files import embedding_columns, id_column, require_finite, write_rows
from stoker.training.scoring.requests import read_nodes
from stoker.training.tasks.base import Prediction, Query, Question, Trained
from stoker.training.weights import load_weights


class RelationalScores(Prediction):
    takes = frozenset({"ids", "at", "probabilities", "embeddings"})
    labels: Labels

    def __init__(self, trained: Trained, graph: Graph, device: torch.device) -> None:
        shape: RelationalShape = trained.shape
        settings, self.labels = trained.settings, shape.labels()
        self._database, self._key = Database(graph, settings.graph), shape.key
        view = view_of(self._database, shape, trained.encodings)
        self._ranks, resources = ranks_of(graph), Resources(distributed=bool(graph.part))
        self._sampler = sampler_of(view, Options(list(settings.fanout), **BY_TIME), resources)
        self._table, self._batch_size = shape.tables[0].name, settings.batch_size
        self._entities, self._device = graph.node_sets[self._table], device
        self._time_format = settings.time_format
        with torch.random.fork_rng(devices=[]):  # The caller's generator must not move.
            self._model = RelationalModel(shape, trained.encodings, settings).to(device).eval()
        load_weights(self._model, trained.weights)

    @classmethod
    def check(cls, question: Question, trained: Trained, out: Path) -> None:
        super().check(question, trained, out)
        times_of(question.at, 1, "--at", trained.settings.time_format)

    def write(self, question: Question, path: Path, kind: str, progress: Progress) -> str:
        at, labels = int(times_of(question.at, 1, "--at", self._time_format)), self.labels
        if question.ids:
            rows = from_first_rank(
                "reading --ids", partial(self._listed, question.ids), self._ranks
            )
        else:
            rows = self._existing(at)
        pieces = self._outputs(rows, torch.full_like(rows, at), question.embeddings, progress)
        # Of two classes, the chance of the likelier alone would not say who is most at risk.
        every_class = question.probabilities or (labels.kind, labels.count) == ("class", 2)

        def as_columns(rows: Tensor, output: Tensor) -> Columns:
            columns = (
                embedding_columns(output)
                if question.embeddings
                else labels.columns(output, every_class)
            )
            key = "id" if self._key.casefold() in columns else self._key
            return {key: id_column(self._entities, rows)} | columns

        as_array: Callable[[Tensor], Tensor] = labels.decide
        if question.embeddings or question.probabilities:
            as_array = Tensor.detach if question.embeddings else labels.decode
        write_rows(pieces, len(rows), path, kind, as_array, as_columns, self._ranks)
        what = "embeddings" if question.embeddings else labels.noun
        latest = max((int(times.max()) for times in self._database.times.values()), default=at)
        stale = f" (the store ends at {format_time(latest)})" if latest < at else ""
        return f"the {what} of {len(rows):,} rows of {self._table} as of {format_time(at)}{stale}"

    def answer(self, query: Query) -> NDArray[Any]:
        rows = self._database.graph.positions(query.ids, self._table)
        times = times_of(query.at, len(rows), "at=", self._time_format)
        output = torch.cat([piece for _, piece in self._outputs(rows, times, query.embeddings)])
        return (output if query.embeddings else self.labels.decode(output)).numpy()

    def _listed(self, path: Path) -> Tensor:
        """By the columns that the labels had, or else as for any run."""
        key = split_names(self._key)
        try:
            table = read_columns(path, key, header=True)
            columns = [table.names.index(name) for name in key]
        except ValueError:
            return read_nodes(path, self._entities)
        return self._database.graph.positions(as_ids([*map(table.ids, columns)]), self._table)

    def _existing(self, at: int) -> Tensor:
        if (times := self._database.times.get(self._table)) is None:
            return torch.arange(self._entities.num_nodes)
        if (first := int(times.min())) > at:
            raise InputError(
                f"--at is {format_time(at)}, but {self._table} begins at {format_time(first)}"
            )
        return (times <= at).nonzero().flatten()

    def _outputs(
        self, rows: Tensor, times: Tensor, embeddings: bool, progress: Progress = silent
    ) -> Iterator[tuple[Tensor, Tensor]]:
        if early := self._database.first_too_early(self._table, rows, times):
            raise InputError(f"{early[1]}; leave it out, or ask for a later time")
        compute = torch.no_grad()(self._model.embed if embeddings else self._model.forward)
        first = Owners(self._ranks)  # It owns every row, and so gets each turn's in their order.
        with progress("Predicting", len(rows)) as advance:
            for places in in_turns(self._ranks, torch.arange(len(rows)).split(self._batch_size)):
                some, at = rows[places], times[places]
                batch = self._sampler.around(some, ENTITIES, times=at)
                batch[ENTITIES].seed_time = at
                some, output = first.send(some, compute(batch.to(self._device)).cpu())
                yield some, require_finite(output, partial(name_node, self._entities, some))
                advance(len(some))
