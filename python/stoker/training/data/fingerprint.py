"""Digests by which a run knows its graph, since another graph can have the same sizes."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from stoker.graph import Graph
from stoker.runtime.errors import InputError
from stoker.store.columns import Role
from stoker.store.manifest import FILE_NAME, Array, Manifest
from stoker.store.reader import read_store
from stoker.training.data.features import sample_rows, width_of

_DIFFERENCES = {
    "ids": "other node ids, or the same in another order",
    "edges": "other edges",
    "features": "other features",
    "splits": "another split",
    "labels": "other labels",
}
_OF_EDGES = Role.FEATURES, Role.WEIGHT


@dataclass(frozen=True)
class Fingerprint:
    """Digests that guard against mistakes, not against forgery."""

    ids: str
    edges: str
    features: str
    splits: str
    labels: str
    columns: str
    """Of the columns of x, whatever the order of the nodes."""
    sorted_columns: str
    """The same, whatever the order of the columns."""

    @classmethod
    def of(
        cls, graph: Graph, source: str, splits: Iterable[Tensor] = (), labels: Iterable[Tensor] = ()
    ) -> Self:
        """`source` is what `graph` was loaded from. A store's own checksums spare reading it.

        A graph in parts has the fingerprint of the whole, which all ranks must take together.
        """
        path = graph.part.path if graph.part else Path(source)
        if (path / FILE_NAME).exists():
            with read_store(path) as store:
                ids, edges, features = _stored_checksums(store.manifest)
        else:
            ids, edges, features = _checksums(graph)
        columns = _column_sums(graph)
        parts = (
            *(ids, edges, features),
            *([_checksum(tensor) for tensor in tensors] for tensors in (splits, labels)),
            *(columns, {name: sorted(sums) for name, sums in columns.items()}),
        )
        return cls(*map(_digest, parts))

    def require_same(self, now: Self, source: str, aspects: Iterable[str] = _DIFFERENCES) -> None:
        """What a run needs to continue."""
        for aspect in aspects:
            if getattr(self, aspect) != getattr(now, aspect):
                raise InputError(
                    f"{source} differs from the run's graph: it has {_DIFFERENCES[aspect]}; give "
                    "the same graph, imported from the same files with the same flags and --seed, "
                    "or train a new run"
                )

    def require_same_nodes(self, graph: Graph, source: str) -> None:
        """What a model needs that has a vector for each node. Without ids, only edges can tell."""
        named = all(nodes.ids for nodes in graph.node_sets.values())
        aspects = ("ids", "features") if named else ("ids", "edges", "features")
        self.require_same(self.of(graph, source), source, aspects)

    def require_same_columns(self, graph: Graph, source: str) -> None:
        """What any model needs. Where columns have no names, only the same values can tell."""
        now = self.of(graph, source)
        if self.sorted_columns == now.sorted_columns and self.columns != now.columns:
            raise InputError(
                f"{source} has the run's feature columns in another order; import it with "
                "--features in the order that the run was trained on, or train a new run"
            )


_Checksums = Mapping[str, list[str]]


def _stored_checksums(manifest: Manifest) -> tuple[_Checksums, _Checksums, _Checksums]:
    def of(*arrays: Array | None) -> list[str]:
        return [array.whole_crc32 or array.crc32 for array in arrays if array]

    nodes, edges = manifest.node_sets, manifest.edge_sets
    return (
        {each.name: of(each.ids.values, each.ids.offsets) for each in nodes if each.ids},
        {",".join(e.type): of(e.offsets, e.neighbors, *map(e.column, _OF_EDGES)) for e in edges},
        {each.name: of(each.column(Role.FEATURES)) for each in nodes},
    )


def _checksums(graph: Graph) -> tuple[_Checksums, _Checksums, _Checksums]:
    """What the store of a named graph, which has no ids, would hold."""
    edges, nodes = graph.edge_sets.items(), graph.node_sets.items()
    return (
        {},
        {",".join(name): [_checksum(e.offsets), _checksum(e.neighbors)] for name, e in edges},
        {name: [_checksum(each.column(Role.FEATURES))] for name, each in nodes},
    )


def _column_sums(graph: Graph) -> dict[str, list[int]]:
    """Sums of scrambled bits, which unlike sums of floats do not depend on the order of rows."""
    sums = {}
    for name, nodes in graph.node_sets.items():
        if width_of(nodes):
            bits = sample_rows(nodes)[1].view(torch.int64)
            sums[name] = (bits ^ (bits >> 32)).sum(0).tolist()
    return sums


def _checksum(tensor: Tensor) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(tensor.numpy()).data):08x}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
