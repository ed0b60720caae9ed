"""Times whole training steps in the same way for every contestant."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.resident import status
from benchmarks.workloads import FANOUTS, load

HIDDEN, HEADS, CLASSES = 256, 4, 47

_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "sage": ("GraphSAGE", {}),
    "gat": ("GAT", {"heads": HEADS}),
    "gatv2": ("GAT", {"heads": HEADS, "v2": True}),
    "gin": ("GIN", {}),
}

# From a batch to its seeds' logits, their labels, and its number of edges.
Forward = Callable[[Any], tuple[Tensor, Tensor, int]]


def arguments() -> dict[str, Any]:
    given: dict[str, Any] = json.loads(sys.argv[1])
    return given


def model_of(library: Any, features: int) -> Any:
    """The model that the arguments name, from `stoker.nn` or from PyG's."""
    kind, options = _MODELS[arguments()["model"]]
    return getattr(library, kind)(features, HIDDEN, len(FANOUTS), CLASSES, **options)


def read_graph() -> dict[str, Tensor]:
    """The arrays in memory, for the peers. The edges are sorted by destination."""
    return {name: load(arguments()["arrays"], name) for name in ("x", "y", "train", "edge_index")}


def measure(
    model: torch.nn.Module, loader: Iterable[Any], forward: Forward, **others: float
) -> None:
    """Prints the figures of a step: loading, forward, backward and Adam.

    The peak is the memory beyond the graph, which the caller has already read.
    """
    optimizer = torch.optim.Adam(model.parameters())
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status("VmHWM")
    batches = iter(loader)

    def step() -> tuple[float, int]:
        start = time.perf_counter()
        logits, labels, edges = forward(next(batches))
        optimizer.zero_grad()
        F.cross_entropy(logits, labels).backward()
        optimizer.step()
        return time.perf_counter() - start, edges

    warm_up, timed = arguments()["warm_up"], arguments()["steps"]
    seconds, edges = zip(*[step() for _ in range(warm_up + timed)][warm_up:], strict=True)
    peak = status("VmHWM") - before
    figures = {
        "seconds": statistics.median(seconds),
        "edges": statistics.mean(edges),
        "peak_bytes": peak,
    }
    print(json.dumps(figures | others))
