"""Carries through PyG what it has no place for: nodes' ids, class names, roles and narrow storage.

Where nodes have ids or class names, `to_pyg` gives them the attribute `store_row`, which PyG's
subgraphs and loaders slice like any other. The rest lies in a private attribute, as tensors and
plain values, so that the object can be saved and loaded without Stoker.
"""

import warnings
from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.storage import BaseStorage

from stoker.graph import witnesses
from stoker.graph.ids import OriginalIds
from stoker.graph.sets import EdgeSet, EdgeType, NodeSet
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_tensor
from stoker.store.columns import Column, Field, Origin
from stoker.table import Table
from stoker.table.chunks import in_chunks
from stoker.table.format import RowFormat

ROW_KEY = "store_row"
_NOTES = "_stoker"

Storages = Mapping[str | EdgeType, BaseStorage]


def note(
    node_sets: dict[str, NodeSet], edge_sets: dict[EdgeType, EdgeSet], storages: Storages
) -> None:
    """Writes into the storages that have been made of these sets."""
    for key, part in (node_sets | edge_sets).items():
        tables = {k: v for k, v in part.attributes.items() if isinstance(v, Table)}
        narrow = {k: t.format.encoding.name for k, t in tables.items() if not t.format.plain}
        if narrow:
            _notes_to_write(storages[key]).setdefault("narrow", {}).update(narrow)
        for name, column in part.described().items():
            fields = [[f.name, str(f.kind), *astuple(f)[2:]] for f in column.fields or ()]
            schema = _notes_to_write(storages[key]).setdefault("schema", {})
            schema[name] = [str(column.role), str(column.kind), *fields]
        if isinstance(part, NodeSet) and part.origin:
            _notes_to_write(storages[key])["origin"] = astuple(part.origin)
    if not any(nodes.ids or nodes.class_names for nodes in node_sets.values()):
        return
    for name, nodes in node_sets.items():
        storage = storages[name]
        if ROW_KEY in storage:
            raise InputError(f"to_pyg() needs the name {ROW_KEY}; rename the graph's own")
        storage[ROW_KEY] = torch.arange(nodes.num_nodes, device="cpu")
        arrays = vars(nodes.ids).values() if nodes.ids else ()
        _notes_to_write(storage).update(
            count=nodes.num_nodes,
            ids=[as_tensor(array) for array in arrays if array is not None],
            class_names=nodes.class_names,
            x=witnesses.glimpse(storage.get("x")),
            y=witnesses.glimpse(storage.get("y")),
        )
    for edge_type, edges in edge_sets.items():
        rows = storages[edge_type[0]][ROW_KEY], storages[edge_type[2]][ROW_KEY]
        _notes_to_write(storages[edge_type])["edges"] = witnesses.summarize(edges, *rows)


def restore(
    node_sets: dict[str, NodeSet],
    edge_sets: dict[EdgeType, EdgeSet],
    metadata: dict[str, Any],
    storages: Storages,
) -> None:
    """Gives the sets that have been made of these storages whatever still holds of the notes."""
    rows = {}
    for name, nodes in node_sets.items():
        if "count" in (notes := _notes(storages[name])):
            for rest in (nodes.metadata, metadata):  # Where it is if it has the wrong length.
                rest.pop(ROW_KEY, None)
            claimed = nodes.attributes.pop(ROW_KEY, None)
            if _are_rows(claimed, notes["count"]):
                rows[name] = claimed.cpu()
    for key, part in (node_sets | edge_sets).items():
        for name, (role, kind, *fields) in _notes(storages[key]).get("schema", {}).items():
            part.schema[name] = Column(role, kind, [Field(*field) for field in fields] or None)
        part.schema = part.described()
        if isinstance(part, NodeSet) and (origin := _notes(storages[key]).get("origin")):
            part.origin = Origin(*origin)
    moved = _moved_by_hand(node_sets, edge_sets, storages, rows)
    for name, nodes in node_sets.items():
        notes = _notes(storages[name])
        if name in rows and name not in moved:
            _restore_names(nodes, notes, rows[name])
        elif ROW_KEY in storages[name] and (notes.get("ids") or notes.get("class_names")):
            warnings.warn(
                "the nodes lose their ids and class names, since they have been moved, repeated or "
                f"added without their {ROW_KEY}; move it with them, as data.subgraph(order) does",
                stacklevel=4,
            )
    for key, part in (node_sets | edge_sets).items():
        for name, encoding in _notes(storages[key]).get("narrow", {}).items():
            if isinstance(values := part.attributes.get(name), Tensor):
                part.attributes[name] = _narrowed(values, encoding)


def forget(storage: BaseStorage) -> None:
    """For the storages that batches are copied from, which need not carry any of this."""
    if "count" in vars(storage).pop(_NOTES, {}):
        del storage[ROW_KEY]


def _notes(storage: BaseStorage) -> dict[str, Any]:
    notes: dict[str, Any] = vars(storage).get(_NOTES, {})
    return notes


def _notes_to_write(storage: BaseStorage) -> dict[str, Any]:
    notes: dict[str, Any] = vars(storage).setdefault(_NOTES, {})
    return notes


def _are_rows(rows: Any, count: int) -> bool:
    if not isinstance(rows, Tensor) or rows.dtype != torch.int64 or rows.dim() != 1:
        return False
    inside = not len(rows) or 0 <= int(rows.min()) <= int(rows.max()) < count
    return inside and not (rows.bincount() > 1).any()


def _moved_by_hand(
    node_sets: dict[str, NodeSet],
    edge_sets: dict[EdgeType, EdgeSet],
    storages: Storages,
    rows: dict[str, Tensor],
) -> set[str]:
    """The node types whose features or edges contradict their rows."""
    moved: set[str] = set()
    stayed: set[str] = set()
    for edge_type, edges in edge_sets.items():
        ends, before = edge_type[::2], _notes(storages[edge_type]).get("edges")
        if before and set(ends) <= rows.keys():
            now = witnesses.summarize(edges, rows[ends[0]], rows[ends[1]])
            moved.update(ends if witnesses.renumbered(before, now) else ())
            stayed.update(ends if witnesses.in_place(before, now) else ())
    for name, own in rows.items():
        features = _notes(storages[name])["x"], node_sets[name].attributes.get("x"), own
        # Edges count for more: where rows of features repeat, an edit can look like a move.
        if name not in stayed and (witnesses.padded(*features) or witnesses.shuffled(*features)):
            moved.add(name)
    return moved


def _restore_names(nodes: NodeSet, notes: dict[str, Any], rows: Tensor) -> None:
    if notes["ids"]:
        # Copied, since torch frees a tensor's memory when it sends the tensor to another process.
        ids = OriginalIds(*(array.numpy().copy() for array in notes["ids"]))
        whole = torch.equal(rows, torch.arange(notes["count"], device="cpu"))
        nodes.ids = ids if whole else ids.only(rows.numpy())
    names, labels = notes["class_names"], nodes.attributes.get("y")
    if names and witnesses.same_classes(notes["y"], labels, rows, len(names)):
        nodes.class_names = list(names)


def _narrowed(values: Tensor, encoding: str) -> Tensor | Table:
    """As they were stored, unless they have changed into values that this would round."""
    if not values.is_floating_point() or not values.is_cpu or values.requires_grad:
        return values
    form = RowFormat.of(values).stored_as(encoding)
    stored = torch.empty(len(values), form.nbytes, dtype=torch.uint8, device="cpu")
    table = Table.over(stored, form)
    for chunk in in_chunks(range(len(values)), values[:1].nbytes):
        part = slice(chunk.start, chunk.stop)
        try:
            stored[part] = form.encode(values[part], chunk)
        except InputError:
            return values
        # An int8 row's scale is found again only to within a rounding.
        back = table.gather(torch.arange(chunk.start, chunk.stop, device="cpu"))
        if not torch.allclose(back, values[part], 1e-6 * (encoding == "int8"), 0, equal_nan=True):
            return values
    return table
