"""What PyG asks of each graph in a batch, worked out for all at once where that is certain."""

from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS, BaseStorage, NodeStorage

from stoker._native.engine.collate import Pieces
from stoker.collating.graphs import Graphs, StoreKey

Counts = NDArray[np.int64]

# What a subclass may override, and so change how it is batched.
_MEMBER_NAMES = "__inc__", "__cat_dim__", "num_nodes", "node_stores", "stores"
_MEMBERS = attrgetter(*_MEMBER_NAMES)


class IrregularError(Exception):
    """These graphs are for PyG to collate, or to refuse."""


class Rules:
    def __init__(self, graphs: Graphs) -> None:
        self.why = ""
        """The first reason that there was to run Python for each graph."""
        self._graphs = graphs
        self._kind = type(graphs.first)
        self._is_typed = issubclass(self._kind, HeteroData)
        own = _own_members(self._kind, _MEMBERS(self._kind))
        if "stores" in own:
            raise IrregularError(f"{self._kind.__name__} has its own stores")
        self._own_dims = "__cat_dim__" in own
        self._own_steps = next((name for name in own if name != "__cat_dim__"), None)
        self._first: dict[StoreKey, Any] = {store._key: store for store in graphs.first.stores}
        self._pieces: dict[tuple[StoreKey, str], Pieces | None] = {}
        self._counts: dict[StoreKey, Counts | None] = {}

    def note(self, why: str) -> None:
        self.why = self.why or why

    def pieces(self, store: StoreKey, key: str) -> Pieces | None:
        """None unless the engine can join this attribute."""
        if (store, key) not in self._pieces:
            self._pieces[store, key] = self._find_pieces(store, key)
        return self._pieces[store, key]

    def joins_columns(self, store: StoreKey, key: str) -> bool:
        """Whether the values are matrices that go side by side, as `edge_index` does."""
        example = self._graphs.example(store, key)
        return example.dim() == 2 and self._cat_dim(store, key, example) in (1, -1)

    def steps(self, store: StoreKey, key: str) -> NDArray[Any] | None:
        """Each graph's `__inc__`. None if all are 0, and empty unless all are counts."""
        if self._own_steps:
            self.note(f"{self._kind.__name__} has its own {self._own_steps}")
        elif "batch" in key:
            self.note(f"{key} is shifted by its own largest value")
        elif not self._is_typed:
            if "index" not in key and key != "face":
                return None
            if (counts := self._known_counts(store)) is not None:
                return counts
        elif not isinstance(store, tuple) or "index" not in key:
            return None
        else:
            sources, targets = self._known_counts(store[0]), self._known_counts(store[2])
            if sources is not None and targets is not None:
                steps = np.empty((len(sources), 2, 1), np.int64)
                steps[:, 0, 0], steps[:, 1, 0] = sources, targets
                return steps
        return self._asked_steps(store, key)

    def node_counts(self, store: StoreKey) -> Counts | None:
        """None if a batch does not say which graph these nodes belong to."""
        is_of_nodes = isinstance(self._first[store], NodeStorage)
        if not is_of_nodes or not _can_infer_num_nodes(self._graphs.keys(store)):
            return None
        if (counts := self._known_counts(store)) is not None:
            return counts
        return _as_counts([each.num_nodes or 0 for each in self._graphs.stores(store)])

    def _cat_dim(self, store: StoreKey, key: str, example: Tensor) -> Any:
        return self._graphs.first.__cat_dim__(key, example, self._first[store])

    def _find_pieces(self, store: StoreKey, key: str) -> Pieces | None:
        example = self._graphs.example(store, key)
        if type(example) is not Tensor:
            return None
        dim, dims = self._cat_dim(store, key, example), example.dim()
        if dim is None or (dims == 0 and dim in (0, -1)):
            return self._graphs.pieces(store, key, None)
        fits = type(dim) is int and -dims <= dim < dims
        return self._graphs.pieces(store, key, dim % dims) if fits else None

    def _known_counts(self, store: StoreKey) -> Counts | None:
        if store not in self._counts:
            self._counts[store] = self._find_counts(store) if store in self._first else None
            if self._counts[store] is None:
                own = self._own_dims and f"{self._kind.__name__} has its own __cat_dim__"
                self.note(own or "each graph must be asked for its num_nodes")
        return self._counts[store]

    def _find_counts(self, store: StoreKey) -> Counts | None:
        keys = self._graphs.keys(store)
        if "num_nodes" in keys:
            return _as_counts(self._graphs.values(store, "num_nodes"))
        telling = [key for key in keys if key in N_KEYS] or [key for key in keys if "node" in key]
        if not telling or self._own_dims or not self._graphs.have_same_keys(store):
            return None
        pieces = self.pieces(store, telling[0])
        return (
            pieces.lengths() if pieces and self._graphs.example(store, telling[0]).dim() else None
        )

    def _asked_steps(self, store: StoreKey, key: str) -> NDArray[Any] | None:
        graphs = self._graphs
        values = graphs.values(store, key)
        if isinstance(first := values[0], Tensor) and (
            first.dim() == 0 or self._cat_dim(store, key, first) is None
        ):
            values = [value.unsqueeze(0) for value in values]  # As PyG shows those that it stacks.
        each = zip(graphs.objects, values, graphs.stores(store), strict=True)
        answers = [graph.__inc__(key, value, owner) for graph, value, owner in each]
        if isinstance(answers[0], Tensor):
            steps = torch.stack(answers).numpy(force=True)
        else:
            steps = np.array(answers)
        if steps.dtype != np.int64 or steps.min(initial=0) < 0:
            return np.empty(0)
        return steps if steps.ndim > 1 or steps.any() else None


def _as_counts(values: list[Any]) -> Counts:
    counts = np.array(values)
    if counts.dtype != np.int64 or counts.ndim != 1:
        raise IrregularError("num_nodes is not an int")
    return counts


@lru_cache
def _own_members(kind: type, members: tuple[Any, ...]) -> list[str]:
    """Those that PyG did not write, even if they were put into its own class."""
    home = (Data if issubclass(kind, Data) else HeteroData).__module__
    functions = (each.fget if isinstance(each, property) else each for each in members)
    return [
        name
        for name, function in zip(_MEMBER_NAMES, functions, strict=True)
        if getattr(function, "__globals__", {}).get("__name__") != home
    ]


@lru_cache
def _can_infer_num_nodes(keys: tuple[str, ...]) -> bool:
    store: BaseStorage = NodeStorage()
    store.update(dict.fromkeys(keys, 0))
    return bool(store.can_infer_num_nodes)
