"""What the parts are to have equal amounts of: edges, nodes, training nodes and bytes of rows."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from stoker.partitioning.lists import Lists, blocks
from stoker.store.columns import Role
from stoker.store.parts import row_bytes
from stoker.store.reader import StoreReader

SLACK = 0.02  # How far from its fair share a part may be at no cost.
_FULL = 1.2  # Fair shares. A longer list counts as this, since nothing can make it shorter.


def training_nodes(store: StoreReader, lists: Lists) -> NDArray[np.bool_]:
    """A mask of the nodes that any column of a training mask names."""
    mask = np.zeros(lists.num_nodes, np.bool_)
    for nodes, own in zip(store.manifest.node_sets, lists.by_set(mask).values(), strict=True):
        column = nodes.column(Role.TRAIN)
        if column is not None and column.nbytes:
            for block in blocks(len(own)):  # A new mapping each time, so that none stays resident.
                rows = store.map(column)[block]
                own[block] = rows.reshape(len(rows), -1).any(axis=1)
    return mask


class Loads:
    """Gives each node's load of each kind, in fair shares. The first kind is edges."""

    def __init__(
        self, store: StoreReader, lists: Lists, training: NDArray[np.bool_], parts: int
    ) -> None:
        self._lists, self._training = lists, training
        self._widths = [row_bytes(nodes) for nodes in store.manifest.node_sets]
        longest = np.zeros(0, np.int64)
        for span in lists.spans:
            longest = np.sort(np.concatenate([longest, lists.degrees(span)]))[-parts:]

        # A list that is longer than a fair share fills a part, and the other parts share the rest.
        edges, sharing = lists.num_edges, parts
        for length in longest[::-1].tolist():
            if length * sharing > edges > length:
                edges, sharing = edges - length, sharing - 1
        self._fair_edges = max(1, edges) / sharing

        counts = [len(nodes) for nodes in lists.node_sets.values()]
        widths, all_bytes = set(compress(self._widths, counts)), np.dot(counts, self._widths)
        trained = int(np.count_nonzero(training))
        # Kinds that there is none of, or that only repeat the count of nodes, are left out.
        self._kinds = np.array([True, True, 0 < trained < lists.num_nodes, len(widths) > 1])
        totals = np.array([self._fair_edges * parts, lists.num_nodes, trained, all_bytes])
        self._scales = (parts / totals[self._kinds]).astype(np.float32)
        # Where a share is only a few items, rounding it either way is free.
        items = (totals / [1, 1, 1, max(1, *widths)])[self._kinds] / parts
        rounding = np.maximum(np.ceil(items) - items, items - np.floor(items)) / items
        self.slack = np.maximum(SLACK, rounding)

    def __call__(self, begin: int, end: int) -> NDArray[np.float32]:
        """For nodes of one set: [end - begin, kinds]."""
        columns = (
            np.minimum(self._lists.degrees(slice(begin, end)), _FULL * self._fair_edges),
            1,
            self._training[begin:end],
            self._lists.of_set(slice(begin, end), self._widths),
        )
        loads = np.empty((end - begin, len(self._scales)), np.float32)
        for kind, index in enumerate(np.flatnonzero(self._kinds)):
            loads[:, kind] = columns[index] * self._scales[kind]
        return loads
