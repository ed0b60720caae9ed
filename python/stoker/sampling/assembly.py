"""Turns a sample into the `Data` or `HeteroData` that PyG's loaders give."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.typing import TensorFrame

from stoker.graph.remote import Remote, gather_remotes
from stoker.graph.shapes import TOPOLOGY_KEYS
from stoker.graph.source import PygData, Source
from stoker.graph.topology import entries_of, topology_key
from stoker.sampling.attributes import Attribute, Slot
from stoker.sampling.degrees import Degrees
from stoker.sampling.layout import Layout, ends
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Sample
from stoker.table import Table


class Assembler:
    """Holds the graph's attributes as they were placed. Threads may share one."""

    def __init__(
        self,
        source: Source,
        template: PygData,
        attributes: dict[Slot, Attribute],
        tables: dict[Slot, Table],
        *,
        left_in_place: set[Slot],
        device: torch.device | None,
        degrees: Degrees | None,
        rules: Rules,
    ) -> None:
        self._source = source
        self._device = device
        self._degrees = degrees
        self._rules = rules
        self._tables = tables
        self._attributes = {slot: a for slot, a in attributes.items() if slot not in left_in_place}
        self._remotes = {s: a.value for s, a in attributes.items() if isinstance(a.value, Remote)}
        self._template = template
        for slot in left_in_place:
            store = source.node_stores(self._template)[slot.set]
            del store[slot.key]
            store[f"{slot.key}_table"] = tables[slot]
        self._matrix_values = {
            number: entries_of(store[key])[2]
            for number, store in enumerate(source.edge_stores(self._template))
            if (key := topology_key(store)) in ("adj", "adj_t")
        }
        if device is not None:
            self._move_whole_graph_attributes(device)

    def __call__(self, sample: Sample) -> PygData:
        batch = copy.copy(self._template)
        stores = self._source.node_stores(batch), self._source.edge_stores(batch)
        if self._remotes:
            self._fetch_remotes(sample)
        for slot in self._attributes:  # Setting None removes one.
            lost = slot.per_edge and slot.set in sample.unnumbered
            stores[slot.per_edge][slot.set][slot.key] = None if lost else self._slice(slot, sample)
        for number, store in enumerate(stores[0]):
            ids = sample.node_ids[number]
            if "num_nodes" in store:
                store.num_nodes = len(ids)
            if "n_id" not in store:
                store.n_id = ids
            if sample.groups:
                store.batch = sample.groups[number]
            if sample.sizes:
                store.num_sampled_nodes = sample.sizes.nodes[number]
        for number, edges in enumerate(stores[1]):
            self._set_topology(edges, number, sample)
            if "e_id" not in edges and number not in sample.unnumbered:
                edges.e_id = sample.edge_ids[number]
            if sample.sizes:
                edges.num_sampled_edges = sample.sizes.edges[number]
        if isinstance(batch, Data):
            self._layout(sample, batch._store.get("edge_index")).attach(batch)
        return batch

    def _layout(self, sample: Sample, edges: Tensor | None) -> Layout:
        if not (sample.sizes and sample.own):
            return Layout(node_ids=sample.node_ids[0], degrees=self._degrees)
        hops = ends(sample.sizes.nodes[0]), ends(sample.sizes.edges[0])
        # Without a device, the edges have gone to wherever the graph's are.
        offsets = (
            None if edges is None or sample.offsets is None else sample.offsets.to(edges.device)
        )
        shortened = self._rules.options.last_hop is not None
        return Layout(*hops, offsets, sample.node_ids[0], self._degrees, x_is_graphs=shortened)

    def _fetch_remotes(self, sample: Sample) -> None:
        slots = [s for s in self._remotes if not (s.per_edge and s.set in sample.unnumbered)]
        if slots:
            rows = gather_remotes([self._remotes[s] for s in slots], [*map(sample.ids_for, slots)])
            sample.columns.update(zip(slots, rows, strict=True))

    def _slice(self, slot: Slot, sample: Sample) -> Any:
        if slot in sample.columns:
            return self._delivered(sample.columns[slot])
        if slot in self._tables:
            return self._delivered(self._tables[slot].gather_trusted(sample.ids_for(slot)))
        return self._delivered(self._attributes[slot].select(sample.ids_for(slot)))

    def _delivered(self, value: Any) -> Any:
        return (
            value.to(self._device)
            if self._device and isinstance(value, Tensor | TensorFrame)
            else value
        )

    def _set_topology(self, store: EdgeStorage, number: int, sample: Sample) -> None:
        index, primary = sample.edge_index[number], topology_key(store)
        for key in [key for key in TOPOLOGY_KEYS if key in store] or ["edge_index"]:
            if key == "edge_index":
                home = getattr(store.get(key), "device", "cpu")
                store[key] = index.to(self._device or home)
                continue
            source, _, target = self._source.edge_types[number]
            size = [
                len(sample.node_ids[self._source.node_types.index(n)]) for n in (source, target)
            ]
            valued = key == primary and number not in sample.unnumbered
            values = self._matrix_values.get(number) if valued else None
            if values is not None:
                values = values[sample.edge_ids[number].to(values.device)]
            entries, size = (index, size) if key == "adj" else (index.flip(0), size[::-1])
            store[key] = self._matrix_like(store[key], entries, values, size)

    def _matrix_like(
        self, like: Any, entries: Tensor, values: Tensor | None, size: list[int]
    ) -> Any:
        device = self._device or (like.device if isinstance(like, Tensor) else like.device())
        entries, values = entries.to(device), None if values is None else values.to(device)
        if not isinstance(like, Tensor):  # torch-sparse's
            return type(like)(
                row=entries[0], col=entries[1], value=values, sparse_sizes=tuple(size)
            )
        if values is None:
            values = torch.ones(entries.shape[1], dtype=like.dtype, device=device)
        shape = [*size, *values.shape[1:]]
        matrix = torch.sparse_coo_tensor(entries, values, shape, check_invariants=False)
        return matrix.coalesce().to_sparse(layout=like.layout)

    def _move_whole_graph_attributes(self, device: torch.device) -> None:
        stores = self._source.node_stores(self._template), self._source.edge_stores(self._template)
        sliced = {(id(stores[slot.per_edge][slot.set]), slot.key) for slot in self._attributes}
        for store in self._template.stores:
            for key, value in list(store.items()):
                passes_through = key not in TOPOLOGY_KEYS and (id(store), key) not in sliced
                if passes_through and isinstance(value, Tensor):
                    store[key] = value.to(device)
