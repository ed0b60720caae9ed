"""Chooses what a part holds besides its own: what its batches read most often, for its size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.partitioning.job import Job
from stoker.partitioning.lists import Lists
from stoker.partitioning.visits import expected_visits
from stoker.store.parts import Replicas, list_bytes, row_bytes
from stoker.store.reader import StoreReader

# Scores are told apart by their first 16 bits, which is to within 1%.
_GRADES = 1 << 15

_DRAWS_PER_NODE = 16  # Over all parts, so that the cost does not grow with their number.

Sizes = Callable[[slice], NDArray[np.int64]]


@dataclass(frozen=True)
class Chosen:
    """One part's replicas, and estimates of the share of a batch's rows that it must ask for."""

    edges: int
    rows: int
    remote_rows: float
    remote_rows_without_replicas: float


class Replicator:
    """Gives each part's replicas when asked, since all parts' together would not fit in memory."""

    def __init__(
        self,
        store: StoreReader,
        lists: Lists,
        owners: NDArray[np.uint8],
        parts: int,
        training: NDArray[np.bool_],
        share: float,
        fanout: Sequence[int],
        job: Job,
    ) -> None:
        self._lists, self._owners, self._parts, self._training = lists, owners, parts, training
        self._share, self._fanout, self._job = share, fanout, job
        self._list_bytes = [list_bytes(edges) for edges in store.manifest.edge_sets]
        self._row_bytes = [row_bytes(nodes) for nodes in store.manifest.node_sets]
        self.chosen: list[Chosen] = []

    def __call__(self, part: int) -> Replicas:
        lists = self._lists
        seeds = self._owners == part
        if self._training.any():
            seeds &= self._training
        draws = _DRAWS_PER_NODE * lists.num_nodes // self._parts
        visits = expected_visits(lists, seeds, self._job, self._fanout, draws=draws)
        others = np.not_equal(self._owners, part, out=seeds)

        def choose(chances: NDArray[np.float32], sizes: Sizes) -> NDArray[np.bool_]:
            room = sum(int(sizes(span).sum()) for span in lists.spans) * self._share / self._parts
            return most_visited(chances, sizes, others, int(room), lists.spans)

        of_lists = choose(visits.lists, lambda span: lists.degrees(span, self._list_bytes))
        of_rows = choose(visits.rows, lambda span: lists.of_set(span, self._row_bytes))
        edges, read = 0, np.zeros(3)
        for span in lists.spans:
            edges += int(lists.degrees(span)[of_lists[span]].sum())
            size = visits.rows[span] * lists.of_set(span, self._row_bytes)
            read += size.sum(), size[others[span] & ~of_rows[span]].sum(), size[others[span]].sum()
        remote = (read[1:] / (read[0] or 1)).tolist()
        self.chosen.append(Chosen(edges, int(np.count_nonzero(of_rows)), *remote))
        return Replicas(lists.by_set(of_lists), lists.by_set(of_rows))


def most_visited(
    visits: NDArray[np.float32],
    sizes: Sizes,
    wanted: NDArray[np.bool_],
    room: int,
    spans: Sequence[slice],
) -> NDArray[np.bool_]:
    """A mask of the wanted nodes with the most visits for their size, whose sizes fit in `room`.

    It takes two passes, and sorts nothing. A node that is never visited is left out.
    """

    def graded() -> Iterator[tuple[slice, NDArray[np.int32], NDArray[np.int64]]]:
        for span in spans:
            size = sizes(span)
            fits = wanted[span] & (size > 0) & (size <= room)
            scores = (visits[span] * fits / np.maximum(size, 1)).astype(np.float32)
            yield span, np.right_shift(np.abs(scores).view(np.int32), 16), size

    by_grade = sum(np.bincount(grades, size, _GRADES) for _, grades, size in graded())
    above = np.sum(by_grade) - np.cumsum(by_grade)
    last = int(np.argmax(above <= room))  # The best grade that may not fit whole.
    left = room - int(above[last])
    chosen = np.zeros(len(visits), np.bool_)
    for span, grades, size in graded():
        chosen[span] = grades > last
        if last > 0:
            tied = np.flatnonzero(grades == last)
            tied = tied[np.cumsum(size[tied]) <= left]
            chosen[span][tied] = True
            left -= int(size[tied].sum())
    return chosen
