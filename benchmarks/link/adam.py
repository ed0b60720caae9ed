"""Times one library's Adam step on a large embedding."""

import json
import statistics
import sys
import time
from typing import Any

import torch

WARM_UP, STEPS = 2, 9


def main(library: str, rows: int, width: int, ids: int) -> None:
    embedding: Any
    optimizer: torch.optim.Optimizer
    if library == "Stoker":
        import stoker

        embedding = stoker.Embedding(torch.zeros(1, width).expand(rows, width))
        optimizer = stoker.optim.Adam([embedding])
    else:
        embedding = torch.nn.Embedding(rows, width, sparse=True, _weight=torch.zeros(rows, width))
        optimizer = torch.optim.SparseAdam(embedding.parameters())
    torch.manual_seed(0)
    gradient, steps, rounds = torch.randn(ids, width), [], []
    for _ in range(WARM_UP + STEPS):
        drawn = torch.randint(rows, (ids,))
        began = time.perf_counter()
        optimizer.zero_grad()
        embedding(drawn).backward(gradient)
        stepping = time.perf_counter()
        optimizer.step()
        steps.append(time.perf_counter() - stepping)
        rounds.append(time.perf_counter() - began)
    print(json.dumps([1000 * statistics.median(times[WARM_UP:]) for times in (steps, rounds)]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
