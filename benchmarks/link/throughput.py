"""Times one library's heterogeneous, link and weighted sampling, with edges presorted."""

import json
import sys
from importlib import import_module
from itertools import chain, product, repeat
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from benchmarks.loading.throughput import milliseconds_per_batch
from benchmarks.workloads import BATCH_SIZE, load


def in_two_types(edges: Tensor, num_nodes: int) -> HeteroData:
    """Even and odd nodes, and so four edge types."""
    data, names = HeteroData(), ("even", "odd")
    kinds = edges[0] % 2 * 2 + edges[1] % 2
    for parity, name in enumerate(names):
        data[name].num_nodes = (num_nodes + 1 - parity) // 2
    for kind, (source, target) in enumerate(product(names, names)):
        data[source, "to", target].edge_index = edges[:, kinds == kind] // 2
    return data


def main(module: str, folder: str, fanouts: dict[str, list[int]], workers: list[int]) -> None:
    library = import_module(module)
    edges, train = load(folder, "edge_index"), load(folder, "train")
    count, random = len(load(folder, "y")), torch.Generator().manual_seed(0)
    plain = Data(edge_index=edges, num_nodes=count)
    weights = torch.rand(edges.size(1), generator=random) + 0.01
    labelled = edges[:, torch.randint(edges.size(1), (1 << 20,), generator=random)]
    cases: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "heterogeneous": (
            library.NeighborLoader,
            in_two_types(edges, count),
            {"input_nodes": "even"},
        ),
        "link": (
            library.LinkNeighborLoader,
            plain,
            {"edge_label_index": labelled, "neg_sampling": "binary"},
        ),
        "weighted": (
            library.NeighborLoader,
            Data(edge_index=edges, num_nodes=count, edge_weight=weights),
            {"input_nodes": train, "weight_attr": "edge_weight"},
        ),
    }
    results = {}
    for name, (loader_class, data, options) in cases.items():
        options |= {"batch_size": BATCH_SIZE, "shuffle": True, "drop_last": True, "is_sorted": True}
        trials = []
        for number in workers:
            loader = loader_class(data, fanouts[name], num_workers=number, **options)
            milliseconds, batch = milliseconds_per_batch(chain.from_iterable(repeat(loader)))
            trials.append((milliseconds, batch.num_edges))
            del loader, batch
        results[name] = min(trials)
    print(json.dumps(results))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
