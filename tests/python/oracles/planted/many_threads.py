"""Keeps one core once torch has started, whose pool then spins as it does under a quota."""

import json
import os
import time

import torch

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
x = torch.randn(4096, 64)
for step in range(30):
    model(x).sum().backward()
    optimizer.step()
    if step == 7:
        start, cpu = time.perf_counter(), time.thread_time()
print(json.dumps({"share": 1 - (time.thread_time() - cpu) / (time.perf_counter() - start)}))
