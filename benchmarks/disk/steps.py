"""Times training steps, and the part of each that waits for its batch."""

import json
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.step.measure import arguments

CLASSES = 172


def measure(
    model: torch.nn.Module,
    loader: Iterable[Any],
    forward: Callable[[Any], tuple[Tensor, Tensor]],
    note: str,
) -> None:
    """Gives means, since a median would hide a stall that comes once in many steps."""
    optimizer = torch.optim.Adam(model.parameters())
    batches = iter(loader)

    def step() -> tuple[float, float]:
        began = time.perf_counter()
        batch = next(batches)
        waited = time.perf_counter() - began
        optimizer.zero_grad()
        F.cross_entropy(*forward(batch)).backward()
        optimizer.step()
        return time.perf_counter() - began, waited

    seconds, waited = zip(*[step() for _ in range(1 + arguments()["steps"])], strict=True)
    means = {"seconds": statistics.mean(seconds[1:]), "waited": statistics.mean(waited[1:])}
    print(json.dumps(means | {"first": waited[0], "note": note}))
