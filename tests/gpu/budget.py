"""`make gpu-budget`: what one steady training step asks of the simulated GPU, as JSON.

A step has ogbn-products' widths and fanouts, and runs in bfloat16 with the loss and fused Adam. The
loader is counted apart from every step. Name some parts to count only those; `--calls` also lists
their launches, copies and waits by operation.
"""

import argparse
import functools
import json
import sys
from itertools import islice

import torch
import torch.nn.functional as F
import torch_geometric
from torch_geometric.data import Data

import stoker
from benchmarks.step.with_pyg import trimmed
from oracles.simulator import recording

# Few enough rows to simulate, and enough that torch chooses the kernels of batches of 1,024.
NODES, DEGREE, BATCH_SIZE = 12_000, 16, 320
FEATURES, HIDDEN, CLASSES, HEADS, FANOUTS = 100, 256, 47, 4, [15, 10, 5]
SIZES = FEATURES, HIDDEN, len(FANOUTS), CLASSES
WARM_UP = 1  # steps, in which an optimiser makes its state
MOST_CALLS = 8  # before a captured step replays


@functools.cache
def graph():
    random = torch.Generator().manual_seed(0)
    return Data(
        x=torch.randn(NODES, FEATURES, generator=random),
        y=torch.randint(CLASSES, (NODES,), generator=random),
        edge_index=torch.randint(NODES, (2, NODES * DEGREE), generator=random),
    )


def batches(gather):
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "seed": 0, "device": "cuda"}
    loader = stoker.NeighborLoader(graph(), FANOUTS, gather=gather, **options)
    assert loader.backend == "cuda", loader.plan
    return iter(loader)


def step_of(model, forward=torch.nn.Module.__call__):
    optimizer = torch.optim.Adam(model.cuda().parameters(), fused=True)

    def step(batch):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(forward(model, batch), batch.y[: batch.batch_size])
        loss.backward()
        optimizer.step()
        return loss

    return step


def record_loader():
    supply = batches(gather=True)
    for _ in range(WARM_UP):
        next(supply)
    with recording() as record:
        next(supply)
    return record


def record_step(step, gather=False):
    """Stoker's models read the features where they are, so theirs need no gather."""
    supply = batches(gather)
    for _ in range(WARM_UP):
        step(next(supply))
    batch = next(supply)
    with recording() as record:
        step(batch)
    return record


def record_replay(step):
    step = stoker.capture(step)
    for batch in islice(batches(gather=False), MOST_CALLS):
        with recording() as record:
            step(batch)
        if step.replays:
            return record
    raise RuntimeError(f"no call of {MOST_CALLS} was a replay. {step.why_eager}")


def sage():
    return step_of(stoker.nn.GraphSAGE(*SIZES))


def gat():
    return step_of(stoker.nn.GAT(*SIZES, heads=HEADS))


def pyg_sage():
    return step_of(torch_geometric.nn.GraphSAGE(*SIZES), trimmed)


PARTS = {
    "loader": record_loader,
    "sage": lambda: record_step(sage()),
    "gat": lambda: record_step(gat()),
    "pyg_sage": lambda: record_step(pyg_sage(), gather=True),
    "sage_captured": lambda: record_replay(sage()),
    "gat_captured": lambda: record_replay(gat()),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--calls", action="store_true")
    given = parser.parse_args()
    if unknown := sorted(set(given.parts) - set(PARTS)):
        parser.error(f"{unknown[0]} is no part; choose from {', '.join(PARTS)}")
    counts = {}
    for name in given.parts or PARTS:
        record = PARTS[name]()
        counts[name] = record.counts()
        if given.calls:
            print(name, record, sep="\n", file=sys.stderr)
    print(json.dumps(counts, indent=2))


if __name__ == "__main__":
    main()
