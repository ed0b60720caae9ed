"""A `Batch` as PyG's `collate` lays it out, with the copying left for the engine to do."""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.collate import _batch_and_ptr, _collate
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import SparseTensor, TensorFrame

from stoker._native.engine.collate import Collation, Shift
from stoker.collating.destinations import Destination, Output
from stoker.collating.graphs import Graphs, StoreKey
from stoker.collating.rules import Counts, IrregularError, Rules
from stoker.graph.source import PygData
from stoker.runtime.stages import BatchStages

_Place = tuple[dict[str, Any], str]


class Draft:
    """Run its `collation`, on any thread, and then `finish` it."""

    def __init__(
        self,
        graphs: Graphs,
        follow_batch: Collection[str],
        exclude_keys: Collection[str],
        destination: Destination,
    ) -> None:
        self.collation = Collation()
        self._graphs = graphs
        self._rules = Rules(graphs)
        self._follow_batch = follow_batch
        self._destination = destination
        # An `Output` holds its tensor's place in the batch, and with it the order of the keys.
        self._joined: list[tuple[_Place, Output]] = []
        self._assigned: list[tuple[_Place, Output]] = []
        self._foreign: list[tuple[_Place, Any]] = []
        # What `to_data_list` needs of each joined attribute: its offsets and its shifts.
        self._ledger: list[tuple[_Place, _Place, tuple[int, ...]]] = []
        self._batch = _empty_batch(graphs.first)
        slices, incs = {}, {}
        for store in self._batch.stores:
            if (key := store._key) is None:
                self._add_store(store, exclude_keys, slices, incs)
            else:
                self._add_store(store, exclude_keys, own_slices := {}, own_incs := {})
                if own_slices:
                    slices[key], incs[key] = own_slices, own_incs
        vars(self._batch.stores[0]).update(
            _num_graphs=graphs.size, _slice_dict=slices, _inc_dict=incs
        )
        self._outputs = [output for _, output in self._joined + self._assigned]
        self._memory, addresses = destination.reserve(self._outputs)
        ledger = self._open_ledger()
        self.collation.aim(addresses, ledger.data_ptr(), (self._memory, ledger))
        self.nbytes = sum(tensor.nbytes for tensor in self._memory)

    @property
    def why(self) -> str:
        """Why it took Python for each graph, if it did."""
        return self._rules.why

    def finish(self, cost: BatchStages) -> PygData:
        tensors = self._destination.deliver(self._memory, self._outputs, cost)
        made = zip(self._joined + self._assigned, tensors, strict=True)
        for ((mapping, key), output), tensor in made:
            if mapping.get(key) is output:
                mapping[key] = tensor
        for (mapping, key), value in self._foreign:
            if mapping.get(key) is value:
                mapping[key] = self._destination.adopt(value)
        return self._batch

    def _add_store(
        self,
        out: BaseStorage,
        exclude_keys: Collection[str],
        slices: dict[Any, Any],
        incs: dict[Any, Any],
    ) -> None:
        store, mapping = out._key, out._mapping
        for key in self._graphs.keys(store):
            if key in exclude_keys or key == "ptr":
                continue
            if key == "num_nodes":
                out._num_nodes = self._graphs.values(store, key)
                mapping[key] = sum(out._num_nodes)
            elif not isinstance(key, str):
                raise IrregularError(f"an attribute is named {key!r}")
            elif not (
                self._add_tensors(store, key, mapping, slices, incs)
                or self._add_objects(store, key, mapping, slices, incs)
            ):
                self._add_by_pyg(out, key, slices, incs)
        if (counts := self._rules.node_counts(store)) is not None:
            self._assign(counts, (mapping, "batch"), (mapping, "ptr"))

    def _add_tensors(
        self,
        store: StoreKey,
        key: str,
        mapping: dict[str, Any],
        slices: dict[Any, Any],
        incs: dict[Any, Any],
    ) -> bool:
        if not (pieces := self._rules.pieces(store, key)):
            return False
        steps, shape = self._rules.steps(store, key), pieces.joined_shape()
        dtype = self._graphs.example(store, key).dtype
        if steps is None:
            shift = Shift.NONE
        elif dtype not in (torch.int32, torch.int64) or not _are_counts(steps):
            return False
        elif steps.ndim == 1:
            shift = Shift.INT64 if dtype == torch.int64 else Shift.INT32
        elif steps.shape[1:] == (shape[0], 1) and self._rules.joins_columns(store, key):
            shift, dtype = (
                Shift.INT64 if dtype == torch.int64 else Shift.INT32_TO_INT64,
                torch.int64,
            )
        else:
            return False
        self.collation.concatenate(pieces, shift, steps)
        mapping[key] = output = Output(shape, dtype)
        self._joined.append(((mapping, key), output))
        slices[key] = incs[key] = None
        shifts = (self._graphs.size,) if steps is None else steps.shape
        self._ledger.append(((slices, key), (incs, key), shifts))
        if key in self._follow_batch:
            self._follow(pieces.lengths(), mapping, key)
        return True

    def _add_objects(
        self,
        store: StoreKey,
        key: str,
        mapping: dict[str, Any],
        slices: dict[Any, Any],
        incs: dict[Any, Any],
    ) -> bool:
        """Numbers become a tensor, and strings and the like a list."""
        example, size = self._graphs.example(store, key), self._graphs.size
        if isinstance(example, int | float):
            if self._rules.steps(store, key) is not None:
                return False
            mapping[key] = torch.tensor(self._graphs.values(store, key), device="cpu")
            incs[key] = torch.zeros(size, dtype=torch.int64, device="cpu")
        elif _holds_tensors(example):
            return False
        else:
            mapping[key], incs[key] = self._graphs.values(store, key), None
        slices[key] = torch.arange(size + 1, device="cpu")
        if not isinstance(example, str):
            self._foreign.append(((mapping, key), mapping[key]))
        if key in self._follow_batch:
            self._follow(np.ones(size, np.int64), mapping, key)
        return True

    def _add_by_pyg(
        self, out: BaseStorage, key: str, slices: dict[Any, Any], incs: dict[Any, Any]
    ) -> None:
        graphs, store = self._graphs, out._key
        values = graphs.values(store, key)
        if isinstance(values[0], Tensor) and not values[0].is_cpu:
            raise IrregularError(f"{key} is on {values[0].device}")
        self._rules.note(f"{key} is collated by PyG")
        made = {}
        made[key], slices[key], incs[key] = _collate(
            key, values, graphs.objects, graphs.stores(store), True
        )
        if key in self._follow_batch:
            made[f"{key}_batch"], made[f"{key}_ptr"] = _batch_and_ptr(slices[key])
        out.update(made)
        self._foreign += [((out._mapping, name), made[name]) for name in made if name in out]

    def _follow(self, lengths: Counts, mapping: dict[str, Any], key: str) -> None:
        self._assign(lengths, (mapping, f"{key}_batch"), (mapping, f"{key}_ptr"))

    def _assign(self, lengths: Counts, *places: _Place) -> None:
        sizes = self.collation.assign(lengths), len(lengths) + 1
        for (mapping, key), size in zip(places, sizes, strict=True):
            mapping[key] = output = Output([size], torch.int64)
            self._assigned.append(((mapping, key), output))

    def _open_ledger(self) -> Tensor:
        size = self._graphs.size
        sizes = []
        for _, _, shape in self._ledger:
            sizes += size + 1, size if len(shape) == 1 else size * shape[1]
        ledger = torch.empty(sum(sizes), dtype=torch.int64, device="cpu")
        parts = iter(ledger.split_with_sizes(sizes))
        for (slices, key), (incs, _), shape in self._ledger:
            slices[key], shifts = next(parts), next(parts)
            incs[key] = shifts if len(shape) == 1 else shifts.view(shape)
        return ledger


def _are_counts(steps: NDArray[Any]) -> bool:
    return bool(steps.dtype == np.int64 and steps.min(initial=0) >= 0)


def _holds_tensors(value: Any) -> bool:
    """Whether PyG does more with such values than list them."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return len(value) > 0 and isinstance(value[0], Tensor | SparseTensor)
    return isinstance(value, Tensor | SparseTensor | TensorFrame | Mapping)


def _empty_batch(first: PygData) -> PygData:
    kind = type(first)
    batch = copy.copy(_blank(kind)) if kind in (Data, HeteroData) else Batch(_base_cls=kind)
    batch.stores_as(first)
    return batch


@cache
def _blank(kind: type) -> PygData:
    """Copying it is ten times as quick as making another."""
    return Batch(_base_cls=kind)
