"""Waits for its data, and leaves files and processes behind. It ends as argv[1] says."""

import atexit
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

ending = sys.argv[1]


class Slow(Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        if ending == "fragile" and get_worker_info():
            raise KeyError("no database in a worker")
        time.sleep(0.01)
        return torch.full((8,), index / 4000)


def tell(news):
    """Through another program, so that no shelter hides it."""
    subprocess.run(["sh", "-c", f"echo {news} >> news"], check=True)


def save(*_):
    tell("saved")


daemon = subprocess.check_output(["sh", "-c", "setsid sleep 100 >/dev/null 2>&1 & echo $!"])
tell(f"{os.getpid()} {int(daemon)}")
Path(f"logs-{os.environ.get('RANK', 0)}").mkdir()  # fails if an earlier run has left it
model = torch.nn.Linear(8, 1)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
if ending != "short":
    atexit.register(save)
    signal.signal(signal.SIGTERM, save)
    signal.signal(signal.SIGINT, save)
for step, batch in enumerate(DataLoader(Slow(), batch_size=4), 1):
    model(batch).sum().backward()
    if "RANK" in os.environ:
        torch.distributed.all_reduce(model.weight.grad)
    model.weight.data -= 1e-3 * model.weight.grad  # an optimiser would take seconds to import
    torch.save(model.state_dict(), "best.pt")
    if step == 8 and ending == "short":
        break
    if step == 3 and ending == "interrupt":
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(100)
