"""Groups of nodes that have many edges among them, and a bounded size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import partition as native
from stoker.partitioning.job import Job
from stoker.partitioning.lists import Lists, blocks

_ROUNDS = 3
_SETTLED = 0.05  # A round in which a smaller share of the nodes moves is the last.


@dataclass(frozen=True)
class Clusters:
    of_node: NDArray[np.int32]
    count: int
    crossing: int
    """About how much of the edges' weight joins two clusters."""


def cluster(lists: Lists, sizes: NDArray[np.uint32], capacity: int, job: Job) -> Clusters:
    """Only a node that is alone exceeds `capacity`. It and the sizes are from 1 to 2**30."""
    of_node, filled = np.arange(lists.num_nodes, dtype=np.int32), sizes.copy()
    state = native.Clusters(sizes, of_node, filled, capacity)
    for _ in range(_ROUNDS):
        seed, windows = job.seed(), lists.windows(job.progress, "Clustering")
        counts = [native.propagate(window, state, seed, job.threads) for window in windows]
        moved, crossing = map(sum, zip((0, 0), *counts, strict=True))
        if moved < _SETTLED * lists.num_nodes:
            break
    seed, waiting = job.seed(), np.full(lists.num_nodes + 1, -1, np.int32)
    for window in lists.windows(job.progress, "Clustering"):
        native.join_loners(window, state, waiting, seed, job.threads)

    numbers, count = waiting, 0  # The memory serves again.
    for block in blocks(lists.num_nodes):
        numbers[block] = count - 1 + np.cumsum(filled[block] > 0)
        count = int(numbers[block.stop - 1]) + 1
    for block in blocks(lists.num_nodes):
        of_node[block] = numbers[of_node[block]]
    return Clusters(of_node, count, crossing)
