"""A link run's answers: recommendations, the scores of given pairs, and the nodes' vectors."""

import threading
from collections.abc import Iterator
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import EdgeType, Graph
from stoker.graph.ids import listed
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.training.data.encoding import encoded
from stoker.training.encoder import Encoder, Vectors
from stoker.training.labels.base import Columns
from stoker.training.links.graph import Links
from stoker.training.links.ranking import Scores, best_targets
from stoker.training.loading import require_room_for_edges
from stoker.training.scoring.files import (
    embedding_columns,
    format_of,
    id_column,
    numbered,
    write_rows,
    write_table,
)
from stoker.training.scoring.layerwise import Sweep
from stoker.training.scoring.requests import read_nodes, read_pairs
from stoker.training.tasks.base import Prediction, Query, Question, Trained
from stoker.training.weights import load_weights

RECOMMENDED = 10
_ROWS_AT_ONCE = 1 << 16


def pairs_among(graph: Graph, ids: Any, edge_type: EdgeType) -> tuple[Tensor, Tensor]:
    """The positions of the sources and of the targets that a `Predictor` was given."""
    pairs = listed(ids)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError("a link run scores pairs; give a list of (source, target) as the ids")
    sources = graph.positions([pair[0] for pair in pairs], edge_type[0])
    return sources, graph.positions([pair[1] for pair in pairs], edge_type[2])


class LinkScores(Prediction):
    """The model sees every like, the held-out ones too. All vectors are computed once."""

    takes = frozenset({"top", "ids", "pairs", "embeddings", "node_type"})

    def __init__(self, trained: Trained, graph: Graph, device: torch.device) -> None:
        require_room_for_edges(graph)
        settings, standard = trained.settings, encoded(graph, trained.encodings)
        self._links = links = Links.as_trained(standard, settings.edge_type, trained.shape)
        if trained.fingerprint:
            trained.fingerprint.require_same_nodes(graph, settings.graph)
        self._ends = links.nodes[links.edge_type[0]], links.nodes[links.edge_type[2]]
        whole = links.whole_graph()
        with torch.random.fork_rng(devices=[]):  # The caller's generator must not move.
            self._model = Encoder(whole, settings, device, trained.encodings)
        load_weights(self._model, trained.weights)
        self._sweep = Sweep(whole, settings.hidden, device=device)
        self._computing = threading.Lock()
        self._known: Vectors | None = None

    @classmethod
    def check(cls, question: Question, trained: Trained, out: Path) -> None:
        super().check(question, trained, out)
        cls.check_form(question, trained, out)

    @staticmethod
    def check_form(question: Question, trained: Trained, out: Path) -> None:
        """That it asks for one thing, which this kind of file can hold."""
        recommends = question.top is not None or question.ids is not None
        if recommends + (question.pairs is not None) + question.embeddings > 1:
            raise InputError("a link run takes one of --pairs, --embeddings, and --top with --ids")
        if question.top is not None and question.top < 1:
            raise InputError(f"--top is {question.top}, but must be at least 1")
        if format_of(out) != ".npy" or question.pairs:
            return
        if not question.embeddings:
            raise InputError(f"--out is {out}, but recommendations need .csv or .parquet")
        if len(trained.shape.num_nodes) > 1:
            raise InputError(f"--out is {out}, but several types of node need .csv or .parquet")

    def write(self, question: Question, path: Path, kind: str, progress: Progress) -> str:
        if question.pairs:
            return self._write_pairs(read_pairs(question.pairs, *self._ends), path, kind, progress)
        if question.embeddings:
            return self._write_vectors(self._vectors(path.parent, progress), path, kind)
        nodes, count = self._ends[0], question.top or RECOMMENDED
        sources = read_nodes(question.ids, nodes) if question.ids else torch.arange(nodes.num_nodes)
        scores = Scores(self._vectors(path.parent, progress), self._links.edge_type)
        write_table(self._recommendations(scores, sources, count, progress), path, kind)
        return f"up to {count:,} new targets for each of {len(sources):,} nodes"

    def answer(self, query: Query) -> NDArray[Any]:
        graph, source = self._sweep.graph, self._links.edge_type[0]
        if query.embeddings:
            nodes = graph.positions(query.ids, query.node_type)
            return self._vectors()[query.node_type or source][nodes].numpy(force=True)
        sources, targets = pairs_among(graph, query.ids, self._links.edge_type)
        scores = Scores(self._vectors(), self._links.edge_type)
        return scores.of_pairs(sources, targets).numpy(force=True)

    def _vectors(self, scratch: Path | None = None, progress: Progress = silent) -> Vectors:
        with self._computing:
            if self._known is None:
                vectors = self._model.encode(self._sweep, scratch or Path(gettempdir()), progress)
                if not all(rows.sum().isfinite() for rows in vectors.values()):
                    raise InputError(
                        "the model's output is not finite; look for NaN or huge features"
                    )
                self._known = vectors
            return self._known

    def _write_pairs(self, pairs: Tensor, path: Path, kind: str, progress: Progress) -> str:
        def as_columns(some: Tensor, scores: Tensor) -> Columns:
            sources, targets = map(id_column, self._ends, some)
            return {"source": sources, "target": targets, "score": scores.numpy()}

        scores = Scores(self._vectors(path.parent, progress), self._links.edge_type)
        pieces = ((some, scores.of_pairs(*some).cpu()) for some in pairs.split(_ROWS_AT_ONCE, 1))
        write_rows(pieces, pairs.size(1), path, kind, Tensor.detach, as_columns)
        return f"the scores of {pairs.size(1):,} pairs"

    def _write_vectors(self, vectors: Vectors, path: Path, kind: str) -> str:
        """Several types share one table, whose ids are text unless those of all are integers."""
        nodes, count = self._links.nodes, sum(map(len, vectors.values()))
        texts = any(each.ids and each.ids.offsets is not None for each in nodes.values())

        def pieces(name: str) -> Iterator[tuple[Tensor, Tensor]]:
            return numbered(rows.cpu() for rows in vectors[name].split(_ROWS_AT_ONCE))

        def columns(name: str, positions: Tensor, rows: Tensor) -> Columns:
            ids = id_column(nodes[name], positions)
            ids = np.array(list(map(str, ids)), object) if texts else ids
            typed = {"type": np.full(len(ids), name, object)} if len(nodes) > 1 else {}
            return typed | {"node": ids} | embedding_columns(rows)

        if kind == ".npy":
            write_rows(pieces(*vectors), count, path, kind, Tensor.detach, lambda *_: {})
        else:
            write_table((columns(k, *piece) for k in vectors for piece in pieces(k)), path, kind)
        return f"the embeddings of {count:,} nodes"

    def _recommendations(
        self, scores: Scores, sources: Tensor, count: int, progress: Progress
    ) -> Iterator[Columns]:
        links, empty = self._links, True
        known, own = links.by_source(links.edges), links.within_one_type
        with progress("Ranking", len(sources)) as advance:
            for best in best_targets(scores.of_all_targets, sources, known, count, own=own):
                rows, places = best.scores.isfinite().nonzero(as_tuple=True)
                if len(rows):
                    empty = False
                    yield {
                        "source": id_column(self._ends[0], best.sources)[rows.numpy()],
                        "rank": (places + 1).numpy(),
                        "target": id_column(self._ends[1], best.targets[rows, places]),
                        "score": best.scores[rows, places].numpy(),
                    }
                advance(len(best.sources))
        if empty:
            raise InputError(
                "there is nothing to recommend: every pair of nodes is an edge already"
            )
