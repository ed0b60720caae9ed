"""Prints one library's batches at fanout -1 and by time, as sets of nodes and edges per hop."""

import copy
import json
import sys
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

BUYS, FOLLOWS = ("user", "buys", "item"), ("user", "follows", "user")


def random_edges(seed: int, sources: int, targets: int, count: int) -> torch.Tensor:
    """From NumPy, whose draws are the same in both environments."""
    draws = np.random.RandomState(seed).rand(2, count) ** 2
    return torch.from_numpy((draws * [[sources], [targets]]).astype(np.int64))


def by_hop(rows: list[Any], counts: list[int] | None) -> list[list[Any]]:
    ends = np.cumsum([0, *(counts or [len(rows)])])
    return [sorted(rows[first:last]) for first, last in pairwise(ends)]


def describe(batch: Data | HeteroData) -> dict[str, Any]:
    typed = isinstance(batch, HeteroData)
    nodes = dict(batch.node_items()) if typed else {"": batch._store}
    edges = dict(batch.edge_items()) if typed else {("", "", ""): batch._store}
    found = {}
    for name, store in nodes.items():
        rows = torch.stack([store.n_id, store.get("batch", 0 * store.n_id)], 1).tolist()
        found[name] = by_hop(rows, store.get("num_sampled_nodes"))
    for (source, relation, target), store in edges.items():
        columns = [nodes[source].n_id[store.edge_index[0]], nodes[target].n_id[store.edge_index[1]]]
        counts = store.get("num_sampled_edges")
        columns += [store.e_id] if counts else []  # PyG gives a merged edge any of its ids.
        found[f"{relation} edges"] = by_hop(torch.stack(columns, 1).tolist(), counts)
        for key in {"edge_label_index", "edge_label", "edge_label_time", "input_id"} & set(store):
            found[f"{relation} {key}"] = store[key].tolist()
    return found


def by_time(library: Any, key: str, cases: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    """The latest two neighbours, with many ties."""
    results = {}
    for name, (loader, graph, *inputs) in cases.items():
        data, random = copy.copy(graph), np.random.RandomState(4)
        for store in data.node_stores if key == "time" else data.edge_stores:
            count = store.num_nodes if key == "time" else store.num_edges
            store[key] = torch.from_numpy(random.randint(20, size=count))
        given = inputs[0][1] if isinstance(data, HeteroData) else inputs[0]
        times = torch.from_numpy(random.randint(20, size=given.size(-1)))
        when = {"input_time" if loader is library.NeighborLoader else "edge_label_time": times}
        options = {"time_attr": key, "temporal_strategy": "last", "batch_size": 8, **when}
        results[f"{name} by {key}"] = list(map(describe, loader(data, [2] * 3, *inputs, **options)))
    return results


def main(module: str) -> None:
    library = import_module(module)
    edges = random_edges(0, 500, 500, 1500)
    plain, typed = Data(edge_index=edges, num_nodes=500), HeteroData()
    typed["user"].num_nodes, typed["item"].num_nodes = 200, 300
    typed[BUYS].edge_index = random_edges(1, 200, 300, 600)
    typed["item", "rev_buys", "user"].edge_index = random_edges(2, 300, 200, 400)
    typed[FOLLOWS].edge_index = random_edges(3, 200, 200, 300)
    seeds, labels = torch.arange(0, 200, 7), torch.arange(20) % 3
    cases: dict[str, tuple[Any, ...]] = {
        "nodes": (library.NeighborLoader, plain, seeds),
        "typed nodes": (library.NeighborLoader, typed, ("item", seeds)),
        "links": (library.LinkNeighborLoader, plain, edges[:, :20], labels),
        "typed links": (library.LinkNeighborLoader, typed, (BUYS, typed[BUYS].edge_index[:, :20])),
        "links in a type": (library.LinkNeighborLoader, typed, (FOLLOWS, seeds[:20].view(2, 10))),
    }
    kinds: list[dict[str, Any]] = [{}, {"disjoint": True}, {"subgraph_type": "bidirectional"}]
    results = {
        f"{name} {kind}": list(map(describe, loader(data, [-1] * 3, *inputs, batch_size=8, **kind)))
        for name, (loader, data, *inputs) in cases.items()
        for kind in kinds
    }
    for key in ("time", "edge_time"):
        results |= by_time(library, key, cases)
    print(json.dumps(results))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
