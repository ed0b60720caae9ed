"""Measures time and memory from an unsorted `edge_index` to the first batch."""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

from torch_geometric.data import Data

from benchmarks.resident import status
from benchmarks.workloads import BATCH_SIZE, load


def main(module: str, folder: str, edges: str, fanouts: list[int]) -> None:
    loader_class = import_module(module).NeighborLoader
    data = Data(x=load(folder, "x"), y=load(folder, "y"), edge_index=load(edges, "edge_index"))
    train = load(folder, "train")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    inputs, began = status("VmRSS"), time.perf_counter()
    batches = iter(loader_class(data, fanouts, train, batch_size=BATCH_SIZE, shuffle=True))
    next(batches)
    print(json.dumps({"seconds": time.perf_counter() - began, "bytes": status("VmHWM") - inputs}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
