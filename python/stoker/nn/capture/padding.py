"""Batches of any size in one set of buffers, in the padded form that `Layout` defines."""

from collections.abc import Hashable, Iterable

from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from stoker.nn.capture.buffers import (
    Buffers,
    Counts,
    Padded,
    Pair,
    capacity,
    copy_in,
    form_of_store,
)
from stoker.nn.capture.call import Refusal
from stoker.nn.capture.typed_padding import PaddedTypedBatch
from stoker.sampling.layout import Layout, layout_of


def padding_for(batch: BaseData) -> type[Padded]:
    return PaddedTypedBatch if isinstance(batch, HeteroData) else PaddedBatch


class PaddedBatch(Padded):
    """For a graph of one node type."""

    def __init__(self, batch: Data, largest: Layout) -> None:
        layout, edge_index = layout_of(batch), batch["edge_index"]
        nodes, edges = [*map(capacity, largest.nodes)], [*map(capacity, largest.edges)]
        if "batch_size" in batch:  # It is part of the form, so the seeds need no room.
            nodes[0] = layout.nodes[0]
        sizes = _counts(layout), Counts(nodes[-1], edges[-1])
        self._buffers = Buffers(batch._store._mapping, edge_index.device, *sizes)
        self._offsets = edge_index.new_empty(nodes[-2] + 1)
        self._has_own_ids = layout.node_ids is not batch.get("n_id")
        self._ids = (
            edge_index.new_empty(nodes[-1]) if self._has_own_ids else self._buffers.values["n_id"]
        )
        known = self._ids, layout.degrees, layout.x_is_graphs
        self.layout = Layout(tuple(nodes), tuple(edges), self._offsets, *known)
        self.load(batch, layout)
        self.fill(batch, layout)

    @staticmethod
    def sizes_of(batch: BaseData) -> Layout:
        layout = layout_of(batch) if isinstance(batch, Data) else Layout()
        if layout.offsets is None or not layout.edges:
            raise Refusal(
                "the batch's edges are not in hops as Stoker's loaders sample them "
                '(subgraph_type="directional", and edge_index unchanged)'
            )
        return layout

    @staticmethod
    def form_of(batch: Data, layout: Layout) -> Hashable:
        given = batch._store._mapping
        attributes = form_of_store(given, given["edge_index"].device, _counts(layout))
        known = layout.degrees, layout.node_ids is given.get("n_id"), layout.x_is_graphs
        return len(layout.edges), known, attributes

    def tensors(self) -> Iterable[Tensor]:
        return self._buffers.tensors()

    def holds(self, layout: Layout) -> bool:
        """The last node must be left over, for the padding edges."""
        counts, room = (*layout.nodes, *layout.edges), (*self.layout.nodes, *self.layout.edges)
        return layout.nodes[-1] < self.layout.nodes[-1] and all(map(int.__le__, counts, room))

    def load(self, batch: Data, layout: Layout) -> None:
        assert layout.offsets is not None
        edges, real = self._buffers.values["edge_index"], batch._store._mapping["edge_index"]
        count, offsets = layout.edges[-1], layout.offsets[: layout.nodes[-2] + 1]
        ends = zip(edges.unbind(), real.unbind(), strict=True)
        copy_in([*self._pairs(batch, layout), (self._offsets, offsets), *ends])
        edges[:, count:].fill_(self.layout.nodes[-1] - 1)
        self._offsets[offsets.size(0) :].fill_(count)

    def view(self) -> Data:
        batch = Data()
        batch._store._mapping.update(self._buffers.values)
        self.layout.attach(batch)
        return batch

    def _pairs(self, batch: Data, layout: Layout) -> list[Pair]:
        pairs = self._buffers.pairs(batch._store._mapping)
        if self._has_own_ids:
            assert layout.node_ids is not None
            pairs.append((self._ids, layout.node_ids))
        return pairs


def _counts(layout: Layout) -> Counts:
    return Counts(layout.nodes[-1], layout.edges[-1])
