"""Trains on the GPU with the fault argv[1], or with its fix if argv[2] is "fixed".

It prints the time of a step, so that a fault's cost is the difference between two runs.
"""

import json
import os
import sys
import time
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

fault, broken = sys.argv[1], sys.argv[2] != "fixed"
planted = fault if broken else None
if "RANK" in os.environ:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
device = "cpu" if planted == "not-on-gpu" else "cuda"

width, depth, rows = 4096, 4, 4096
if planted in ("launch-bound", "not-on-gpu"):
    width, depth, rows = 16, 200, 16
elif fault == "sync-bound":
    width, depth, rows = 1024, 60, 2048
elif fault == "communication-bound":
    width, depth, rows = 8192, 4, 16
model = nn.Sequential(*(nn.Linear(width, width) for _ in range(depth))).to(device)
x = torch.randn(rows, width, device=device)
if planted == "sync-bound":

    def log(_module, _inputs, output):
        output.sum().item()
        time.sleep(0.0004)

    for layer in model:
        layer.register_forward_hook(log)
if planted == "idle-gpus":
    model = nn.DataParallel(model)
if dist.is_initialized():
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
extra = torch.ones(128 << 20) if fault == "transfer-bound" else torch.ones(1, device=device)
extra = extra if broken else extra.to(device)


def read(_):
    time.sleep(0.1 * (fault == "input-bound"))
    return torch.ones(1)


marks = []
workers = 16 if fault == "input-bound" and not broken else 0
for step, _ in enumerate(DataLoader(range(112), collate_fn=read, num_workers=workers)):
    extra.to(device)
    if planted == "memory-pressure" and step == 20:
        torch.empty(1 << 40, device=device)
    for micro in range(8 if fault == "communication-bound" else 1):
        skips = fault == "communication-bound" and not broken and micro < 7
        with model.no_sync() if skips else nullcontext():
            model(x).sum().backward()
    optimizer.step()
    if step in (15, 111):
        torch.cuda.synchronize()
        marks.append(time.perf_counter())
print(json.dumps({"step": (marks[1] - marks[0]) / 96}))
