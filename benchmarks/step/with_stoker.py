"""Stoker's loader and models, on the store."""

from typing import Any

from torch import Tensor

import stoker
from benchmarks.step.measure import CLASSES, HEADS, HIDDEN, arguments, measure
from benchmarks.workloads import BATCH_SIZE, FANOUTS


def main() -> None:
    given = arguments()
    graph = stoker.open(given["store"])
    attributes = graph.nodes.attributes
    seeds = attributes["train_mask"]
    graph.nodes.attributes = {name: attributes[name] for name in ("x", "y")}
    for mapped in (attributes["x"], attributes["y"], graph.edges.offsets, graph.edges.neighbors):
        mapped.max()  # The peers have the graph in memory before their peak is measured too.
    loader = stoker.NeighborLoader(
        graph, FANOUTS, seeds, batch_size=BATCH_SIZE, shuffle=True, gather=given["gather"]
    )
    sizes = attributes["x"].size(1), HIDDEN, len(FANOUTS), CLASSES
    gat = given["model"] == "gat"
    model = stoker.nn.GAT(*sizes, heads=HEADS) if gat else stoker.nn.GraphSAGE(*sizes)

    def forward(batch: Any) -> tuple[Tensor, Tensor, int]:
        return model(batch), batch.y[: batch.batch_size], batch.num_edges

    measure(model, loader, forward)


if __name__ == "__main__":
    main()
