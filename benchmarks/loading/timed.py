"""Times one library's batches by time, from edges that are sorted by destination and time."""

import json
import sys
from importlib import import_module
from itertools import chain, repeat

import torch
from torch import Tensor

from benchmarks.loading.loaders import Loader
from benchmarks.loading.throughput import FEWEST_WINDOWS, milliseconds_per_batch
from benchmarks.workloads import BATCH_SIZE, load


def pyg_style(
    module: str, graph: dict[str, Tensor], fanouts: list[int], strategy: str, workers: int
) -> Loader:
    from torch_geometric.data import Data

    edges = graph["edge_index"]
    data = Data(edge_index=edges, time=graph["time"], num_nodes=int(edges.max()) + 1)
    loader = import_module(module).NeighborLoader(
        data,
        fanouts,
        graph["train"],
        graph["train_time"],
        time_attr="time",
        temporal_strategy=strategy,
        is_sorted=True,
        batch_size=BATCH_SIZE,
        shuffle=True,
        num_workers=workers,
    )
    return chain.from_iterable(repeat(loader)), lambda batch: (len(batch.n_id), len(batch.e_id))


def graphbolt(graph: dict[str, Tensor], fanouts: list[int], workers: int) -> Loader:
    """It takes edges before the seed's time, and gives neither their ids nor their times."""
    from dgl import graphbolt

    sources, targets = graph["edge_index"]
    offsets = torch.searchsorted(targets, torch.arange(int(graph["edge_index"].max()) + 2))
    csc = graphbolt.fused_csc_sampling_graph(
        offsets, sources, edge_attributes={"time": graph["time"]}
    )
    seeds = graphbolt.ItemSet(
        (graph["train"], graph["train_time"] + 1), names=("seeds", "timestamp")
    )
    pipe = graphbolt.ItemSampler(seeds, BATCH_SIZE, shuffle=True)
    pipe = pipe.temporal_sample_neighbor(csc, fanouts[::-1], edge_timestamp_attr_name="time")
    return chain.from_iterable(
        repeat(graphbolt.DataLoader(pipe, num_workers=workers))
    ), lambda batch: (
        len(batch.input_nodes),
        sum(len(hop.sampled_csc.indices) for hop in batch.sampled_subgraphs),
    )


def main(
    library: str, folder: str, fanouts: list[int], strategies: list[str], workers: list[int]
) -> None:
    graph = {name: load(folder, name) for name in ("edge_index", "time", "train", "train_time")}
    module = {"Stoker": "stoker", "PyG": "torch_geometric.loader"}.get(library)
    results = {}
    for strategy in strategies:
        trials = []
        for count in workers:
            loader, measure = (
                pyg_style(module, graph, fanouts, strategy, count)
                if module
                else graphbolt(graph, fanouts, count)
            )
            batches = iter(loader)
            sizes = measure(next(batches))
            windows = FEWEST_WINDOWS if module else 1  # GraphBolt takes seconds a batch.
            trials.append((milliseconds_per_batch(batches, windows)[0], count, *sizes))
            del loader, batches
        results[strategy] = dict(zip(("ms", "workers", "nodes", "edges"), min(trials), strict=True))
    print(json.dumps(results))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
