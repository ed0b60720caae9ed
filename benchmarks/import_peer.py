"""The two halves of the import benchmark's peer, each run in the environment that suits it best."""

import json
import resource
import sys
import time

import numpy as np


def read(csv: str, engine: str, array: str) -> tuple[float, float]:
    start = time.perf_counter()
    import pandas

    imported = time.perf_counter()
    edge_index = pandas.read_csv(csv, engine=engine).to_numpy().T
    seconds = time.perf_counter() - imported
    np.save(array, edge_index)
    return seconds, imported - start


def convert(array: str) -> tuple[float, float]:
    start = time.perf_counter()
    import torch
    from torch_geometric.data import Data
    from torch_geometric.sampler.utils import to_csc

    importing = time.perf_counter() - start
    edge_index = torch.from_numpy(np.load(array))
    start = time.perf_counter()
    to_csc(Data(edge_index=edge_index, num_nodes=int(edge_index.max()) + 1))
    return time.perf_counter() - start, importing


if __name__ == "__main__":
    arguments = json.loads(sys.argv[1])
    work, imports = read(**arguments) if "csv" in arguments else convert(**arguments)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    print(json.dumps([work + imports, peak_bytes, imports]))
