"""Moves a graph's tensors into and out of a store."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor

from stoker._native.engine.store import MAX_DEPTH
from stoker._native.engine.table import Encoding
from stoker.graph.ids import OriginalIds
from stoker.graph.part import HeldEdgeRows, HeldLists, HeldRows, Part, count_held, index_of
from stoker.graph.sets import Contents, EdgeSet, EdgeType, NodeSet
from stoker.graph.timeline import Timeline
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import derive
from stoker.store.manifest import (
    DTYPES,
    Array,
    Edges,
    Ids,
    Manifest,
    Metadata,
    Narrowed,
    Nodes,
)
from stoker.store.ordered import Order, inverse, with_orders
from stoker.store.reader import StoreReader, read_store
from stoker.store.timeline import with_timelines
from stoker.store.writer import StoreWriter, write_store
from stoker.table import Table
from stoker.table.files import file_of
from stoker.table.format import RowFormat
from stoker.table.mapped import map_arrays

_MOST_LEVELS = MAX_DEPTH - 5  # The manifest's own levels lie above a value.

_Mapped = dict[int, Tensor]
"""By the `id` of the manifest's entry."""


def save(path: str | os.PathLike[str], graph: Contents, time_names: Sequence[str]) -> None:
    node_sets, edge_sets, heterogeneous, metadata = graph
    with write_store(path, replace=True) as store:
        nodes = [
            Nodes(
                name,
                nodes.num_nodes,
                _write_tensors(store, nodes.attributes),
                _write_ids(store, nodes.ids) if nodes.ids else None,
                nodes.class_names,
                _write_metadata(store, nodes.metadata),
                nodes.described(),
                nodes.origin,
            )
            for name, nodes in node_sets.items()
        ]
        edges = [
            Edges(
                *edge_type,
                _write_tensor(store, "offsets", edges.offsets),
                _write_tensor(store, "neighbors", edges.neighbors),
                _write_tensors(store, edges.attributes),
                _write_metadata(store, edges.metadata),
                edges.described(),
            )
            for edge_type, edges in edge_sets.items()
        ]
        contents = Manifest(nodes, edges, heterogeneous, _write_metadata(store, metadata))
        orders = {k: order for k, each in node_sets.items() if (order := _order(each)) is not None}
        contents = with_orders(store, contents, orders)
        store.describe(with_timelines(store, contents, time_names))


def _order(nodes: NodeSet) -> Order | None:
    """That of the store from which some of these nodes' rows are still read."""
    for name, values in nodes.attributes.items():
        file = values.home.file if isinstance(values, Table) else file_of(values)
        if file and file.ordered and len(file.ordered.positions) == nodes.num_nodes:
            if (order := inverse(file.ordered.positions.numpy())) is None:
                raise InputError(
                    f"the order of the rows of {name} is damaged; run `stoker reorder` on their "
                    "store again"
                )
            return order
    return None


def load(path: str | os.PathLike[str]) -> Contents:
    with read_store(path) as store:
        contents = store.manifest
        mapped = dict(zip(map(id, contents.arrays()), map_arrays(store), strict=True))
        node_sets, edge_sets = _sets(mapped, contents, store.digest)
        if contents.part:
            _mark_held(store, mapped, node_sets, edge_sets)
    return node_sets, edge_sets, contents.heterogeneous, _metadata(mapped, contents.metadata)


def _sets(
    mapped: _Mapped, contents: Manifest, digest: str
) -> tuple[dict[str, NodeSet], dict[EdgeType, EdgeSet]]:
    node_sets = {
        nodes.name: NodeSet(
            nodes.num_nodes,
            _attributes(mapped, nodes.attributes),
            _metadata(mapped, nodes.metadata),
            _ids(mapped, nodes.ids) if nodes.ids else None,
            nodes.class_names,
            nodes.schema,
            nodes.origin,
        )
        for nodes in contents.node_sets
    }
    edge_sets = {
        edges.type: EdgeSet(
            mapped[id(edges.own_offsets)],
            mapped[id(edges.neighbors)],
            _attributes(mapped, edges.attributes),
            _metadata(mapped, edges.metadata),
            edges.schema,
            _timeline(mapped, edges, contents, digest),
        )
        for edges in contents.edge_sets
    }
    return node_sets, edge_sets


def _mark_held(
    store: StoreReader,
    mapped: _Mapped,
    node_sets: dict[str, NodeSet],
    edge_sets: dict[EdgeType, EdgeSet],
) -> None:
    """Puts a `Held` in the place of each array that a part has only some of."""
    assert store.manifest.part
    part, owners = Part(**vars(store.manifest.part), path=store.path.resolve()), {}
    for nodes in store.manifest.node_sets:
        assert nodes.held
        own = owners[nodes.name] = mapped[id(nodes.held.owners)]
        if own.numpy().max(initial=0) >= part.count:
            store.refuse(f"{nodes.held.owners.file} names a part that there is not")
        index = derive(index_of, mapped[id(nodes.held.rows)])
        if count_held(index) != nodes.held.num_rows:
            store.refuse(f"{nodes.held.rows.file} does not mark {nodes.held.num_rows} rows")
        attributes = node_sets[nodes.name].attributes
        for name in (k for k, array in nodes.attributes.items() if array.whole_crc32 is not None):
            attributes[name] = HeldRows(part, attributes[name], nodes.num_nodes, own, index)
    for edges in store.manifest.edge_sets:
        held, whole, count = edge_sets[edges.type], mapped[id(edges.offsets)], edges.num_edges
        own, loops = owners[edges.target], mapped.get(id(edges.held and edges.held.loops))
        lists = HeldLists(part, held.neighbors, count, own, whole, held.offsets, loops)
        rows = {k: HeldEdgeRows(part, v, count, lists) for k, v in held.attributes.items()}
        edge_sets[edges.type] = replace(
            held, offsets=whole, neighbors=cast(Tensor, lists), attributes=rows
        )


def _timeline(mapped: _Mapped, edges: Edges, contents: Manifest, digest: str) -> Timeline | None:
    if (line := edges.timeline) is None:
        return None
    sources = next(nodes for nodes in contents.node_sets if nodes.name == edges.source)
    of_edges = None if line.of_edges is None else edges.attributes[line.of_edges]
    of_sources = None if line.of_sources is None else sources.attributes[line.of_sources]
    csc = Csc(
        sources.num_nodes,
        mapped[id(edges.own_offsets)],
        mapped[id(line.neighbors or edges.neighbors)],
        mapped.get(id(line.edge_ids)),
        times=mapped[id(line.times)],
    )
    numbers = list(mapped)
    made_from = edges.own_offsets, edges.neighbors, of_edges, of_sources
    return Timeline(
        csc, tuple(None if a is None else (digest, numbers.index(id(a))) for a in made_from)
    )


def _write_tensor(store: StoreWriter, name: str, values: Tensor | Table) -> Array:
    dtype = str(values.dtype).removeprefix("torch.")
    if dtype not in DTYPES:
        raise InputError(f"{name} is {dtype}, but a store holds only {', '.join(DTYPES)}")
    if isinstance(values, Tensor):
        bits = values.detach().view(torch.uint16) if dtype == "bfloat16" else values
        return store.write(name, bits.numpy(force=True), dtype)

    form = values.format
    chunks = (rows.contiguous().numpy(force=True) for rows in values.stored_rows(form))
    if form.plain:
        typed = (rows.view(DTYPES[dtype]).reshape(len(rows), *form.shape) for rows in chunks)
        return store.write_chunks(name, dtype, typed, form.shape)
    array = store.begin_narrowed(name, Narrowed(form.encoding.name, dtype, list(form.shape)))
    for rows in chunks:
        array.append_encoded(rows)
    return array.finish()


def _attribute(mapped: _Mapped, array: Array) -> Tensor | Table:
    tensor, rows = mapped[id(array)], array.narrowed
    if rows is None:
        return tensor
    form = RowFormat(tuple(rows.row_shape), getattr(torch, rows.dtype), Encoding[rows.encoding])
    return Table.over(tensor, form)


def _write_tensors(store: StoreWriter, tensors: Mapping[str, Tensor | Table]) -> dict[str, Array]:
    return {name: _write_tensor(store, name, tensor) for name, tensor in tensors.items()}


def _attributes(mapped: _Mapped, arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {name: _attribute(mapped, array) for name, array in arrays.items()}


def _write_ids(store: StoreWriter, ids: OriginalIds) -> Ids:
    offsets = None if ids.offsets is None else store.write("id_offsets", ids.offsets)
    return Ids(store.write("ids", ids.values), offsets)


def _ids(mapped: _Mapped, ids: Ids) -> OriginalIds:
    arrays = filter(None, (ids.values, ids.offsets))
    return OriginalIds(*(derive(Tensor.numpy, mapped[id(array)]) for array in arrays))


def _write_metadata(store: StoreWriter, metadata: Mapping[str, Any]) -> Metadata:
    tensors = {key: value for key, value in metadata.items() if isinstance(value, Tensor)}
    values = {key: value for key, value in metadata.items() if key not in tensors}
    for key, value in values.items():
        if _is_too_deep(value):
            raise InputError(
                f"{key} has lists or dicts nested more than {_MOST_LEVELS} deep, which a store "
                "cannot hold; flatten it, or delete it"
            )
        if not _survives_json(value):
            raise InputError(
                f"{key} is a {type(value).__name__} that a store cannot hold; convert it to a "
                "tensor or to what JSON has (finite numbers, text, lists, dicts keyed by text), "
                "or delete it"
            )
    return Metadata(_write_tensors(store, tensors), values)


def _metadata(mapped: _Mapped, metadata: Metadata) -> dict[str, Any]:
    return _attributes(mapped, metadata.arrays) | metadata.values


def _is_too_deep(value: Any) -> bool:
    """Level by level, without recursion. A list that holds itself is too deep."""
    level = [value]
    for _ in range(_MOST_LEVELS + 1):
        holders = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not holders:
            return False
        level = list(chain(*(h.values() if isinstance(h, dict) else h for h in holders.values())))
    return True


def _survives_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return _keys_are_text(value)


def _keys_are_text(value: Any) -> bool:
    """JSON would turn other keys into text without a word."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _keys_are_text(item) for key, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_keys_are_text, value))
