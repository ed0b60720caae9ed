"""The loader and gathers on a GPU."""

import statistics
import time
from collections.abc import Iterable, Iterator
from itertools import pairwise

import torch
from torch import Tensor

import stoker
from benchmarks import workloads
from benchmarks.table import Row, print_table
from benchmarks.workloads import BATCH_SIZE, FANOUTS
from stoker.runtime.gpu import gpu_of
from stoker.runtime.ranks import ALONE
from stoker.speed.gathers import measure_gathers


def torch_batches(graph: stoker.Graph, seeds: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A sampler in plain PyTorch operations. It draws with replacement, which is less work."""
    device = seeds.device
    offsets, neighbors = graph.edges.offsets.to(device), graph.edges.neighbors.to(device)
    x, y = (graph.nodes.attributes[key].to(device) for key in ("x", "y"))
    local = torch.full((graph.num_nodes,), -1, device=device)
    while True:
        for frontier in seeds[torch.randperm(len(seeds), device=device)].split(BATCH_SIZE):
            nodes, edges, count = [frontier], [], len(frontier)
            local[frontier] = torch.arange(count, device=device)
            for fanout in FANOUTS:
                begins = offsets[frontier, None]
                degrees = offsets[frontier + 1, None] - begins
                drawn = begins + (torch.rand(len(frontier), fanout, device=device) * degrees).long()
                kept = torch.arange(fanout, device=device) < degrees
                sources = neighbors[drawn[kept]].long()
                targets = frontier[:, None].expand_as(kept)[kept]
                frontier = sources[local[sources] < 0].unique()
                local[frontier] = torch.arange(count, count + len(frontier), device=device)
                count += len(frontier)
                nodes.append(frontier)
                edges.append(torch.stack([local[sources], local[targets]]))
            ids = torch.cat(nodes)
            local[ids] = -1
            yield torch.cat(edges, 1), x[ids], y[ids]


def milliseconds(batches: Iterable[object], window: int = 30, windows: int = 5) -> float:
    iterator, ends = iter(batches), []
    for _ in range(1 + windows):
        for _ in range(window):
            next(iterator)
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
    return 1000 * statistics.median(later - earlier for earlier, later in pairwise(ends)) / window


def loader_rows() -> Iterator[Row]:
    graph = stoker.open(workloads.store("products"))
    seeds = graph.nodes.attributes["train_mask"].nonzero().view(-1)
    plain = milliseconds(torch_batches(graph, seeds.cuda()))
    for name, room in (("graph on the GPU", None), ("x pinned and partly cached", "640MiB")):
        loader = stoker.NeighborLoader(
            graph,
            FANOUTS,
            seeds,
            batch_size=BATCH_SIZE,
            shuffle=True,
            device="cuda",
            gpu_memory=room,
        )
        del loader.data.train_mask, loader.data.val_mask, loader.data.test_mask
        assert loader.backend == "cuda"
        ours = milliseconds(loader)
        verdict = ("", None) if room else ("under 1 ms", ours < 1)
        yield Row(
            f"Sampling and gather, {name}", f"{ours:.2f} ms; plain torch {plain:.2f} ms", *verdict
        )


def gather_rows() -> Iterator[Row]:
    for location, target in (("device", 0.75), ("host", 0.8)):
        results = list(
            measure_gathers(
                location,
                ["replicated"],
                ["float32"],
                [128, 256, 1024],
                size=1 << 30,
                gpu=gpu_of("cuda"),
                ranks=ALONE,
            )
        )
        listed = ", ".join(
            f"{4 * r.width} B: {r.gb_per_second:.0f} GB/s ({r.share_of_ceiling:.0%})"
            for r in results
        )
        met = min(result.share_of_ceiling for result in results) >= target
        yield Row(
            f"Gather from {location} memory", listed, f"{target:.0%} of {results[0].ceiling}", met
        )


def rows() -> list[Row]:
    return [*loader_rows(), *gather_rows()]


if __name__ == "__main__":
    print_table(rows())
