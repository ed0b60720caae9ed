"""DGL's layers, fed by its `DataLoader` or by GraphBolt."""

from itertools import pairwise
from typing import Any

import dgl
import torch
from dgl import graphbolt
from torch import Tensor

from benchmarks.step.measure import CLASSES, HEADS, HIDDEN, arguments, measure, read_graph
from benchmarks.workloads import BATCH_SIZE, FANOUTS


class Model(torch.nn.Module):
    def __init__(
        self, kind: str, features: int, layers: int, classes: int, dropout: float = 0
    ) -> None:
        super().__init__()
        self.dropout = torch.nn.Dropout(dropout)
        self.convs = torch.nn.ModuleList()
        for before, after in pairwise([features, *[HIDDEN] * (layers - 1), classes]):
            if kind == "sage":
                self.convs.append(dgl.nn.SAGEConv(before, after, "mean"))
            else:
                width = after // HEADS if after == HIDDEN else after
                self.convs.append(dgl.nn.GATConv(before, width, HEADS, allow_zero_in_degree=True))

    def forward(self, blocks: list[Any], x: Tensor) -> Tensor:
        for conv, block in zip(self.convs[:-1], blocks, strict=False):
            x = self.dropout(conv(block, x).flatten(1).relu_())
        out: Tensor = self.convs[-1](blocks[-1], x)
        return out.mean(1) if out.dim() == 3 else out


def csc_of(graph: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    sources, targets = graph["edge_index"]
    return torch.searchsorted(targets, torch.arange(len(graph["x"]) + 1)), sources


def topology_of(graph: dict[str, Tensor]) -> Any:
    csc = *csc_of(graph), torch.empty(0, dtype=torch.int64)
    return dgl.graph(("csc", csc), num_nodes=len(graph["x"])).formats("csc")


def classic(graph: dict[str, Tensor], seeds: Tensor, workers: int) -> Any:
    topology = topology_of(graph)
    sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1])
    loader = dgl.dataloading.DataLoader(
        topology, seeds, sampler, batch_size=BATCH_SIZE, shuffle=True, num_workers=workers
    )
    return (
        (blocks, graph["x"].index_select(0, inputs), graph["y"][outputs])
        for inputs, outputs, blocks in loader
    )


def bolt(graph: dict[str, Tensor], seeds: Tensor, workers: int) -> Any:
    offsets, sources = csc_of(graph)
    topology = graphbolt.fused_csc_sampling_graph(offsets, sources.int())
    features = graphbolt.BasicFeatureStore(
        {("node", None, "x"): graphbolt.TorchBasedFeature(graph["x"])}
    )
    items = graphbolt.ItemSet((seeds.int(), graph["y"][seeds]), names=("seeds", "labels"))
    pipe = graphbolt.ItemSampler(items, batch_size=BATCH_SIZE, shuffle=True)
    pipe = pipe.sample_neighbor(topology, FANOUTS[::-1]).fetch_feature(features, ["x"])
    return (
        (batch.blocks, batch.node_features["x"], batch.labels)
        for batch in graphbolt.DataLoader(pipe, num_workers=workers)
    )


def main() -> None:
    given, graph = arguments(), read_graph()
    loader = (bolt if given["graphbolt"] else classic)(graph, graph["train"], given["workers"])
    model = Model(given["model"], graph["x"].size(1), len(FANOUTS), CLASSES)

    def forward(batch: Any) -> tuple[Tensor, Tensor, int]:
        blocks, x, y = batch
        return model(blocks, x), y, sum(block.num_edges() for block in blocks)

    measure(model, loader, forward)


if __name__ == "__main__":
    main()
