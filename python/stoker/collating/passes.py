"""One epoch's batches. Those made ahead are used only if their graphs have not changed since."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from stoker._native.engine.collate import Background
from stoker.collating.collater import Collater
from stoker.collating.destinations import Destination
from stoker.collating.draft import Draft
from stoker.collating.graphs import Graphs, Marks
from stoker.collating.order import Order
from stoker.collating.sources import fetch, graphs_in, held_graphs
from stoker.runtime.stages import BatchStages, Stage, Staged, observers

_QUEUE_BYTES = 256 << 20
# For each graph that is an object of its own, checking for changes takes as long as copying this.
_CHECK_BYTES = 128 << 10
_HAND_OVER_CHECKS = 8  # Handing a batch to a thread and taking it back costs as much as so many.


@dataclass(slots=True)
class _Ahead:
    draft: Draft
    marks: Marks


class Pass(Staged, Iterator[Any]):
    """Its threads stop when it ends or is dropped."""

    def __init__(
        self, dataset: Any, order: Order, collater: Collater, destination: Destination, threads: int
    ) -> None:
        self._dataset = dataset
        self._order = order
        self._collater = collater
        self._destination = destination
        self._threads = threads
        self._start_afresh()

    def __len__(self) -> int:
        return len(self._order)

    def __next__(self) -> Any:
        began, cost = time.perf_counter(), BatchStages()
        if self._background.inherited():
            self._start_afresh()
        try:
            number, indices = next(self._order)
        except StopIteration:
            self._start_afresh()
            raise
        graphs = held_graphs(self._dataset, indices)
        draft = self._made_ahead(number, graphs, cost)
        if draft is None:
            batch, draft = self._make(indices, graphs, cost)
        else:
            batch = draft.finish(cost)
        if graphs and draft and _is_worth_a_thread(graphs, draft):
            self._work_ahead(max(1, min(self._threads + 1, _QUEUE_BYTES // draft.nbytes)))
        cost.waited = time.perf_counter() - began
        for observe in observers:
            observe(cost)
        return batch

    def _start_afresh(self) -> None:
        self._background = Background(self._threads)
        self._ahead: dict[int, _Ahead | None] = {}

    def _make(
        self, indices: Any, graphs: Graphs | None, cost: BatchStages
    ) -> tuple[Any, Draft | None]:
        items, began = None, time.perf_counter()
        if graphs is None:
            graphs = graphs_in(items := fetch(self._dataset, indices))
            cost.stages["dataset"] = Stage(0, time.perf_counter() - began)
            began = time.perf_counter()
        draft = self._collater.draft(graphs, self._destination)
        if isinstance(draft, str):
            batch = self._collater.by_pyg(fetch(self._dataset, indices) if items is None else items)
            cost.stages["collate"] = Stage(0, time.perf_counter() - began)
            return self._destination.adopt(batch), None
        draft.collation.run()
        cost.stages["collate"] = Stage(draft.nbytes, time.perf_counter() - began)
        return draft.finish(cost), draft

    def _made_ahead(self, number: int, graphs: Graphs | None, cost: BatchStages) -> Draft | None:
        if (ahead := self._ahead.pop(number, None)) is None:
            return None
        cost.queue_depth = self._background.ready()
        draft = ahead.draft
        self._background.take(draft.collation)
        if graphs is None or _marks(graphs).notes != ahead.marks.notes:
            return None
        cost.stages["collate"] = Stage(draft.nbytes, draft.collation.seconds)
        return draft

    def _work_ahead(self, depth: int) -> None:
        for number, indices in self._order.coming(depth):
            if number not in self._ahead:
                self._ahead[number] = None
                with suppress(Exception):  # It is raised again when this batch is asked for.
                    self._ahead[number] = self._begin(indices)

    def _begin(self, indices: Any) -> _Ahead | None:
        if (graphs := held_graphs(self._dataset, indices)) is None:
            return None
        marks = _marks(graphs)
        draft = self._collater.draft(graphs, self._destination)
        if isinstance(draft, str) or draft.why:
            return None
        self._background.submit(draft.collation)
        return _Ahead(draft, marks)


def _is_worth_a_thread(graphs: Graphs, draft: Draft) -> bool:
    return not draft.why and draft.nbytes > (_HAND_OVER_CHECKS + graphs.listed) * _CHECK_BYTES


def _marks(graphs: Graphs) -> Marks:
    marks = graphs.marks()
    marks.notes.append(torch.is_inference_mode_enabled())  # It decides what the outputs can do.
    return marks
