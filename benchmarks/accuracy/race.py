"""Times a recipe to a validation accuracy, in the same way for every contestant.

Validation would give a loader time to work ahead. So runs that validate find the number of steps,
and a run that does not is timed.
"""

import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.step.measure import arguments

SEEDS = 0, 1, 2
VALIDATION_NODES = 4096
_MOST_STEPS = 400
_CHECKS_PER_DOUBLING = 12


class Contestant(NamedTuple):
    model: torch.nn.Module
    loader_of: Callable[[Tensor, int], Iterable[Any]]
    """From seeds and a batch size."""
    forward: Callable[[Any], tuple[Tensor, Tensor]]
    """From a batch to its seeds' logits and labels."""


def race(enter: Callable[[], Contestant], train: Tensor, val: Tensor) -> None:
    """Prints each seed's steps, and the seconds for their median with all that `enter` prepares."""
    given = arguments()
    order = torch.randperm(len(val), generator=torch.Generator().manual_seed(0))
    val = val[order[:VALIDATION_NODES]]

    def steps(seed: int) -> Iterator[Contestant]:
        torch.manual_seed(seed)
        model, loader_of, forward = contestant = enter()
        optimizer = torch.optim.Adam(
            model.parameters(), given["lr"], weight_decay=given["weight_decay"]
        )
        for batch in chain.from_iterable(repeat(loader_of(train, given["batch_size"]))):
            model.train()
            optimizer.zero_grad()
            F.cross_entropy(*forward(batch)).backward()
            optimizer.step()
            yield contestant

    def needed(seed: int) -> int:
        due, batch = 1, None
        for number, (model, loader_of, forward) in enumerate(islice(steps(seed), _MOST_STEPS), 1):
            if number < due:
                continue
            due = number + 1 + number // _CHECKS_PER_DOUBLING
            batch = next(iter(loader_of(val, len(val)))) if batch is None else batch
            model.eval()
            with torch.no_grad():
                logits, labels = forward(batch)
            right = logits.argmax(1) == labels
            if right.float().mean() >= given["target"]:
                return number
        return _MOST_STEPS + 1

    counts = given.get("counts") or [needed(seed) for seed in SEEDS]
    count, seconds = int(statistics.median(counts)), None
    if count <= _MOST_STEPS:
        for _ in islice(steps(SEEDS[0]), 2):  # A process's first steps are slow.
            pass
        start = time.perf_counter()
        for _ in islice(steps(SEEDS[0]), count):
            seconds = time.perf_counter() - start
    print(json.dumps({"counts": counts, "seconds": seconds}))
