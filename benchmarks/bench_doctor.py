"""What profiling adds to a step, what diagnosing a large trace takes, and if trials are true."""

import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.bench_monitor import cost_of
from benchmarks.peers import ROOT, python_of
from benchmarks.table import Row, print_table
from stoker.profiler.timeline import STEPS_IN_A_TALLY

_TRACE_BYTES = 500_000_000
_SETTLING_STEPS = 2  # Python specialises its code anew after hooks come or go
_PLANTED_SECONDS = 100e-6
_READING_SECONDS = 4
_HEALTHY = """
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(6)))
optimizer = torch.optim.SGD(model.parameters(), lr=0)
loader = torch.utils.data.DataLoader(torch.rand(20_000, 512), batch_size=512, shuffle=True)
for _ in range(100):
    for batch in loader:
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()
"""


class _Turn(NamedTuple):
    """Seconds a step."""

    whole: float
    rest: float


class _Arithmetic:
    """Adds up the time inside torch's own work, within whatever the profiler puts around it."""

    seconds = 0.0

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self.begin()
            result = function(*args, **kwargs)
            self.end()
            return result

        return wrapper

    def begin(self, *_: object) -> None:
        self.seconds -= time.perf_counter()

    def end(self, *_: object) -> None:
        self.seconds += time.perf_counter()


def overhead(device: str, width: int, batch_size: int, rounds: int = 200) -> list[Row]:
    """Each round has three short turns, in a random order: plain, profiled, and with a
    planted cost of 1%, which shows what the method resolves. One profiler lasts through all.

    On a shared machine the arithmetic varies by 10% from one turn to the next, which would bury
    the difference. So the figure is of the rest of the step, where all of the profiler's code runs,
    from caches that the arithmetic has emptied. Whole steps are compared too, as a check. The
    monitor's thread reads too seldom for a turn, so all of its CPU time is added.
    """
    import torch

    import stoker
    from stoker.profiler.tracker import Tracker

    layers = [m for _ in range(10) for m in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    steps = _SETTLING_STEPS + STEPS_IN_A_TALLY  # so that each turn times one tally
    batches: Any = [torch.randn(batch_size, width, device=device)] * steps
    loader, tracker = torch.utils.data.DataLoader(batches, batch_size=None), Tracker()
    arithmetic = _Arithmetic()
    for layer in layers:
        layer.forward = arithmetic.timed(layer.forward)  # type: ignore[method-assign]
    optimizer.register_step_pre_hook(arithmetic.begin)
    optimizer.register_step_post_hook(arithmetic.end)

    def take(turn: str) -> _Turn:
        marks = []
        if turn == "profiled":
            tracker.start()
        for batch in loader:
            optimizer.zero_grad()
            with stoker.scope("model") if turn == "profiled" else nullcontext():
                loss = model(batch.to(device)).sum()
            loss.backward()
            optimizer.step()
            arithmetic.timed(loss.item)()  # where a GPU is waited for
            until = time.perf_counter() + _PLANTED_SECONDS * (turn == "planted")
            while (now := time.perf_counter()) < until:
                pass
            marks.append(_Turn(now, now - arithmetic.seconds))
        tracker.abandon()
        ends = zip(marks[-1], marks[_SETTLING_STEPS - 1], strict=True)
        return _Turn(*((last - first) / STEPS_IN_A_TALLY for last, first in ends))

    turns, shuffle = ("plain", "profiled", "planted"), random.Random(0).sample
    with patch("torch.autograd.backward", arithmetic.timed(torch.autograd.backward)):
        times = [{turn: take(turn) for turn in shuffle(turns, 3)} for _ in range(rounds)]
    assert tracker.steps == rounds * steps

    def added(turn: str) -> tuple[float, str]:
        rest, error = _median_and_error([one[turn].rest - one["plain"].rest for one in times])
        whole, wider = _median_and_error([one[turn].whole - one["plain"].whole for one in times])
        return rest, (
            f"{rest * 1e6:.0f} ± {error * 1e6:.0f} µs "
            f"(by whole steps, {whole * 1e6:.0f} ± {wider * 1e6:.0f})"
        )

    step = median(one["plain"].whole for one in times)
    (hooks, text), readings = added("profiled"), _share_of_a_core_for_readings()
    share = hooks / 0.01 + readings
    result = f"{text} on {step * 1e3:.1f} ms; with the readings, {share:.1%} of 10 ms"
    return [
        Row(f"Profiling a step on {device}", result, "under 2% of 10 ms", share < 0.02),
        Row(f"The same measure of a planted {_PLANTED_SECONDS * 1e6:.0f} µs", added("planted")[1]),
    ]


def _median_and_error(values: list[float]) -> tuple[float, float]:
    """The error is half of the median's 95% interval, which holds for any distribution."""
    ordered = sorted(values)
    outside = max(0, math.floor(len(values) / 2 - 0.98 * math.sqrt(len(values))))
    return median(values), (ordered[-1 - outside] - ordered[outside]) / 2


def _share_of_a_core_for_readings() -> float:
    import stoker

    with stoker.profile():
        time.sleep(0.25)  # for the first reading, and for torch's threads to stop spinning
        before = time.process_time()
        time.sleep(_READING_SECONDS)
        return (time.process_time() - before) / _READING_SECONDS


def _tried(*command: str | Path) -> dict[str, Any]:
    doctor = sys.executable, "-m", "stoker", "doctor", "--try", "--json", "--"
    found: dict[str, Any] = json.loads(subprocess.check_output([*doctor, *map(str, command)]))
    return found


def starved_script() -> Row:
    """PyG's sampler runs only in its own environment, which is given a copy of Stoker."""
    from stoker._native import telemetry

    command = [str(python_of("pyg")), str(ROOT / "examples/starved_gnn.py")]
    found = _tried(*command)
    [trial] = [one for one in found["trials"] if one["fix"] == "stoker-run"]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "python/stoker", copy := Path(folder, "stoker"))
        shutil.copytree(Path(telemetry.__file__).parent, copy / "_native", dirs_exist_ok=True)

        def epoch(*prefix: str) -> float:
            variables = os.environ | {"PYTHONPATH": folder}
            output = subprocess.check_output([*prefix, *command], env=variables, text=True)
            return float(re.findall(r"took (\S+) s", output)[0])

        full = median(epoch() / epoch(sys.executable, "-m", "stoker", "run") for _ in range(3))
    return Row(
        "`--try` on `starved_gnn.py`: the speed-up of `stoker run`",
        f"{trial['speedup']:.2f}×, and {full:.2f}× for an epoch; advice: {found['recommended']}",
        "within 20%",
        "stoker" in (found["recommended"] or "") and abs(trial["speedup"] / full - 1) < 0.2,
    )


def healthy_script() -> Row:
    found = _tried(sys.executable, "-c", _HEALTHY)
    gains = ", ".join(f"{one['fix']} {one['speedup']:.2f}×" for one in found["trials"])
    result = f"it advises {found['recommended'] or 'nothing'} ({gains})"
    return Row("`--try` on a healthy script", result, "nothing", not found["recommended"])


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
    rows = [large_trace(), *overhead("cpu", width=256, batch_size=256)]
    print_table([*rows, starved_script(), healthy_script()])
