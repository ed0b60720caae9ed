"""Trains on the GPU with the fault argv[1], or with its fix if argv[2] is "fixed"."""

import os
import sys
import time
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

WARM_UP = 12  # steps, which include those that the doctor traces


def step_seconds(fault, broken):
    planted = fault if broken else None
    device = "cpu" if planted == "not-on-gpu" else "cuda"
    width, depth, rows, steps = 4096, 4, 4096, 48
    if planted in ("launch-bound", "not-on-gpu"):
        width, depth, rows, steps = 16, 200, 16, 112
    elif fault == "sync-bound":
        width, depth, rows = 1024, 60, 2048
    elif fault == "communication-bound":
        width, depth, rows = 8192, 4, 16
    model = nn.Sequential(*(nn.Linear(width, width, device=device) for _ in range(depth)))
    x = torch.randn(rows, width, device=device)
    if planted == "sync-bound":
        for layer in model:
            layer.register_forward_hook(log)
    if planted == "idle-gpus":
        model = nn.DataParallel(model)
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    extra = torch.ones(64 << 20) if planted == "transfer-bound" else torch.ones(1, device=device)

    def read(_):
        time.sleep(0.05 * (planted == "input-bound"))
        return torch.ones(1)

    marks = []
    for step, _ in enumerate(DataLoader(range(steps), collate_fn=read), 1):
        extra.to(device)
        if planted == "memory-pressure" and step == 20:
            torch.empty(1 << 40, device=device)
        for micro in range(8 if fault == "communication-bound" else 1):
            skips = fault == "communication-bound" and not broken and micro < 7
            with model.no_sync() if skips else nullcontext():
                model(x).sum().backward()
        optimizer.step()
        if step in (WARM_UP, steps):
            torch.cuda.synchronize()
            marks.append(time.perf_counter())
    return (marks[1] - marks[0]) / (steps - WARM_UP)


def log(_module, _inputs, output):
    output.sum().item()
    time.sleep(0.0004)


if __name__ == "__main__":
    if "RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
    step_seconds(sys.argv[1], sys.argv[2] != "fixed")
