"""DGL's GraphSAGE, fed by its `DataLoader`."""

from typing import Any

import dgl
import torch
from torch import Tensor

from benchmarks.accuracy.race import Contestant, race
from benchmarks.step.measure import arguments, read_graph
from benchmarks.step.with_dgl import Model, topology_of
from benchmarks.workloads import load


def main() -> None:
    given, graph = arguments(), read_graph()
    topology, x, y = topology_of(graph), graph["x"], graph["y"]
    sizes = x.size(1), len(given["fanout"]), int(y.max()) + 1

    def loader_of(seeds: Tensor, batch_size: int) -> Any:
        sampler = dgl.dataloading.NeighborSampler(given["fanout"][::-1])
        options = {"batch_size": batch_size, "num_workers": given["workers"]}
        return dgl.dataloading.DataLoader(topology, seeds, sampler, shuffle=True, **options)

    def enter() -> Contestant:
        dgl.seed(torch.initial_seed())
        model = Model("sage", *sizes, dropout=given["dropout"])

        def forward(batch: Any) -> tuple[Tensor, Tensor]:
            inputs, outputs, blocks = batch
            return model(blocks, x.index_select(0, inputs)), y[outputs]

        return Contestant(model, loader_of, forward)

    race(enter, graph["train"], load(given["arrays"], "val"))


if __name__ == "__main__":
    main()
