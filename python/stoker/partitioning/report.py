"""What a partition is like: its cut, and what each part holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import partition as native
from stoker.partitioning.job import Job
from stoker.partitioning.lists import Lists
from stoker.partitioning.replicas import Chosen
from stoker.store.parts import parts_in

UNEVEN = 1.3  # Fair shares. A part with more of anything gets a warning.


@dataclass(frozen=True)
class Share:
    """What one part owns. Its bytes are those of all its files, and so include its replicas."""

    nodes: int
    edges: int
    training_nodes: int
    bytes: int
    replicas: Chosen


@dataclass(frozen=True)
class Report:
    """The document of `stoker partition --json`."""

    num_parts: int
    num_nodes: int
    num_edges: int
    num_training_nodes: int
    cut_edges: int
    cut: float
    """As a share of the edges."""
    random_cut: float
    """What random owners would cut, in expectation."""
    parts: list[Share]
    warnings: list[str]


def report(
    lists: Lists,
    owners: NDArray[np.uint8],
    training: NDArray[np.bool_],
    replicas: Sequence[Chosen],
    folder: Path,
    job: Job,
) -> Report:
    parts, cut, loops = len(replicas), 0, 0
    owned = np.zeros((3, parts), np.int64)
    for window in lists.windows(job.progress, "Measuring the cut"):
        counts = native.count_cut(window, owners, job.threads)
        cut, loops = cut + counts[0], loops + counts[1]
        span = slice(window.first, window.end)
        for total, amounts in zip(owned, (None, lists.degrees(span), training[span]), strict=True):
            total += np.bincount(owners[span], amounts, parts).astype(np.int64)
    sizes = [sum(f.stat().st_size for f in part.iterdir()) for part in parts_in(folder).values()]
    edges = max(1, lists.num_edges)
    return Report(
        num_parts=parts,
        num_nodes=lists.num_nodes,
        num_edges=lists.num_edges,
        num_training_nodes=int(np.count_nonzero(training)),
        cut_edges=cut,
        cut=cut / edges,
        random_cut=(lists.num_edges - loops) / edges * (1 - 1 / parts),
        parts=list(map(Share, *owned.tolist(), sizes, replicas)),
        warnings=list(_warnings(lists, owned)),
    )


def _warnings(lists: Lists, owned: NDArray[np.int64]) -> Iterator[str]:
    parts = owned.shape[1]
    for kind, amounts in zip(("nodes", "edges", "training nodes"), owned, strict=True):
        part, total = int(amounts.argmax()), int(amounts.sum())
        if amounts[part] * parts > UNEVEN * total:
            cause = f"there are only {total:,} to share"
            if kind == "edges":
                cause = f"a node's edges stay together, and one node has {lists.longest:,}"
            elif amounts[part] > -(-total // parts):
                cause = "evening them out would make another load more uneven"
            yield (
                f"part {part} has {amounts[part] / total:.1%} of the {kind}, over {UNEVEN} times "
                f"its share, since {cause}; fewer parts would be more even"
            )
