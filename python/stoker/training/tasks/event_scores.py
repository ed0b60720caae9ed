"""The answers of a link run by time: pairs' scores and sources' likeliest targets, as of a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph import Graph
from stoker.graph.topology import build_csc
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress
from stoker.store.manifest import TIME
from stoker.training.events.history import history_of
from stoker.training.events.meetings import Meetings
from stoker.training.events.model import EventModel
from stoker.training.events.scoring import Scorer
from stoker.training.events.times import name_time, read_times, time_column
from stoker.training.labels.base import Columns
from stoker.training.links.ranking import best_targets
from stoker.training.loading import require_room_for_edges
from stoker.training.scoring.files import id_column, write_rows, write_table
from stoker.training.scoring.requests import open_pairs, read_nodes, read_pairs
from stoker.training.tasks.base import Prediction, Query, Question, Trained
from stoker.training.tasks.link_scores import RECOMMENDED, LinkScores, pairs_among
from stoker.training.weights import load_weights

_TIME_NAMES = ("time", "timestamp", "date")
_ROWS_AT_ONCE = 1 << 16
_NO_EMBEDDINGS = (
    "a link run by time has no embeddings, since a score depends on the time and on what the two "
    "nodes share; score pairs, or train with --no-by-time"
)


class EventScores(Prediction):
    """The graph may have later edges and other nodes than the one that the run was trained on."""

    takes = frozenset({"top", "ids", "pairs", "at", "embeddings", "node_type"})

    def __init__(self, trained: Trained, graph: Graph, device: torch.device) -> None:
        require_room_for_edges(graph)
        settings, shape = trained.settings, trained.shape
        self._history = history = history_of(graph, shape, trained.encodings)
        if trained.fingerprint:
            trained.fingerprint.require_same_columns(graph, settings.graph)
        self._edge_type, self._dated = shape.predicted.type, shape.predicted.dated
        self._ends = history.node_sets[self._edge_type[0]], history.node_sets[self._edge_type[2]]
        times = torch.cat([history.edge_sets[k.type].attributes[TIME] for k in shape.streams])
        if not len(times):
            raise InputError(f"{settings.graph} has no edges, so there is no past to go by")
        self._first, self._next = int(times.min()), int(times.max() + shape.tick)
        with torch.random.fork_rng(devices=[]):  # The caller's generator must not move.
            self._model = EventModel(history, shape, trained.encodings, settings, device).eval()
        load_weights(self._model, trained.weights)
        self._model.vectors.find()
        self._scorer = Scorer(self._model, history, self._edge_type, settings, device)

    @classmethod
    def check(cls, question: Question, trained: Trained, out: Path) -> None:
        if question.embeddings:
            raise InputError(_NO_EMBEDDINGS)
        cls.require_taken(question, trained.settings)
        LinkScores.check_form(question, trained, out)

    def write(self, question: Question, path: Path, kind: str, progress: Progress) -> str:
        time = self._moment(question.at, "--at")
        when = f"as of {name_time(time, dated=self._dated)}"
        if question.pairs:
            pairs = read_pairs(question.pairs, *self._ends)
            times = torch.full_like(pairs[0], time)
            if (own := self._own_times(question.pairs, question.at)) is not None:
                times, when = own, "each as of its own time"
            self._write_pairs(torch.cat([pairs, times[None]]), path, kind, progress)
            return f"the scores of {len(times):,} pairs, {when},"
        nodes, count = self._ends[0], question.top or RECOMMENDED
        sources = read_nodes(question.ids, nodes) if question.ids else torch.arange(nodes.num_nodes)
        write_table(self._likeliest(sources, count, time, progress), path, kind)
        return f"up to {count:,} targets for each of {len(sources):,} nodes, {when},"

    def answer(self, query: Query) -> NDArray[Any]:
        if query.embeddings:
            raise InputError(_NO_EMBEDDINGS)
        sources, targets = pairs_among(self._history, query.ids, self._edge_type)
        if (at := np.asarray(query.at)).ndim == 0:
            times = torch.full_like(sources, self._moment(query.at, "at"))
        elif at.shape == sources.shape:
            times = read_times(list(at), "a time in at", dated=self._dated)
        else:
            raise InputError(
                f"at has shape {list(at.shape)}, but must be one time, or one for each of the "
                f"{len(sources):,} pairs"
            )
        return self._scores(torch.stack([sources, targets, times])).numpy()

    def _moment(self, at: Any, name: str) -> int:
        if at is None:
            return self._next
        if (time := int(read_times([np.asarray(at)[()]], name, dated=self._dated))) <= self._first:
            asked, first = (name_time(each, dated=self._dated) for each in (time, self._first))
            raise InputError(f"{name} is {asked}, but must be after the first edge, at {first}")
        return time

    def _own_times(self, path: Path, at: str | None) -> Tensor | None:
        """Scoring old pairs as of now would let them see themselves, so it is never a guess."""
        table = open_pairs(path, self._ends[0])
        names = [name.casefold() for name in table.names]
        found = [names.index(name) for name in _TIME_NAMES if name in names]
        if found and at is not None:
            raise InputError(f"{path} gives each pair a time; leave out --at, or that column")
        if not found and at is None and len([*filter(None, names)] or names) > 2:
            raise InputError(
                f"{path} has more columns than a source and a target, and one may hold the pairs' "
                "times; name it 'time', or give one time for all, such as that after the last "
                f"edge: --at {name_time(self._next, dated=self._dated)}"
            )
        if not found:
            return None
        if self._dated:
            return torch.from_numpy(table.times(found[0]))
        return read_times(table.ids(found[0]), f"a time in {path}", dated=False)

    def _scores(self, events: Tensor) -> Tensor:
        pieces = events.split(self._scorer.at_once, dim=1) if events.numel() else ()
        scores = [self._scorer.of_pairs(*some).cpu() for some in pieces]
        return _finite(torch.cat([torch.empty(0), *scores]))

    def _write_pairs(self, events: Tensor, path: Path, kind: str, progress: Progress) -> None:
        def as_columns(some: Tensor, scores: Tensor) -> Columns:
            sources, targets = map(id_column, self._ends, some)
            times = time_column(some[2], dated=self._dated)
            return {"source": sources, "target": targets, "time": times, "score": scores.numpy()}

        def pieces() -> Iterator[tuple[Tensor, Tensor]]:
            with progress("Scoring", events.size(1)) as advance:
                for some in events.split(_ROWS_AT_ONCE, dim=1):
                    yield some, self._scores(some)
                    advance(some.size(1))

        write_rows(pieces(), events.size(1), path, kind, Tensor.detach, as_columns)

    def _likeliest(
        self, sources: Tensor, count: int, time: int, progress: Progress
    ) -> Iterator[Columns]:
        """An edge may recur, so a source's earlier targets are ranked too, and are marked."""
        score = self._scorer.of_all_targets(time)
        met = cast(Meetings, self._model.meetings[0])
        size = self._ends[1].num_nodes, self._ends[0].num_nodes
        none, own = build_csc(sources[:0], sources[:0], size), self._ends[0] is self._ends[1]
        ranked = (
            best
            for some in sources.split(self._scorer.at_once)
            for best in best_targets(lambda ids: _finite(score(ids)), some, none, count, own=own)
        )
        with progress("Ranking", len(sources)) as advance:
            for best in ranked:
                rows, places = best.scores.isfinite().nonzero(as_tuple=True)
                pairs = torch.stack([best.sources[rows], best.targets[rows, places]])
                yield {
                    "source": id_column(self._ends[0], pairs[0]),
                    "rank": (places + 1).numpy(),
                    "target": id_column(self._ends[1], pairs[1]),
                    "score": best.scores[rows, places].numpy(),
                    "repeat": met(*pairs.to(met.pairs.device), time).numpy(force=True),
                }
                advance(len(best.sources))


def _finite(scores: Tensor) -> Tensor:
    if not scores.sum().isfinite():
        raise InputError("the model's output is not finite; look for NaN or huge features")
    return scores
