"""Times the loader alone and then training steps, and digests every batch."""

import json
import resource
import time
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F

import stoker
from benchmarks.step.measure import HIDDEN, arguments
from benchmarks.workloads import BATCH_SIZE, FANOUTS
from stoker._native.engine.table import read_totals


def _usage() -> tuple[float, int, int]:
    return time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_majflt, read_totals()[0]


def _per_batch(batches: Iterator[Any], count: int, use: Callable[[Any], Any]) -> dict[str, float]:
    """Means, since batches arrive in bursts. The first few only fill the pipeline."""
    for batch in islice(batches, 3):
        use(batch)
    before = _usage()
    for batch in islice(batches, count):
        use(batch)
    spent = ((after - then) / count for after, then in zip(_usage(), before, strict=True))
    return dict(zip(("seconds", "faults", "reads"), spent, strict=True))


def main() -> None:
    given = arguments()
    graph = stoker.open(given["store"])
    attributes = graph.nodes.attributes
    graph.nodes.attributes = {"x": attributes["x"]}
    seeds = attributes["train_mask"].nonzero().view(-1)
    labels = attributes["y"][seeds]
    options: dict[str, Any] = {
        "shuffle": True,
        "seed": 0,
        "device": "cpu",
        "memory": given["memory"],
    }
    loader = stoker.NeighborLoader(graph, FANOUTS, seeds, batch_size=BATCH_SIZE, **options)
    model = stoker.nn.GraphSAGE(
        attributes["x"].size(1), HIDDEN, len(FANOUTS), int(labels.max()) + 1
    )
    optimizer = torch.optim.Adam(model.parameters())
    digests = []

    def digest(batch: Any) -> None:
        arrays = batch.n_id, batch.e_id, batch.edge_index, batch.x
        digests.append([zlib.crc32(array.numpy().data) for array in arrays])

    def step(batch: Any) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), labels[batch.input_id]).backward()
        optimizer.step()

    began = time.perf_counter()
    batches = iter(loader)
    digest(next(batches))
    first = time.perf_counter() - began
    _per_batch(batches, given["steps"], digest)
    alone = _per_batch(batches, given["steps"], len)
    steps = _per_batch(batches, given["steps"], step)
    print(json.dumps(steps | {"alone": alone["seconds"], "first": first, "digests": digests}))


if __name__ == "__main__":
    main()
