"""A node run's answers: for every node, for some, or for nodes that the graph does not hold."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import Graph
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.training.job.rank import from_first_rank
from stoker.training.labels import Labels
from stoker.training.labels.base import Columns
from stoker.training.nodes import inference
from stoker.training.nodes.models import new_model
from stoker.training.nodes.newcomers import Host, Newcomers
from stoker.training.nodes.parted import PartView, view_of
from stoker.training.nodes.shape import NodeShape
from stoker.training.nodes.view import View
from stoker.training.scoring.files import (
    embedding_columns,
    id_column,
    numbered,
    require_finite,
    write_rows,
)
from stoker.training.scoring.layerwise import infer
from stoker.training.scoring.requests import read_nodes
from stoker.training.settings import fanout_of
from stoker.training.tasks.base import Prediction, Query, Question, Trained
from stoker.training.weights import load_weights

_ROWS_AT_ONCE = 1 << 16


class NodeScores(Prediction):
    takes = frozenset({"ids", "embeddings", "probabilities", "fanout", "nodes", "edges"})
    labels: Labels

    def __init__(self, trained: Trained, graph: Graph, device: torch.device) -> None:
        shape: NodeShape = trained.shape
        settings, fingerprint = trained.settings, trained.fingerprint
        self._graph, self.labels = graph, shape.labels()
        self._view = view_of(graph, shape, trained.encodings, settings.model)
        if fingerprint and shape.num_features:
            fingerprint.require_same_columns(graph, settings.graph)
        elif fingerprint:
            fingerprint.require_same_nodes(graph, settings.graph)
        with torch.random.fork_rng(devices=[]):  # The caller's generator must not move.
            self._model = new_model(settings, shape, trained.encodings, device).eval()
        load_weights(self._model, trained.weights)

    @classmethod
    def check(cls, question: Question, trained: Trained, out: Path) -> None:
        super().check(question, trained, out)
        _layers_and_fanout(question, len(trained.settings.fanout))
        if question.probabilities and question.embeddings:
            raise InputError(
                "--probabilities and --embeddings are two files; ask for one at a time"
            )
        if question.probabilities and trained.shape.target.kind == "number":
            raise InputError("--probabilities does not apply to a run that predicts numbers")

    def write(self, question: Question, path: Path, kind: str, progress: Progress) -> str:
        view, labels, count = self._view, self.labels, self._view.nodes.num_nodes
        layers, fanout = _layers_and_fanout(question, self._model.num_layers)
        pieces: Iterable[tuple[Tensor, Tensor]]
        ranks = view.owners.ranks
        if question.ids:
            listed = partial(read_nodes, question.ids, view.nodes)
            count = len(nodes := from_first_rank("reading --ids", listed, ranks))
            pieces = self._outputs(view, nodes, question, path.parent, progress)
        elif fanout or isinstance(view, PartView):
            each = view.for_all_nodes() if isinstance(view, PartView) else view
            pieces = self._outputs(each, torch.arange(count), question, path.parent, progress)
        else:
            every = numbered(infer(self._model, view.whole(), layers, path.parent, progress))
            pieces = ((ids, require_finite(rows, partial(view.name, ids))) for ids, rows in every)

        as_array: Callable[[Tensor], Tensor] = labels.decide
        if question.embeddings or question.probabilities:
            as_array = Tensor.detach if question.embeddings else labels.decode

        def as_columns(nodes: Tensor, rows: Tensor) -> Columns:
            named = {"node": id_column(view.nodes, nodes)}
            if question.embeddings:
                return named | embedding_columns(rows)
            return named | labels.columns(rows, question.probabilities)

        write_rows(pieces, count, path, kind, as_array, as_columns, ranks)
        return f"the {'embeddings' if question.embeddings else labels.noun} of {count:,} nodes"

    def answer(self, query: Query) -> NDArray[Any]:
        view: View = self._view
        if query.nodes is None and query.edges is None:
            nodes = self._graph.positions(query.ids)
        else:
            new_nodes = {} if query.nodes is None else query.nodes
            view = Newcomers(self._host, new_nodes, () if query.edges is None else query.edges)
            nodes = view.positions(query.ids)
        rows = torch.cat(
            [rows for _, rows in self._outputs(view, nodes, query, Path(gettempdir()))]
        )
        return (rows if query.embeddings else self.labels.decode(rows)).numpy()

    @cached_property
    def _host(self) -> Host:
        return Host(self._view)

    def _outputs(
        self,
        view: View,
        nodes: Tensor,
        asked: Question | Query,
        scratch: Path,
        progress: Progress = silent,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """These nodes and their rows, a piece at a time. Ranks after the first get empty ones."""
        model, owners = self._model, view.owners
        layers, fanout = _layers_and_fanout(asked, model.num_layers)
        distinct = nodes.unique()
        if not len(nodes):
            rows = torch.empty(0, model.hidden_channels if asked.embeddings else model.out_channels)
        elif fanout:
            rows = inference.sampled(model, view, distinct, fanout, progress)
        else:
            rows = inference.exactly(model, view, distinct, layers, scratch, progress)
        own = owners.own(distinct)
        for piece in nodes.split(_ROWS_AT_ONCE):
            ids = piece[:0] if owners.ranks.rank else piece.contiguous()
            (found,) = owners.ask(ids, lambda ids: [rows[torch.searchsorted(own, ids)]])
            yield ids, require_finite(found, partial(view.name, ids))


def _layers_and_fanout(
    asked: Question | Query, num_layers: int
) -> tuple[int, tuple[int, ...] | None]:
    """How many layers the answer takes, and the neighbours of each hop unless it takes all."""
    if asked.embeddings and num_layers == 1:
        raise InputError("the model has no hidden layer; train with two fanouts or more to get one")
    fanout = None if asked.fanout is None else fanout_of(asked.fanout)
    if fanout is None or set(fanout) == {-1}:
        return num_layers - asked.embeddings, None
    if len(fanout) != num_layers or not all(0 < n < 1 << 31 or n == -1 for n in fanout):
        raise InputError(
            f"the fanout is {','.join(map(str, fanout))}, but must be a positive count, or -1 for "
            f"all neighbours, for each of the model's {num_layers} layers"
        )
    if asked.embeddings:
        raise InputError("embeddings come from all neighbours; leave out the fanout")
    return num_layers, fanout
