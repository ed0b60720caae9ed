"""Synthetic graphs in the shapes of public benchmarks, streamed into a store."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine.core import usable_cores
from stoker._native.engine.synthetic import SyntheticGraph
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Advance, Progress, silent
from stoker.store.manifest import (
    EDGE_TYPE,
    MASKS,
    MAX_NODES,
    NODE_TYPE,
    Array,
    Edges,
    Manifest,
    Nodes,
)
from stoker.store.npy import chunk_ranges
from stoker.store.writer import StoreWriter, feature_bytes, write_store

_HOMOPHILY = 0.8
# Weak enough that a node's own features seldom give away its class, while its neighbours' do.
_SIGNAL = 1.5
_MIN_NODES = 200


@dataclass(frozen=True)
class Shape:
    """The sizes of a graph."""

    num_nodes: int
    num_edges: int
    median_degree: int
    max_degree: int
    num_features: int
    num_classes: int
    splits: tuple[int, ...]  # train, validation, test; other nodes have no label

    def scaled(self, scale: float) -> "Shape":
        """Return the shape with `scale` times the nodes and edges."""
        least, most = _MIN_NODES / self.num_nodes, MAX_NODES / self.num_nodes
        if not least <= scale <= most:
            raise InputError(
                f"--scale is {scale:g}, but must be from {least * 1.05:.2g} ({_MIN_NODES} nodes) "
                f"to {math.floor(most)} (2^31 nodes)"
            )
        num_nodes = round(self.num_nodes * scale)
        ends = np.round(np.cumsum((0, *self.splits)) * (num_nodes / self.num_nodes))
        return replace(
            self,
            num_nodes=num_nodes,
            num_edges=round(self.num_edges * scale),
            max_degree=max(round(self.max_degree * math.sqrt(scale)), 12 * self.median_degree),
            splits=tuple(int(size) for size in np.diff(ends)),
        )


SHAPES = {
    "products": Shape(2_449_029, 123_718_280, 26, 17_500, 100, 47, (196_615, 39_323, 2_213_091)),
    "papers100m": Shape(
        111_059_956, 3_231_371_744, 15, 250_000, 128, 172, (1_207_179, 125_265, 214_338)
    ),
    "demo": Shape(10_000, 200_000, 12, 800, 32, 8, (3_000, 1_000, 2_000)),
}


def generate(
    shape: Shape,
    path: str | os.PathLike[str],
    *,
    seed: int = 0,
    dtype: str = "float32",
    replace: bool = False,
    progress: Progress = silent,
) -> None:
    """Write a graph of this shape as a store. Memory use does not depend on its size."""
    graph = SyntheticGraph(
        shape.num_nodes,
        shape.num_edges,
        shape.median_degree,
        shape.max_degree,
        shape.num_features,
        shape.num_classes,
        _HOMOPHILY,
        _SIGNAL,
        seed,
    )
    node_bytes = feature_bytes(shape.num_features, dtype) + 8 + 8 + len(MASKS)  # y and an offset
    with write_store(path, replace=replace) as store:
        store.require_space(4 * shape.num_edges + node_bytes * shape.num_nodes)
        with progress("Generating edges", shape.num_edges) as advance:
            edges = _write_edges(store, graph, shape, advance)
        with progress("Generating features", shape.num_nodes) as advance:
            x = _write_features(store, graph, shape, dtype, advance)
        nodes = Nodes(NODE_TYPE, shape.num_nodes, {"x": x} | _write_labels(store, graph, shape))
        store.describe(Manifest([nodes], [edges]))


def _write_edges(
    store: StoreWriter, graph: SyntheticGraph, shape: Shape, advance: Advance
) -> Edges:
    offsets, neighbors = store.begin("offsets", "int64"), store.begin("neighbors", "int32")
    ends = np.zeros(1, np.int64)
    offsets.append(ends)
    threads = usable_cores()
    for nodes in chunk_ranges(shape.num_nodes, 4 * shape.num_edges // shape.num_nodes):
        ends = np.cumsum(np.concatenate([ends[-1:], _per_node(graph.degrees, nodes)]))
        ids = np.empty(ends[-1] - ends[0], np.int32)
        graph.neighbors(nodes.start, ends, ids, threads)
        offsets.append(ends[1:])
        neighbors.append(ids)
        advance(len(ids))
    return Edges(*EDGE_TYPE, offsets.finish(), neighbors.finish())


def _write_features(
    store: StoreWriter, graph: SyntheticGraph, shape: Shape, dtype: str, advance: Advance
) -> Array:
    x, threads = store.begin_features("x", shape.num_features, dtype), usable_cores()
    for nodes in chunk_ranges(shape.num_nodes, 4 * shape.num_features):
        rows = np.empty((len(nodes), shape.num_features), np.float32)
        graph.features(nodes.start, rows, threads)
        x.append(rows)
        advance(len(nodes))
    return x.finish()


def _write_labels(store: StoreWriter, graph: SyntheticGraph, shape: Shape) -> dict[str, Array]:
    arrays = {"y": store.begin("y", "int64")} | {name: store.begin(name, "bool") for name in MASKS}
    for nodes in chunk_ranges(shape.num_nodes, 8):
        split = np.searchsorted(np.cumsum(shape.splits), _per_node(graph.places, nodes), "right")
        arrays["y"].append(np.where(split < len(MASKS), _per_node(graph.labels, nodes), -1))
        for index, name in enumerate(MASKS):
            arrays[name].append(split == index)
    return {name: array.finish() for name, array in arrays.items()}


def _per_node(fill: Callable[[int, NDArray[np.int64]], None], nodes: range) -> NDArray[np.int64]:
    values = np.empty(len(nodes), np.int64)
    fill(nodes.start, values)
    return values
