"""The loader and gathers on a GPU."""

from collections.abc import Iterator

import torch
from torch import Tensor

import stoker
from benchmarks.gpu.size import Size
from benchmarks.gpu.step import epoch_seconds
from benchmarks.table import Row
from stoker.runtime.gpu import gpu_of
from stoker.runtime.ranks import ALONE
from stoker.speed.gathers import measure_gathers


class TorchLoader:
    """A sampler in plain PyTorch operations. It draws with replacement, which is less work."""

    def __init__(self, size: Size) -> None:
        graph = stoker.open(size.store())
        attributes = graph.nodes.attributes
        self._offsets, self._neighbors = graph.edges.offsets.cuda(), graph.edges.neighbors.cuda()
        self._x, self._y = attributes["x"].cuda(), attributes["y"].cuda()
        self._seeds = attributes["train_mask"].nonzero().view(-1).cuda()
        self._local = torch.full((graph.num_nodes,), -1, device="cuda")
        self._size = size

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        seeds = self._seeds[torch.randperm(len(self._seeds), device="cuda")]
        return map(self._batch, seeds.split(self._size.batch_size))

    def _batch(self, frontier: Tensor) -> tuple[Tensor, ...]:
        offsets, neighbors, local, device = self._offsets, self._neighbors, self._local, "cuda"
        nodes, edges, count = [frontier], [], len(frontier)
        local[frontier] = torch.arange(count, device=device)
        for fanout in self._size.fanouts:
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
        return torch.cat(edges, 1), self._x[ids], self._y[ids]


def loader_rows(size: Size) -> Iterator[Row]:
    loader = size.loader()
    ours, labor, plain = (
        1000 * epoch_seconds(lambda _: None, batches, size) / len(loader)
        for batches in (loader, size.loader(labor=True), TorchLoader(size))
    )
    result = f"{ours:.2f} ms; plain torch {plain:.2f} ms"
    yield Row("Sampling and gather, graph on the GPU", result, "under 1 ms", ours < 1)
    yield Row("The same with LABOR", f"{labor:.2f} ms")


def gather_rows(size: Size) -> Iterator[Row]:
    for location, target in (("device", 0.75), ("host", 0.8)):
        results = list(
            measure_gathers(
                location,
                ["replicated"],
                ["float32"],
                [128, 256, 1024],
                size=size.table_bytes,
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
