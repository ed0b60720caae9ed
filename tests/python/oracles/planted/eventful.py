"""Uses what a profiler could break, prints its result, and ends as argv[1] says."""

import json
import os
import signal
import sys

import torch
from torch.utils.data import DataLoader

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.Dropout()).to("cpu")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
for step, batch in enumerate(DataLoader(torch.randn(24, 3), batch_size=2, shuffle=True)):
    loss = model(batch.to("cpu")).square().mean()
    loss.backward()
    optimizer.step()
    schedule.step()
    if step == 3:  # inside the doctor's own window
        with torch.profiler.profile() as own:
            torch.ones(1).add(1)
names = sorted({event.name for event in own.events()} & {"aten::add"})
print(json.dumps({"loss": loss.item(), "arguments": sys.argv[1:], "own": names}), flush=True)
if sys.argv[1] == "crash":
    raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate 9.00 GiB. {sys.argv}")
if sys.argv[1] == "interrupt":
    os.kill(os.getppid(), signal.SIGINT)
    signal.pause()
