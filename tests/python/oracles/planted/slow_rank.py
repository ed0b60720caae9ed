"""Under torchrun, every rank computes for 40 ms, and the last also logs for argv[1] seconds."""

import json
import sys
import time

import torch
import torch.distributed as dist


class Model(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.04)
        return super().forward(x)


dist.init_process_group("gloo")
is_last = dist.get_rank() == dist.get_world_size() - 1
model = torch.nn.parallel.DistributedDataParallel(Model(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
logging = 0.0
for step in range(28):
    began = time.perf_counter()
    time.sleep(float(sys.argv[1]) * is_last)
    logging += time.perf_counter() - began
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    if step == 9:
        start, logging = time.perf_counter(), 0.0
if is_last:
    print(json.dumps({"share": logging / (time.perf_counter() - start)}))
dist.destroy_process_group()
