"""Stoker's loader and models, on the store."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

import stoker
from benchmarks.step.measure import CLASSES, HEADS, HIDDEN, arguments, measure, model_of
from benchmarks.workloads import BATCH_SIZE, FANOUTS


def flops(batch: Any, features: int, gat: bool) -> float:
    """Of a step's weights, as dense products. Features need no gradient, but attention does."""
    targets = [*accumulate(batch.num_sampled_nodes)][len(FANOUTS) - 1 :: -1]
    widths = [features, *[HIDDEN] * (len(FANOUTS) - 1), CLASSES * (HEADS if gat else 1)]
    weights = [widths[i] * widths[i + 1] * (1 if gat else 2) for i in range(len(FANOUTS))]
    products = [3 if gat or layer else 2 for layer in range(len(FANOUTS))]
    return float(2 * sum(a * b * c for a, b, c in zip(targets, weights, products, strict=True)))


def main() -> None:
    given = arguments()
    graph = stoker.open(given["store"])
    attributes = graph.nodes.attributes
    seeds = attributes["train_mask"]
    graph.nodes.attributes = {name: attributes[name] for name in ("x", "y")}
    for mapped in (attributes["x"], attributes["y"], graph.edges.offsets, graph.edges.neighbors):
        mapped.max()  # The peers have the graph in memory before their peak is measured too.
    last_hop = stoker.LastHop(graph) if given.get("last_hop") else None
    loader = stoker.NeighborLoader(
        graph,
        [*FANOUTS[:-1], -1] if last_hop else FANOUTS,
        seeds,
        batch_size=BATCH_SIZE,
        shuffle=True,
        gather=given.get("gather", False),
        labor=given.get("labor", False),
        last_hop=last_hop,
    )
    features = attributes["x"].size(1)
    model = model_of(stoker.nn, features)

    def forward(batch: Any) -> tuple[Tensor, Tensor, int]:
        with torch.autocast("cpu", torch.bfloat16, given.get("amp", False)):
            return model(batch).float(), batch.y[: batch.batch_size], batch.num_edges

    if given["model"] in ("sage", "gat"):
        work = flops(next(iter(loader)), features, given["model"] == "gat")
        measure(model, loader, forward, flops=work)
    else:
        measure(model, loader, forward)


if __name__ == "__main__":
    main()
