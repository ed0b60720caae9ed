"""Data sets of small graphs, and a comparison with PyG's batches that leaves nothing out."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.data.data import BaseData
from torch_geometric.loader import DataLoader as PygLoader

import stoker


class InMemory(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(graphs)


def molecules(count, seed=0, width=3):
    """Some have no edges, and some no nodes."""
    random = torch.Generator().manual_seed(seed)
    graphs = []
    for at in range(count):
        nodes = int(torch.randint(7, (), generator=random))
        edges = int(torch.randint(3 * nodes + 1, (), generator=random))
        graphs.append(
            Data(
                x=torch.randn(nodes, width, generator=random),
                edge_index=torch.randint(max(nodes, 1), (2, edges), generator=random),
                edge_attr=torch.randint(4, (edges, 2), generator=random),
                y=torch.tensor([at]),
            )
        )
    return graphs


def typed_graphs(count, dtype=torch.int64):
    graphs = []
    for at, (one, other) in enumerate(zip(molecules(count), molecules(count, 1), strict=True)):
        graph = HeteroData(label=at, name=f"graph {at}", target=torch.tensor([at / 2]))
        graph["atom"].x = one.x
        graph["ring"].num_nodes = other.num_nodes
        graph["ring"].size_of = torch.arange(other.num_nodes)
        graph["note"].text = f"note {at}"
        graph["atom", "bonds", "atom"].edge_index = one.edge_index.to(dtype)
        graph["atom", "bonds", "atom"].edge_attr = one.edge_attr
        graph["atom", "in", "ring"].edge_index = other.edge_index.to(dtype)
        graphs.append(graph)
    return graphs


def assert_same(ours, theirs, where="batch"):
    """Types, dtypes, values, the order of keys, and what PyG keeps to take a batch apart."""
    assert type(ours) is type(theirs), where
    if isinstance(theirs, BaseData):
        assert vars(ours).keys() == vars(theirs).keys(), where
        for mine, other in zip(ours.stores, theirs.stores, strict=True):
            assert mine._parent() is ours, where
            assert_same(_state(mine), _state(other), f"{where}[{other._key}]")
    elif isinstance(theirs, Tensor):
        assert (ours.dtype, ours.layout) == (theirs.dtype, theirs.layout), where
        assert ours.requires_grad == theirs.requires_grad, where
        assert_same(vars(ours).get("_sort_order"), vars(theirs).get("_sort_order"), where)
        if theirs.is_nested:
            assert_same(ours.unbind(), theirs.unbind(), where)
        elif theirs.layout != torch.strided:
            assert torch.equal(ours.to_dense().cpu(), theirs.to_dense().cpu()), where
        else:
            mine, other = (getattr(each, "as_tensor", each.detach)() for each in (ours, theirs))
            assert mine.shape == other.shape and mine.tolist() == other.tolist(), where
    elif isinstance(theirs, Mapping):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    elif isinstance(theirs, np.ndarray):
        assert np.array_equal(ours, theirs), where
    else:
        assert ours == theirs, where


def _state(store):
    return {
        key: value
        for key, value in sorted(vars(store).items())
        if key not in ("_parent", "_cached_attr")
    }


def assert_loads_as_pyg(dataset, batch_size=4, ours=None, **options):
    """Stoker goes first, as PyG's pass leaves an `InMemoryDataset` with a copy of each graph."""
    loader = stoker.DataLoader(dataset, batch_size, **options, **ours or {})
    passes = []
    for each in (loader, PygLoader(dataset, batch_size, **options)):
        torch.manual_seed(0)
        passes.append([list(each), torch.get_rng_state()])
    assert passes[1][0], "there is no batch to compare"
    assert_same(*passes)
    return loader
