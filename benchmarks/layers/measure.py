"""Times a forward and a backward pass of each layer, with Stoker's classes or with PyG's."""

import importlib
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData
from torch_geometric.nn.models import MLP
from torch_geometric.utils import trim_to_layer

from benchmarks.step.measure import HEADS, HIDDEN, arguments

_ROUNDS = 7


def seconds(module: Module, inputs: list[Tensor], forward: Callable[[], Tensor]) -> float:
    """The inputs need a gradient, as those of a hidden layer do."""
    times = []
    for _ in range(1 + _ROUNDS):
        for leaf in (*module.parameters(), *inputs):
            leaf.requires_grad_().grad = None
        start = time.perf_counter()
        out = forward()
        out.backward(out.detach())
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def single_layers(nn: Any, x: Tensor, edge_index: Tensor, targets: int) -> dict[str, float]:
    """From all of a batch's rows to those that have edges."""
    width, pair = x.size(1), (x, x[:targets].clone())

    def of(conv: Module, *others: Tensor) -> float:
        return seconds(conv, list(pair), partial(conv, pair, edge_index, *others))

    figures = {
        "GATv2Conv": of(nn.GATv2Conv(width, HIDDEN // HEADS, HEADS)),
        "GINConv": of(nn.GINConv(MLP([width, HIDDEN, HIDDEN], norm=None))),
    }
    for count in (4, 50):
        types, ways = torch.randint(count, edge_index.shape[1:]), []
        for by_segments in {False, torch_geometric.typing.WITH_SEGMM}:  # pyg-lib has a second way.
            torch_geometric.backend.use_segment_matmul = by_segments
            ways.append(of(nn.RGCNConv(width, HIDDEN, count, aggr="add"), types))
        figures[f"RGCNConv, {count} relations"] = min(ways)
    return figures


def typed_layers(nn: Any, batch: HeteroData) -> dict[str, float]:
    """RelBench's two layers of `SAGEConv` sums, with ReLU between them."""
    x, edges, seeds = batch.x_dict, batch.edge_index_dict, batch["drivers"].batch_size
    counts = batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict
    width = x["drivers"].size(1)
    convs = torch.nn.ModuleList(
        nn.HeteroConv({name: nn.SAGEConv(width, width, "sum") for name in edges}) for _ in range(2)
    )

    def whole(index: int, x: Any) -> Any:
        return convs[index](x, edges)

    def trimmed(index: int, x: Any) -> Any:
        if nn is torch_geometric.nn:
            return convs[index](*trim_to_layer(index, *counts, x, edges)[:2])
        return convs[index](x, batch, hops=1 - index)

    def forward(layer: Callable[[int, Any], Any]) -> Tensor:
        out: Tensor = layer(1, {name: rows.relu() for name, rows in layer(0, x).items()})["drivers"]
        return out[:seeds]

    return {
        f"HeteroConv, two layers, {layer.__name__}": seconds(
            convs, [*x.values()], partial(forward, layer)
        )
        for layer in (whole, trimmed)
    }


def main() -> None:
    given = arguments()
    nn, batches = importlib.import_module(given["library"]), torch.load(given["batches"])
    torch.manual_seed(0)
    figures = single_layers(nn, *batches["plain"])
    print(json.dumps(figures | typed_layers(nn, HeteroData.from_dict(batches["typed"]))))


if __name__ == "__main__":
    main()
