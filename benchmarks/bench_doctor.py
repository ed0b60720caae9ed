"""What profiling adds to a step, and what diagnosing a large trace takes."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.bench_monitor import cost_of
from benchmarks.table import Row, print_table

_TRACE_BYTES = 500_000_000
_WARM_UP_STEPS = 10


def overhead(device: str, width: int, batch_size: int, rounds: int = 40, steps: int = 80) -> Row:
    """Rounds with and without the profiler take turns, and each pair gives one difference.

    The timed part of 80 steps holds at least one reading of the host and the GPUs.
    """
    import torch

    import stoker

    layers = [m for _ in range(10) for m in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    batches: Any = [torch.randn(batch_size, width, device=device)] * steps
    loader = torch.utils.data.DataLoader(batches, batch_size=None)

    def step_seconds(profiled: bool) -> float:
        ends = []
        with stoker.profile() if profiled else nullcontext():
            for batch in loader:
                optimizer.zero_grad()
                with stoker.scope("model") if profiled else nullcontext():
                    loss = model(batch.to(device)).sum()
                loss.backward()
                optimizer.step()
                loss.item()
                ends.append(time.perf_counter())
        timed = ends[_WARM_UP_STEPS:]
        return (timed[-1] - timed[0]) / (len(timed) - 1)  # a mean: some work comes in batches

    orders = [(False, True), (True, False)] * (rounds // 2)
    pairs = [{profiled: step_seconds(profiled) for profiled in order} for order in orders]
    step = median(pair[False] for pair in pairs)
    added = median(pair[True] - pair[False] for pair in pairs)
    result = f"{added * 1e6:.0f} µs on {step * 1e3:.1f} ms; {added / 0.01:.1%} of 10 ms"
    return Row(f"Profiling a step on {device}", result, "under 2% of 10 ms", added < 0.0002)


def _events() -> Iterator[dict[str, Any]]:
    """As dense as traces come: short names, and a Python frame around every launch."""
    for launch in range(sys.maxsize):
        start = 1.7e12 + 20 * launch
        if launch % 500 == 0:
            name = f"ProfilerStep#{launch // 500}"
            yield {"ph": "X", "cat": "user_annotation", "name": name, "ts": start, "dur": 10_000}
        for category, name in (
            ("python_function", f"train.py({launch % 300}): forward"),
            ("cpu_op", "aten::add"),
            ("cuda_runtime", "cudaLaunchKernel" if launch % 100 else "cudaStreamSynchronize"),
            ("kernel", "add_kernel"),
        ):
            where = {"pid": 0, "tid": 7, "ts": start, "dur": 8.5}
            yield {"ph": "X", "cat": category, "name": name, **where, "args": {"id": launch}}


def large_trace() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        with path.open("w") as file:
            size, count, events = file.write('{"traceEvents": [{}'), 0, _events()
            while size < _TRACE_BYTES:
                size += file.write(f",\n{json.dumps(next(events))}")
                count += 1
            file.write("]}")
        seconds, gibibytes = cost_of(sys.executable, "-m", "stoker", "doctor", path)
    measure = f"`stoker doctor` on a 500 MB trace ({count / 1e6:.1f} million events)"
    return Row(measure, f"{seconds:.0f} s, {gibibytes:.2f} GiB", "under 1 GiB", gibibytes < 1)


if __name__ == "__main__":
    # The trace comes first, as a child's peak memory starts from its parent's.
    print_table([large_trace(), overhead("cpu", width=256, batch_size=256)])
