"""The figures that `stoker info` prints, computed in bounded memory."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.runtime.progress import Progress
from stoker.store.columns import SPLITS, Field, Kind, Role, format_time
from stoker.store.manifest import Array, Edges, Nodes
from stoker.store.parts import check_parts, is_partition
from stoker.store.reader import StoreReader, read_store


def summary_of(path: Path, verifying: Progress | None = None) -> dict[str, Any]:
    """Return the document of `stoker info --json`, for a store or for a partition's folder.

    With `verifying`, it first reads all the data.
    """
    graph, parts, size = None, [], 0
    for folder in check_parts(path).values() if is_partition(path) else [path]:
        with read_store(folder) as store:
            if verifying:
                store.verify(verifying)
            graph = graph or _graph(store)
            size += (own := sum(array.nbytes for array in store.manifest.files()))
            if store.manifest.part:
                parts.append(asdict(store.manifest.part) | _holdings(store) | {"bytes": own})
    assert graph
    return graph | {"bytes": size, "parts": parts}


def _graph(store: StoreReader) -> dict[str, Any]:
    node_sets = [_node_set(store, nodes) for nodes in store.manifest.node_sets]
    edge_sets = [_edge_set(store, edges) for edges in store.manifest.edge_sets]
    # With several node sets, features and classes are those of the set to be classified.
    main = max(node_sets, key=lambda s: (bool(s["label_kind"]), s["num_features"]), default={})
    return {
        "num_nodes": sum(nodes["num_nodes"] for nodes in node_sets),
        "num_edges": sum(edges["num_edges"] for edges in edge_sets),
        "num_features": main.get("num_features", 0),
        "num_classes": main.get("num_classes", 0),
        "format_version": store.manifest.version,
        "node_sets": node_sets,
        "edge_sets": edge_sets,
    }


def _holdings(store: StoreReader) -> dict[str, int]:
    """What a part owns, and what it holds with its replicas, over all its sets."""
    contents = store.manifest
    assert contents.part
    counts: Counter[str] = Counter()
    for nodes in contents.node_sets:
        assert nodes.held
        own = store.map(nodes.held.owners) == contents.part.index
        counts["own_nodes"] += int(np.count_nonzero(own))
        counts["held_rows"] += nodes.held.num_rows
        for mask in _arrays(nodes, Role.TRAIN, Kind.MASK):
            for chunk, rows in store.rows(mask):
                named = rows.reshape(len(chunk), -1).any(axis=1)
                counts["own_train"] += int(np.count_nonzero(named & own[chunk.start : chunk.stop]))
        for edges in (edges for edges in contents.edge_sets if edges.target == nodes.name):
            counts["held_edges"] += edges.neighbors.shape[0]
            start = 0
            for degrees in _degrees(store, edges.offsets):
                counts["own_edges"] += int(degrees[own[start : start + len(degrees)]].sum())
                start += len(degrees)
    keys = "own_nodes", "own_train", "own_edges", "held_rows", "held_edges"
    return {key: counts[key] for key in keys}


def _node_set(store: StoreReader, nodes: Nodes) -> dict[str, Any]:
    y = next(_arrays(nodes, Role.LABEL, Kind.CLASS), None)
    sizes: Counter[int] = Counter()
    if y and not y.narrowed and y.dtype.startswith(("int", "uint", "bool")) and _width(y) == 1:
        sizes = _count(chunk[chunk >= 0].astype(np.int64) for chunk in store.chunks(y))
    names = dict(enumerate(nodes.class_names or ()))
    count = len(names) or max(sizes, default=-1) + 1
    if several := next(_arrays(nodes, Role.LABEL, Kind.MULTI), None):
        sizes, count = _count(_ones(store, several)), _width(several)
    labels = (column.kind for column in nodes.columns().values() if column.role == Role.LABEL)
    return {
        "name": nodes.name,
        "num_nodes": nodes.num_nodes,
        "num_features": _num_features(nodes),
        "label_kind": next(labels, None),
        "num_classes": count,
        "classes": {names.get(label, str(label)): size for label, size in sizes.most_common()},
        "splits": {
            role.value: sum(int(np.count_nonzero(c)) for c in store.chunks(mask))
            for role in SPLITS
            for mask in _arrays(nodes, role, Kind.MASK)
            if _width(mask) == 1
        },
        "origin": nodes.origin and asdict(nodes.origin),
        "times": _times(store, nodes),
        "attributes": _describe(nodes, nodes.num_nodes),
    }


def _arrays(part: Nodes | Edges, role: Role, *kinds: Kind) -> Iterator[Array]:
    columns = part.columns().items()
    return (part.attributes[name] for name, c in columns if c.role == role and c.kind in kinds)


def _num_features(part: Nodes | Edges) -> int:
    return sum(map(_width, _arrays(part, Role.FEATURES, Kind.NUMBER, Kind.MIXED)))


def _ones(store: StoreReader, matrix: Array) -> Iterator[NDArray[np.int64]]:
    """The column of each 1."""
    start = 0
    for chunk in store.chunks(matrix):
        yield (start + np.flatnonzero(chunk == 1)) % _width(matrix)
        start += len(chunk)


def _times(store: StoreReader, part: Nodes | Edges) -> list[str] | None:
    """The first and the last."""
    arrays = (a for a in _arrays(part, Role.TIME, Kind.MICROSECONDS) if a.dtype == "int64")
    ends = [end for a in arrays for chunk in store.chunks(a) for end in (chunk.min(), chunk.max())]
    return [format_time(int(pick(ends))) for pick in (min, max)] if ends else None


def _edge_set(store: StoreReader, edges: Edges) -> dict[str, Any]:
    histogram = _count(_degrees(store, edges.offsets))
    if min(histogram, default=0) < 0 or sum(d * n for d, n in histogram.items()) != edges.num_edges:
        store.refuse(f"{edges.offsets.file} does not rise from 0 to the number of edges")
    degrees = sorted(histogram) or [0]
    at_most = np.cumsum([histogram[degree] for degree in degrees])
    quantiles = {"min": 0.0, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
    in_degree = {
        name: degrees[np.searchsorted(at_most, share * at_most[-1])]
        for name, share in quantiles.items()
    }
    return {
        "type": list(edges.type),
        "num_edges": edges.num_edges,
        "in_degree": in_degree
        | {"mean": edges.num_edges / max(1, histogram.total()), "zero": histogram[0]},
        "bytes": edges.offsets.nbytes + edges.num_edges * edges.neighbors.row_bytes,
        "num_features": _num_features(edges),
        "times": None if edges.held else _times(store, edges),
        "attributes": _describe(edges, edges.num_edges),
    }


def _degrees(store: StoreReader, offsets: Array) -> Iterator[NDArray[np.int64]]:
    previous = np.empty(0, np.int64)
    for chunk in store.chunks(offsets):
        yield np.diff(chunk, prepend=previous)
        previous = chunk[-1:]


def _count(chunks: Iterable[NDArray[np.int64]]) -> Counter[int]:
    total: Counter[int] = Counter()
    for chunk in chunks:
        values, counts = np.unique(chunk, return_counts=True)
        total.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    return total


def _width(array: Array) -> int:
    return math.prod(_row_shape(array))


def _row_shape(array: Array) -> list[int]:
    return array.narrowed.row_shape if array.narrowed else array.shape[1:]


def _field(field: Field) -> dict[str, Any]:
    return vars(field) | {"categories": len(field.categories or ())}


def _describe(part: Nodes | Edges, count: int) -> dict[str, Any]:
    """The attributes of all `count` nodes or edges, however many of them are here."""
    columns = part.columns()
    return {
        name: {
            "dtype": array.narrowed.dtype if array.narrowed else array.dtype,
            "stored_as": array.narrowed.encoding if array.narrowed else array.dtype,
            "shape": [count, *_row_shape(array)],
            "bytes": count * array.row_bytes,
            "ordered": array.ordered is not None,
            "role": columns[name].role if name in columns else None,
            "kind": columns[name].kind if name in columns else None,
            "fields": [*map(_field, columns[name].fields or ())] if name in columns else [],
        }
        for name, array in part.attributes.items()
    }
