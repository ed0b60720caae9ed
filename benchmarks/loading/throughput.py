"""Times one library's loader on one graph."""

import json
import statistics
import sys
import time
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from benchmarks.loading.loaders import BUILDERS
from benchmarks.workloads import load

# Workers deliver in bursts, so a sample is the mean of a window of batches.
WINDOW = 4
FEWEST_WINDOWS = 7
SECONDS = 1.5
WARM_UP_SECONDS = 2


def milliseconds_per_batch(
    batches: Iterable[Any], fewest: int = FEWEST_WINDOWS
) -> tuple[float, Any]:
    """The median over windows, once pools, queues and pages have settled; and the last batch."""
    ends: list[float] = []
    warm = time.perf_counter() + WARM_UP_SECONDS
    for index, batch in enumerate(batches, 1):  # noqa: B007
        if index % WINDOW == 0 and time.perf_counter() > warm:
            ends.append(time.perf_counter())
            if len(ends) > fewest and ends[-1] - ends[0] > SECONDS:
                break
    windows = [later - earlier for earlier, later in pairwise(ends)]
    return 1000 * statistics.median(windows) / WINDOW, batch


def main(
    library: str, folder: str, cases: list[tuple[list[int], bool]], workers: list[int]
) -> None:
    attributes = {key: load(folder, key) for key in ("x", "y")}
    make = BUILDERS[library](
        load(folder, "edge_index"), len(attributes["x"]), load(folder, "train")
    )
    results = []
    for fanouts, gather in cases:
        trials = []
        for count in workers:
            loader, measure = make(fanouts, attributes if gather else {}, count)
            milliseconds, batch = milliseconds_per_batch(loader)
            trials.append((milliseconds, count, *measure(batch)))
            del loader, batch
        results.append(dict(zip(("ms", "workers", "nodes", "edges"), min(trials), strict=True)))
    print(json.dumps(results))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
