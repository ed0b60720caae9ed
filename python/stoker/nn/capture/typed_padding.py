"""Typed batches in one set of buffers.

Each node type and relation has its real rows first. A relation's padding edges join the last nodes
of its two types, which are padding. Nothing is assumed of the order of the edges.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from stoker.nn.capture.buffers import (
    Buffers,
    Counts,
    Padded,
    Pair,
    capacity,
    copy_in,
    form_of_store,
)
from stoker.nn.capture.call import Refusal, device_of
from stoker.nn.reach import Hops, declare_padded, hops_of
from stoker.sampling.layout import Layout


class PaddedTypedBatch(Padded):
    """Its sizes list each type's ends of hops in turn, and the number of each relation's edges."""

    def __init__(self, batch: HeteroData, largest: Layout) -> None:
        layout, device = self.sizes_of(batch), device_of(batch)
        self._edge_types, real = batch.edge_types, hops_of(batch)
        self._hops = _by_type(batch, tuple(map(_room_for, largest.nodes)))
        for name, store in batch.node_items():
            if "batch_size" in store:  # It is part of the form, so the seeds need no room.
                self._hops[name] = real[name][0], *self._hops[name][1:]
        self._room = Layout((*chain(*self._hops.values()),), (*map(_room_for, largest.edges),))
        self._stores = [
            Buffers(store._mapping, device, *counts)
            for store, *counts in zip(
                batch.stores, _counts(batch, layout), _counts(batch, self._room), strict=True
            )
        ]
        relations = self._stores[1 + len(self._hops) :]
        self._edges: list[Tensor] = [each.values["edge_index"] for each in relations]
        self._padding_edges = [torch.empty_like(edges) for edges in self._edges]
        for (source, _, target), edges in zip(self._edge_types, self._padding_edges, strict=True):
            for row, end in zip(edges, (source, target), strict=True):
                row.fill_(self._hops[end][-1] - 1)
        self.load(batch, layout)
        self.fill(batch, layout)

    @staticmethod
    def sizes_of(batch: HeteroData) -> Layout:
        hops, edges = hops_of(batch), [store.get("edge_index") for store in batch.edge_stores]
        named = {end for name in batch.edge_types for end in (name[0], name[-1])}
        lengths = {len(ends) for ends in hops.values()}
        if not named or not named <= hops.keys() or len(lengths) != 1 or lengths == {1}:
            raise Refusal(
                "the batch's nodes are not in hops as Stoker's loaders sample them "
                '(subgraph_type="directional", and no node added or removed)'
            )
        if not all(type(each) is Tensor and each.layout == torch.strided for each in edges):
            raise Refusal("a relation of the batch has no plain edge_index")
        return Layout((*chain(*hops.values()),), tuple(each.size(1) for each in edges))

    @staticmethod
    def form_of(batch: HeteroData, layout: Layout) -> Hashable:
        device, stores = device_of(batch), zip(batch.stores, _counts(batch, layout), strict=True)
        forms = [
            (store._key, form_of_store(store._mapping, device, real)) for store, real in stores
        ]
        return len(layout.nodes), *forms

    def tensors(self) -> Iterable[Tensor]:
        return chain.from_iterable(each.tensors() for each in self._stores)

    def holds(self, layout: Layout) -> bool:
        """A type's last node must be left over, for the padding edges."""
        room, step = self._room, len(layout.nodes) // len(self._hops)
        totals = zip(layout.nodes[step - 1 :: step], room.nodes[step - 1 :: step], strict=True)
        counts = (*layout.nodes, *layout.edges), (*room.nodes, *room.edges)
        return all(map(int.__le__, *counts)) and not any(0 < real == most for real, most in totals)

    def load(self, batch: HeteroData, layout: Layout) -> None:
        pairs = self._pairs(batch, layout)
        for edges, store in zip(self._edges, batch.edge_stores, strict=True):
            pairs += zip(edges.unbind(), store._mapping["edge_index"].unbind(), strict=True)
        # One launch for all relations, where filling only their ends would take two for each.
        torch._foreach_copy_(self._edges, self._padding_edges)
        copy_in(pairs)

    def view(self) -> HeteroData:
        batch = HeteroData()
        nodes, edges = map(batch.__getitem__, self._hops), map(batch.__getitem__, self._edge_types)
        stores = batch._global_store, *nodes, *edges
        for store, buffers in zip(stores, self._stores, strict=True):
            store._mapping.update(buffers.values)
        declare_padded(batch, self._hops)
        return batch

    def _pairs(self, batch: HeteroData, layout: Layout) -> list[Pair]:
        stores = zip(self._stores, batch.stores, strict=True)
        return [pair for buffers, store in stores for pair in buffers.pairs(store._mapping)]


def _room_for(count: int) -> int:
    """What has always been empty stays so, and then gives a replay no work either."""
    return count and capacity(count)


def _by_type(batch: HeteroData, ends: tuple[int, ...]) -> Hops:
    step = len(ends) // len(batch.node_types)
    return {name: ends[at * step : (at + 1) * step] for at, name in enumerate(batch.node_types)}


def _counts(batch: HeteroData, layout: Layout) -> Iterator[Counts]:
    """For each of `batch.stores`: the whole graph's, the node types' and the relations'."""
    yield Counts()
    yield from (Counts(nodes=ends[-1]) for ends in _by_type(batch, layout.nodes).values())
    yield from (Counts(edges=count) for count in layout.edges)
