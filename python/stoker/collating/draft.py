"""A `Batch` as PyG's `collate` lays it out, with the copying left for the engine to do."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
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

# By the ids' dtype, and whether each row has a shift of its own, with which torch widens them.
_SHIFTS = {
    (torch.int64, False): (Shift.INT64, torch.int64),
    (torch.int64, True): (Shift.INT64, torch.int64),
    (torch.int32, False): (Shift.INT32, torch.int32),
    (torch.int32, True): (Shift.INT32_TO_INT64, torch.int64),
}


class _Part(NamedTuple):
    """What a batch has for one node type, one edge type, or the whole graph."""

    out: BaseStorage
    store: StoreKey
    mapping: dict[str, Any]
    slices: dict[Any, Any]
    incs: dict[Any, Any]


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
        self._ledger: list[tuple[_Part, str, tuple[int, ...]]] = []
        self._batch = _empty_batch(graphs.first)
        parts = [_Part(out, out._key, out._mapping, {}, {}) for out in self._batch.stores]
        for part in parts:
            self._fill(part, exclude_keys)
        whole, *typed = parts
        for part in typed:
            if part.slices:
                whole.slices[part.store], whole.incs[part.store] = part.slices, part.incs
        vars(whole.out).update(
            _num_graphs=graphs.size, _slice_dict=whole.slices, _inc_dict=whole.incs
        )
        self._outputs = [output for _, output in self._joined + self._assigned]
        self._memory, addresses = destination.reserve(self._outputs)
        ledger = self._open_ledger()
        self.collation.aim(addresses, ledger.data_ptr(), (self._memory, ledger))
        self.nbytes: int = sum(map(attrgetter("nbytes"), self._memory))

    @property
    def why(self) -> str:
        """Why it took Python for each graph, if it did."""
        return self._rules.why

    def finish(self, cost: BatchStages) -> Any:
        tensors = self._destination.deliver(self._memory, self._outputs, cost)
        made = zip(self._joined + self._assigned, tensors, strict=True)
        for ((mapping, key), output), tensor in made:
            if mapping.get(key) is output:
                mapping[key] = tensor
        for (mapping, key), value in self._foreign:
            if mapping.get(key) is value:
                mapping[key] = self._destination.adopt(value)
        return self._batch

    def _fill(self, part: _Part, exclude_keys: Collection[str]) -> None:
        for key in self._graphs.keys(part.store):
            if key in exclude_keys or key == "ptr":
                continue
            if key == "num_nodes":
                part.out._num_nodes = counts = self._graphs.values(part.store, key)
                part.mapping[key] = sum(counts)
            elif not isinstance(key, str):
                raise IrregularError(f"an attribute is named {key!r}")
            elif not (self._add_tensors(part, key) or self._add_objects(part, key)):
                self._add_by_pyg(part, key)
        if (lengths := self._rules.node_counts(part.store)) is not None:
            self._assign(part, "", lengths)

    def _add_tensors(self, part: _Part, key: str) -> bool:
        store = part.store
        if not (pieces := self._rules.pieces(store, key)):
            return False
        steps, shape = self._rules.steps(store, key), pieces.joined_shape()
        shift, dtype = Shift.NONE, self._graphs.example(store, key).dtype
        if steps is not None:
            by_row = steps.shape[1:] == (shape[0], 1) and self._rules.joins_columns(store, key)
            if (dtype, by_row) not in _SHIFTS or not steps.size or not (by_row or steps.ndim == 1):
                return False
            shift, dtype = _SHIFTS[dtype, by_row]
        self.collation.concatenate(pieces, shift, steps)
        part.mapping[key] = output = Output(shape, dtype)
        self._joined.append(((part.mapping, key), output))
        part.slices[key] = part.incs[key] = None
        self._ledger.append((part, key, (self._graphs.size,) if steps is None else steps.shape))
        if key in self._follow_batch:
            self._assign(part, f"{key}_", pieces.lengths())
        return True

    def _add_objects(self, part: _Part, key: str) -> bool:
        """Numbers become a tensor, and strings and the like a list."""
        example, size = self._graphs.example(part.store, key), self._graphs.size
        is_number = isinstance(example, int | float)
        if _holds_tensors(example) or (
            is_number and self._rules.steps(part.store, key) is not None
        ):
            return False
        values = self._graphs.values(part.store, key)
        part.mapping[key] = torch.tensor(values, device="cpu") if is_number else values
        part.slices[key] = torch.arange(size + 1, device="cpu")
        part.incs[key] = torch.zeros(size, dtype=torch.int64, device="cpu") if is_number else None
        if not isinstance(example, str):
            self._foreign.append(((part.mapping, key), part.mapping[key]))
        if key in self._follow_batch:
            self._assign(part, f"{key}_", np.ones(size, np.int64))
        return True

    def _add_by_pyg(self, part: _Part, key: str) -> None:
        graphs = self._graphs
        values = graphs.values(part.store, key)
        if isinstance(values[0], Tensor) and not values[0].is_cpu:
            raise IrregularError(f"{key} is on {values[0].device}")
        self._rules.note(f"{key} is collated by PyG")
        made = {}
        made[key], part.slices[key], part.incs[key] = _collate(
            key, values, [*graphs.objects], graphs.stores(part.store), True
        )
        if key in self._follow_batch:
            made[f"{key}_batch"], made[f"{key}_ptr"] = _batch_and_ptr(part.slices[key])
        part.out.update(made)
        self._foreign += [((part.mapping, name), made[name]) for name in made if name in part.out]

    def _assign(self, part: _Part, prefix: str, lengths: Counts) -> None:
        total = self.collation.assign(lengths)
        for key, size in ((f"{prefix}batch", total), (f"{prefix}ptr", len(lengths) + 1)):
            part.mapping[key] = output = Output([size], torch.int64)
            self._assigned.append(((part.mapping, key), output))

    def _open_ledger(self) -> Tensor:
        sizes = [size for _, _, shape in self._ledger for size in (shape[0] + 1, math.prod(shape))]
        ledger = torch.empty(sum(sizes), dtype=torch.int64, device="cpu")
        entries = iter(ledger.split_with_sizes(sizes))
        for part, key, shape in self._ledger:
            part.slices[key], shifts = next(entries), next(entries)
            part.incs[key] = shifts if len(shape) == 1 else shifts.view(shape)
        return ledger


def _holds_tensors(value: Any) -> bool:
    """Whether PyG does more with such values than list them."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return len(value) > 0 and isinstance(value[0], Tensor | SparseTensor)
    return isinstance(value, Tensor | SparseTensor | TensorFrame | Mapping)


def _empty_batch(first: PygData) -> Any:
    kind = type(first)
    batch = copy.copy(_blank(kind)) if kind in (Data, HeteroData) else _new_batch(kind)
    batch.stores_as(first)
    return batch


def _new_batch(kind: type) -> Any:
    return Batch(_base_cls=kind)  # type: ignore[call-arg]


_blank = cache(_new_batch)  # Copying one is far quicker than making another.
