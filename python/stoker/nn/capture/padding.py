"""Batches of any size in one set of buffers, in the padded form that `Layout` defines."""

import math
from collections.abc import Hashable, Iterable
from typing import Any, Literal, NoReturn

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.nn.capture.call import PLAIN, Refusal
from stoker.sampling.layout import Layout, layout_of
from stoker.table import Table

Rows = Literal["nodes", "edges", "fixed"]

# A loader gives these per seed or per pair, and by chance there may be as many nodes or edges.
_PER_INPUT = ("input_id", "seed_time", "edge_label", "edge_label_time", "src_index")


def capacity(count: int) -> int:
    """Room for the batches to come: a count is a sum of many draws, so it varies as its root."""
    return 8 * math.ceil((count + count / 32 + 8 * math.sqrt(count) + 1) / 8)


def paddable(batch: Any) -> Layout:
    layout = layout_of(batch) if isinstance(batch, Data) else None
    if layout is None:
        raise Refusal("the batch is heterogeneous, and only a homogeneous one can be padded")
    if layout.offsets is None or not layout.edges:
        raise Refusal(
            "the batch's edges are not in hops as Stoker's loaders sample them "
            '(subgraph_type="directional", and edge_index unchanged)'
        )
    return layout


def form_of(batch: Data, layout: Layout) -> Hashable:
    """Equal among batches that differ only in what `PaddedBatch.load` copies."""
    form: list[object] = [len(layout.edges), layout.degrees, layout.node_ids is batch.get("n_id")]
    form.append(layout.x_is_graphs)
    device = batch._store._mapping["edge_index"].device
    for key, value in batch._store._mapping.items():
        if key == "edge_index":
            form.append(device)
        elif _is_copied(value, device):
            if value.requires_grad:
                raise Refusal(f"batch.{key} needs a gradient; compute it inside the step")
            rows = _rows_of(key, value, layout)
            form.append((key, value.dtype, rows, value.shape[rows != "fixed" :]))
        else:
            form.append((key, value if key != "num_nodes" and _is_kept(value) else _Absent))
    return tuple(form)


class PaddedBatch:
    """Holds any batch of one form that is not much larger than the `largest` sizes.

    Rows past the real ones keep what an earlier batch or `fill` left there, which is valid.
    """

    def __init__(self, batch: Data, largest: Layout) -> None:
        layout, edge_index = layout_of(batch), batch["edge_index"]
        nodes, edges = [*map(capacity, largest.nodes)], [*map(capacity, largest.edges)]
        if "batch_size" in batch:  # It is part of the form, so the seeds need no room.
            nodes[0] = layout.nodes[0]
        self._values: dict[str, Any] = {}
        self._rows: dict[str, Rows] = {}
        for key, value in batch._store._mapping.items():
            if key == "edge_index":
                value = value.new_empty(2, edges[-1])
            elif _is_copied(value, edge_index.device):
                rows = self._rows[key] = _rows_of(key, value, layout)
                length = nodes[-1] if rows == "nodes" else edges[-1]
                value = value.new_empty(
                    value.shape if rows == "fixed" else (length, *value.shape[1:])
                )
            elif key == "num_nodes":
                value = nodes[-1]
            elif not _is_kept(value):
                value = _Absent(key)
            self._values[key] = value
        self._offsets = edge_index.new_empty(nodes[-2] + 1)
        self._has_own_ids = layout.node_ids is not batch.get("n_id")
        self._ids = edge_index.new_empty(nodes[-1]) if self._has_own_ids else self._values["n_id"]
        known = self._ids, layout.degrees, layout.x_is_graphs
        self.layout = Layout(tuple(nodes), tuple(edges), self._offsets, *known)
        self.load(batch, layout)
        self.fill(batch, layout)

    def tensors(self) -> Iterable[Tensor]:
        return [self._values[key] for key in ("edge_index", *self._rows)]

    def holds(self, layout: Layout) -> bool:
        """The last node must be left over, for the padding edges."""
        counts, room = (*layout.nodes, *layout.edges), (*self.layout.nodes, *self.layout.edges)
        return layout.nodes[-1] < self.layout.nodes[-1] and all(map(int.__le__, counts, room))

    def load(self, batch: Data, layout: Layout) -> None:
        assert layout.offsets is not None
        edges, real = self._values["edge_index"], batch._store._mapping["edge_index"]
        count, offsets = layout.edges[-1], layout.offsets[: layout.nodes[-2] + 1]
        buffers, values = self._pairs(batch, layout)
        buffers += [self._offsets, *edges.unbind()]
        values += [offsets, *real.unbind()]
        by_type: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        for buffer, value in zip(buffers, values, strict=True):
            starts, sources = by_type.setdefault(value.dtype, ([], []))
            starts.append(buffer if buffer.shape == value.shape else buffer[: value.size(0)])
            sources.append(value)
        for starts, sources in by_type.values():  # One launch each.
            torch._foreach_copy_(starts, sources)
        edges[:, count:].fill_(self.layout.nodes[-1] - 1)
        self._offsets[offsets.size(0) :].fill_(count)

    def fill(self, batch: Data, layout: Layout, *, loud: bool = False) -> None:
        """Sets the padding's attributes. `loud` ones show in any result that they reach."""
        for buffer, value in zip(*self._pairs(batch, layout), strict=True):
            if buffer.shape == value.shape:
                continue
            padding = buffer[value.size(0) :]
            if not value.numel() or value.is_complex():
                padding.fill_(loud and value.is_floating_point())
            elif value.is_floating_point():
                padding.copy_(4 * value.abs().amax(0) + 1 if loud else value[0])
            else:  # These may be ids or classes, so only values that occur are safe.
                padding.copy_(value.amax(0) if loud else value.amin(0))

    def view(self) -> Data:
        """A batch of the buffers, which a step may rearrange. It is good until the next `load`."""
        batch = Data()
        batch._store._mapping.update(self._values)
        self.layout.attach(batch)
        return batch

    def _pairs(self, batch: Data, layout: Layout) -> tuple[list[Tensor], list[Tensor]]:
        given = batch._store._mapping
        buffers, values = [self._values[k] for k in self._rows], [given[k] for k in self._rows]
        if self._has_own_ids:
            buffers.append(self._ids)
            values.append(layout.node_ids)
        return buffers, values


class _Absent:
    """Stands for an attribute that lives on the host, where a replay could not follow it."""

    def __init__(self, key: str) -> None:
        self._key = key

    def _refuse(self, *_: object) -> NoReturn:
        raise Refusal(f"it reads batch.{self._key}, which is not a dense tensor on the GPU")

    __getattr__ = __getitem__ = __iter__ = __len__ = _refuse


def _is_copied(value: Any, device: torch.device) -> bool:
    return type(value) is Tensor and value.device == device and value.layout == torch.strided


def _is_kept(value: Any) -> bool:
    return type(value) in PLAIN or isinstance(value, Table)


def _rows_of(key: str, value: Tensor, layout: Layout) -> Rows:
    if value.dim() == 0 or key in _PER_INPUT or key.endswith("_index"):
        return "fixed"
    per_node, per_edge = value.size(0) == layout.nodes[-1], value.size(0) == layout.edges[-1]
    if per_edge and (not per_node or "edge" in key or key == "e_id"):  # PyG's way to break a tie.
        return "edges"
    return "nodes" if per_node else "fixed"
