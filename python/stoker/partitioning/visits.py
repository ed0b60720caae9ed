"""How likely a batch is to read each node's row and list, without sampling any batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import partition as native
from stoker.partitioning.job import Job
from stoker.partitioning.lists import Lists, blocks

FANOUT, BATCH_SIZE = (15, 10, 5), 1024

_LEAST_DRAWS = 1 << 22


@dataclass(frozen=True)
class Visits:
    """For each node, the chance that one batch reads it. A batch reads nothing twice."""

    rows: NDArray[np.float32]
    lists: NDArray[np.float32]


def expected_visits(
    lists: Lists,
    seeds: NDArray[np.bool_],
    job: Job,
    fanout: Sequence[int] = FANOUT,
    batch_size: int = BATCH_SIZE,
    draws: int | None = None,
) -> Visits:
    """For batches of the nodes in the mask `seeds`, as if all draws were independent.

    Each hop follows about `draws` edges at most, by default 16 for each node.
    """
    draws = max(_LEAST_DRAWS, 16 * lists.num_nodes if draws is None else draws)
    frontier = seeds.astype(np.float32)
    frontier *= min(1, batch_size / max(1, int(np.count_nonzero(seeds))))
    reached, arrivals = frontier.copy(), np.empty_like(frontier)
    for count in fanout:
        arrivals.fill(0)
        seed, quantum = job.seed(), _edges_drawn(lists, frontier, count) / draws
        for window in lists.windows(job.progress, "Estimating visits"):
            native.spread_visits(window, frontier, count, quantum, arrivals, seed)
        for block in blocks(lists.num_nodes):
            frontier[block] = -np.expm1(-arrivals[block]) * (1 - reached[block])
            arrivals[block] = reached[block]  # What was reached before this hop is expanded.
            reached[block] += frontier[block]
    return Visits(reached, arrivals)


def _edges_drawn(lists: Lists, frontier: NDArray[np.float32], fanout: int) -> float:
    """By one hop of one batch, if a node's edge sets shared one fanout."""
    most = fanout if fanout >= 0 else lists.num_edges
    return sum(
        float((frontier[span] * np.minimum(lists.degrees(span), most)).sum())
        for span in lists.spans
    )
