"""PyG with pyg-lib's sampler: its models with `trim_to_layer`, or its layers on CSR blocks."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import models

from benchmarks.step.measure import arguments, measure, model_of, read_graph
from benchmarks.workloads import BATCH_SIZE, FANOUTS


def trimmed(model: Any, batch: Any) -> Tensor:
    out: Tensor = model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )
    return out[: batch.batch_size]


def on_blocks(model: Any, batch: Any) -> Tensor:
    """Each layer gets a sparse matrix from the rows that it reads to those that the next does."""
    nodes, edges = [*accumulate(batch.num_sampled_nodes)], [*accumulate(batch.num_sampled_edges)]
    sources, targets = batch.edge_index
    offsets = torch._convert_indices_from_coo_to_csr(targets, nodes[-2])
    x: Tensor = batch.x
    for hop, conv in zip(reversed(range(len(edges))), model.convs, strict=True):
        block = torch.sparse_csr_tensor(
            offsets[: nodes[hop] + 1],
            sources[: edges[hop]],
            torch.ones(edges[hop]),
            (nodes[hop], len(x)),
        )
        x = conv((x, x[: nodes[hop]]), block)
        x = x.relu_() if hop else x
    return x


def main() -> None:
    given, graph = arguments(), read_graph()
    loader = NeighborLoader(
        Data(graph["x"], graph["edge_index"], y=graph["y"]),
        FANOUTS,
        graph["train"],
        batch_size=BATCH_SIZE,
        shuffle=True,
        is_sorted=True,
        num_workers=given["workers"],
    )
    model = model_of(models, graph["x"].size(1))
    run = on_blocks if given["blocks"] else trimmed

    def forward(batch: Any) -> tuple[Tensor, Tensor, int]:
        return run(model, batch), batch.y[: batch.batch_size], batch.num_edges

    measure(model, loader, forward)


if __name__ == "__main__":
    main()
