"""A SAGE epoch of the products shape on a GPU: Stoker's layers and PyG's, on the same batches."""

import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.models import GraphSAGE

import stoker
from benchmarks import workloads
from benchmarks.step.measure import CLASSES, HIDDEN
from benchmarks.step.with_pyg import trimmed
from benchmarks.table import Row, print_table
from benchmarks.workloads import BATCH_SIZE, FANOUTS

_TARGET_SECONDS, _TARGET_BUSY = 0.6, 0.9
_PROFILED_STEPS = 30


def trainer(
    model: torch.nn.Module, forward: Callable[[Any, Any], Tensor], loader: Any, amp: bool
) -> Callable[[int | None], float]:
    """Returns a function that trains on an epoch's first batches, and gives the seconds."""
    optimizer = torch.optim.Adam(model.cuda().parameters(), fused=True)

    def train(steps: int | None) -> float:
        loader.set_epoch(0)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for batch in islice(loader, steps):
            with torch.autocast("cuda", torch.bfloat16, amp):
                loss = F.cross_entropy(forward(model, batch), batch.y[: batch.batch_size])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    return train


def busy_share(train: Callable[[int], float]) -> float:
    """How much of the time something runs on any stream. The profiler slows the host a little."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds = train(_PROFILED_STEPS)
    kernels = [e.time_range for e in profile.events() if e.device_type.name == "CUDA"]
    busy = reached = 0.0
    for start, end in sorted((kernel.start, kernel.end) for kernel in kernels):
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy / 1e6 / seconds


def rows() -> list[Row]:
    graph = stoker.open(workloads.store("products"))
    attributes = graph.nodes.attributes
    graph.nodes.attributes = {name: attributes[name] for name in ("x", "y")}
    options: dict[str, Any] = {"batch_size": BATCH_SIZE, "shuffle": True, "seed": 0}
    loader = stoker.NeighborLoader(
        graph, FANOUTS, attributes["train_mask"], device="cuda", **options
    )
    if loader.backend != "cuda":
        raise RuntimeError(f"the loader fell back to the CPU: {loader.plan}")
    sizes = attributes["x"].size(1), HIDDEN, len(FANOUTS), CLASSES
    found = []
    for amp, precision in ((False, "float32"), (True, "bfloat16")):
        loader.gather = False
        ours = trainer(stoker.nn.GraphSAGE(*sizes), torch.nn.Module.__call__, loader, amp)
        _, seconds, _ = sorted(ours(None) for _ in range(3))
        busy = busy_share(ours)
        loader.gather = True
        theirs = trainer(GraphSAGE(*sizes), trimmed, loader, amp)
        _, pyg_seconds, _ = sorted(theirs(None) for _ in range(3))
        name = f"SAGE epoch, {precision}, no padding"
        result = f"{seconds:.2f} s, GPU busy {busy:.0%}"
        met = seconds <= _TARGET_SECONDS and busy >= _TARGET_BUSY
        target = f"{_TARGET_SECONDS} s, {_TARGET_BUSY:.0%} on an H100"
        found.append(Row(name, result, target, met) if amp else Row(name, result))
        found.append(Row(f"{name}: PyG's layers, trimmed", f"{pyg_seconds:.2f} s"))
    return found


if __name__ == "__main__":
    print_table(rows())
