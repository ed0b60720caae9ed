"""Trains in every placement under `torch.cuda._sanitizer`, and prints the races it finds as JSON.

This is a script because the sanitizer cannot be turned off again. It does not see Stoker's kernels,
but takes the allocation of their results, on the same stream, for a write.
"""

import json

import torch
import torch.nn.functional as F
from torch.cuda import _sanitizer

import stoker
from oracles.batches import random_data
from oracles.streams import PLACEMENTS, without_waits_on


def train(loader):
    model = stoker.nn.GraphSAGE(256, 8, 2, 7).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for batch in loader:
        F.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()


def read(loader):
    """Unlike training, this cannot fault on a batch that is not yet written."""
    for batch in loader:
        batch.x.sum()


def first_race(use, budgets):
    data = random_data(0, 3000, 30_000, 256)
    del data.edge_attr
    options = {"batch_size": 32, "seed": 0, "device": "cuda"} | budgets
    try:
        use(stoker.NeighborLoader(data, [3, 3], torch.arange(96), **options))
    except _sanitizer.CUDASanitizerErrors as found:
        return str(found.errors[0])
    finally:
        torch.cuda.synchronize()
    return ""


def races(use):
    return {name: first_race(use, budgets) for name, (budgets, _) in PLACEMENTS.items()}


if __name__ == "__main__":
    _sanitizer.enable_cuda_sanitizer()
    intact = races(train)
    with without_waits_on(torch.cuda.current_stream()):
        print(json.dumps({"as it is": intact, "without the wait": races(read)}))
