"""Finds a batch's graphs in a data set, as it is now, without running any of the user's code."""

from collections.abc import Sequence
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from stoker.collating.graphs import Graphs, Slices, graphs_at, kept_graphs, select

# What decides which graph an index gives.
_READERS: dict[type, tuple[str, ...]] = {
    InMemoryDataset: ("__getitem__", "get", "len", "indices"),
    Subset: ("__getitem__",),
    list: ("__getitem__",),
    tuple: ("__getitem__",),
}


def why_fetched(dataset: Any) -> str:
    """Why each graph must be asked of the data set. Empty if they can be read in place."""
    kind = type(dataset)
    base = next((base for base in _READERS if isinstance(dataset, base)), None)
    own = getattr(dataset, "__dict__", {})
    if own.get("transform") is not None:
        return "the data set has a transform"
    if base is None:
        return f"{kind.__name__} gives its graphs on demand"
    for name in (*_READERS[base], "__getitems__", "transform"):
        replaced = own.get(name) is not None
        if replaced or getattr(kind, name, None) is not getattr(base, name, None):
            return f"{kind.__name__} has its own {name}"
    return why_fetched(dataset.dataset) if base is Subset else ""


def held_graphs(dataset: Any, indices: Any) -> Graphs | None:
    """None if they must be fetched, as they are also if that would raise an error."""
    if why_fetched(dataset):
        return None
    try:
        rows = _whole_numbers(indices)
        while isinstance(dataset, Subset):
            dataset, rows = dataset.dataset, _select(dataset.indices, rows)
        if not isinstance(dataset, InMemoryDataset):
            return graphs_in(select(dataset, rows))
        return _rows_of(
            dataset, rows if dataset._indices is None else _select(dataset._indices, rows)
        )
    except (LookupError, TypeError):
        return None


def fetch(dataset: Any, indices: Any) -> list[Any]:
    """As torch's loader does."""
    many = getattr(dataset, "__getitems__", None)
    return many(indices) if many else [dataset[at] for at in indices]


def graphs_in(items: Sequence[Any]) -> Graphs | None:
    """None unless they are `Data` or `HeteroData` of one class."""
    kinds = set(map(type, items))
    return Graphs(list(items)) if len(kinds) == 1 and _is_a_graph(*kinds) else None


@lru_cache
def _is_a_graph(kind: type) -> bool:
    return issubclass(kind, Data | HeteroData) and not issubclass(kind, Batch)


def _rows_of(dataset: InMemoryDataset, rows: list[int]) -> Graphs | None:
    count = dataset.len()
    if not rows or min(rows) < 0 or max(rows) >= count:
        return None
    if count == 1:
        return graphs_in([dataset._data] * len(rows))
    if type(None) not in set(map(type, kept := kept_graphs(dataset, rows))):
        return graphs_in(kept)
    is_plain = type(dataset._data) in (Data, HeteroData)  # A subclass may add attributes.
    return (is_plain and Slices.of(dataset, rows)) or graphs_in(graphs_at(dataset, rows))


def _select(values: Any, rows: list[int]) -> list[int]:
    if isinstance(values, Tensor | np.ndarray):
        return _whole_numbers(values[np.array(rows, np.int64)])
    return _whole_numbers(select(values, rows))


def _whole_numbers(values: Any) -> list[int]:
    if isinstance(values, Tensor | np.ndarray):
        values = values.tolist()
    return list(map(index, values))
