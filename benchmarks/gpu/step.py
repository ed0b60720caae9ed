"""Epochs of the products shape in bfloat16: Stoker's layers, eager and captured, and PyG's."""

import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric
from torch import Tensor

import stoker
from benchmarks.gpu.size import Size
from benchmarks.step.measure import CLASSES, HEADS
from benchmarks.step.with_pyg import trimmed
from benchmarks.table import Row
from stoker.cli import main
from stoker.importing.named.synthetic import SHAPES

GOAL_SECONDS, GOAL_BUSY = 0.3, 0.95
"""For an epoch of SAGE on an H100."""

# Capture has the most ways to fail, so the others are measured before it.
EAGER, PYG, CAPTURED = WAYS = "eager", "PyG's layers, trimmed", "captured"

Step = Callable[[Any], Tensor]


def step_of(model_name: str, way: str, size: Size) -> Step:
    torch.manual_seed(0)
    library: Any = torch_geometric.nn if way == PYG else stoker.nn
    sizes = SHAPES["products"].num_features, size.hidden, len(size.fanouts), CLASSES
    model = library.GAT(*sizes, heads=HEADS) if model_name == "GAT" else library.GraphSAGE(*sizes)
    optimizer = torch.optim.Adam(model.cuda().parameters(), fused=True)

    def step(batch: Any) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            out = trimmed(model, batch) if way == PYG else model(batch)
            loss = F.cross_entropy(out, batch.y[: batch.batch_size])
        loss.backward()
        optimizer.step()
        return loss.detach()

    return stoker.capture(step) if way == CAPTURED else step


def training(model_name: str, way: str, size: Size) -> tuple[Step, stoker.NeighborLoader]:
    """Stoker's models read the features where they are, so theirs need no gather."""
    return step_of(model_name, way, size), size.loader(gather=way == PYG)


def epoch_seconds(work: Callable[[Any], Any], batches: Iterable[Any], size: Size) -> float:
    """The median, after an epoch in which sizes are learnt and memory is allocated."""
    seconds = []
    for _ in range(1 + size.epochs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for batch in batches:
            work(batch)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def model_rows(model_name: str, size: Size) -> Iterator[Row]:
    for way in WAYS:
        seconds, result = _timed(*training(model_name, way, size), size)
        goal = _against_the_goal(seconds) if (model_name, way) == ("SAGE", CAPTURED) else ("", None)
        yield Row(f"{model_name} epoch, {way}", result, *goal)


def pinned_rows(size: Size) -> Iterator[Row]:
    """If the gather overlaps the step, an epoch takes about as long as the longer of the two."""
    for cached in (0, 0.25):
        loader = size.loader()
        x: Any = loader.data.x
        loader.data.x = table = stoker.Table(x, "host", cache=int(cached * x.nbytes))
        if not table.home.gpu:
            raise RuntimeError("the driver would not pin the features")
        alone = epoch_seconds(lambda _: None, loader, size)
        _, result = _timed(step_of("SAGE", CAPTURED, size), loader, size)
        name = f"SAGE epoch, captured, x pinned and {cached:.0%} cached"
        yield Row(name, f"{result}; the loader alone {alone:.3f} s")


def trainer_rows(size: Size) -> Iterator[Row]:
    """The command's defaults, which include dropout and metrics."""
    flags = f"--amp --device cuda --batch-size {size.batch_size} --hidden {size.hidden}"
    flags += f" --epochs {1 + size.epochs} --fanout {','.join(map(str, size.fanouts))}"
    with tempfile.TemporaryDirectory() as folder:
        run, start = Path(folder, "run"), time.perf_counter()
        try:
            main(["train", str(size.store()), "--out", str(run), *flags.split()])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"stoker train ended with status {stop.code}") from stop
        whole = time.perf_counter() - start
        summary = json.loads((run / "metrics.json").read_text())
    seconds = statistics.median(epoch["seconds"] for epoch in summary["epochs"][1:])
    result = f"{seconds:.3f} s; {whole:.0f} s in all, test accuracy {summary['test_accuracy']:.3f}"
    yield Row("`stoker train --amp` epoch", result, *_against_the_goal(seconds))


def _timed(step: Step, loader: stoker.NeighborLoader, size: Size) -> tuple[float, str]:
    """The loss that follows the epochs should be about the same in every way of running a model."""
    seconds = epoch_seconds(step, loader, size)
    if not math.isfinite(loss := float(step(next(iter(loader))))):
        raise RuntimeError(f"the loss is {loss}")
    if getattr(step, "replays", None) == 0:
        raise RuntimeError("the captured step was never replayed")
    if loader.backend != "cuda":
        raise RuntimeError(f"the loader fell back to the CPU: {loader.plan}")
    milliseconds = 1000 * seconds / len(loader)
    return seconds, f"{seconds:.3f} s, {milliseconds:.2f} ms a step, loss {loss:.2f}"


def _against_the_goal(seconds: float) -> tuple[str, bool]:
    return f"{GOAL_SECONDS} s on an H100", seconds <= GOAL_SECONDS
