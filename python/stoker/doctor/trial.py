"""Trains a tiny network on each GPU, and prints a `Machine` as JSON after each.

It is a process of its own because CUDA can hang or crash on the very machines that need checking.
"""

import json
import time
from dataclasses import asdict

import torch

from stoker._native.engine import core
from stoker.doctor.evidence import Machine, Trial

_LOAD_SECONDS = 1.5  # long enough for clocks and links to wake, and for readings to see them
_MATRIX_SIZE = 2048
_LEARNED_LOSS_RATIO = 0.5
# A tenth of what the slowest supported multiprocessor does: 64 multiply-adds a cycle at 1 GHz.
_LEAST_TERAFLOPS_PER_MULTIPROCESSOR = 0.0128


def try_device(device: torch.device, seconds: float = _LOAD_SECONDS) -> Trial:
    trial = Trial(str(device))
    try:
        if device.type == "cuda":
            properties = torch.cuda.get_device_properties(device)
            trial.name = properties.name
            count = properties.multi_processor_count
            trial.least_teraflops = count * _LEAST_TERAFLOPS_PER_MULTIPROCESSOR
            trial.why_no_kernels = core.why_no_kernels(device.index) or None
        first, last = _train(device)
        if not last < _LEARNED_LOSS_RATIO * first:
            trial.error = (
                f"a tiny network did not learn: its loss went from {first:.3g} to {last:.3g}"
            )
        trial.teraflops = _multiply(device, seconds)
    except RuntimeError as error:
        trial.error = str(error).partition("\n")[0]
    return trial


def _train(device: torch.device) -> tuple[float, float]:
    """The first loss and the last."""
    torch.manual_seed(0)
    x = torch.randn(512, 32, device=device)
    y = x @ torch.randn(32, 1, device=device)
    layers = torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for _ in range(50):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[0], losses[-1]


def _multiply(device: torch.device, seconds: float) -> float:
    """The best of several rounds, in TFLOP/s."""
    size, repeats = (_MATRIX_SIZE, 20) if device.type == "cuda" else (_MATRIX_SIZE // 8, 2)
    x = torch.randn(size, size, device=device)
    best, deadline = 0.0, time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        for _ in range(repeats):
            product = x @ x
        product[0, 0].item()
        best = max(best, 2 * repeats * size**3 / (time.perf_counter() - start) / 1e12)
    return best


def main() -> None:
    machine = Machine(
        str(torch.__version__),
        torch.version.cuda,
        core.built_with_cuda(),
        threads=torch.get_num_threads(),
    )
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # the second from a build without CUDA
        machine.error = str(error).partition("\n")[0]
    print(json.dumps(asdict(machine)), flush=True)
    for index in range(0 if machine.error else torch.cuda.device_count()):
        machine.trials.append(try_device(torch.device("cuda", index)))
        print(json.dumps(asdict(machine)), flush=True)


if __name__ == "__main__":
    main()
