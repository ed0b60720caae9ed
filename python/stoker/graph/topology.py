"""The one type that holds edges, and how a PyG storage's become it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.storage import BaseStorage, EdgeStorage

from stoker._native.engine import core, graph
from stoker.graph.shapes import TOPOLOGY_KEYS
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable
from stoker.runtime.tensors import as_tensor, from_bytes


@dataclass(frozen=True)
class Csc(Portable):
    """One edge set grouped by destination, in the order of the input within a destination."""

    num_sources: int
    offsets: Tensor
    neighbors: Tensor
    edge_ids: Tensor | None = None
    """Each edge's position in the input; None if no edge has moved."""
    cumulative_weights: Tensor | None = None
    repeats: Tensor | None = None
    """For LABOR, a bit for each edge that joins the same two nodes as an earlier one."""
    times: Tensor | None = None
    """Of each edge, if a destination's edges are instead in the order of these."""

    @property
    def num_destinations(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_edges(self) -> int:
        return len(self.neighbors)

    @property
    def arrays(self) -> list[Tensor]:
        return [self.offsets, *(array for array in self.per_edge if array is not None)]

    @property
    def per_edge(self) -> tuple[Tensor | None, ...]:
        return self.neighbors, self.edge_ids, self.cumulative_weights, self.repeats, self.times

    @property
    def list_bytes(self) -> int:
        """Of all but the offsets."""
        return sum(array.nbytes for array in self.per_edge if array is not None)

    def map(self, move: Callable[[Tensor], Tensor]) -> "Csc":
        optional = (a if a is None else move(a) for a in self.per_edge[1:])
        return Csc(self.num_sources, move(self.offsets), move(self.neighbors), *optional)

    def only(self, kept: Tensor) -> "Csc":
        """Without the edges that a mask, in CSC order, leaves out. The rest keep their ids."""
        positions = kept.nonzero().view(-1)
        edge_ids = positions if self.edge_ids is None else self.edge_ids[positions]
        offsets = torch.searchsorted(positions, self.offsets)
        times = None if self.times is None else self.times[positions]
        return Csc(self.num_sources, offsets, self.neighbors[positions], edge_ids, times=times)

    def edge_index(self) -> Tensor:
        """In the order of the input. Checked, since the edges may come from a damaged store."""
        degrees = self.offsets.diff()
        if (
            not _within(self.offsets, self.num_edges + 1)
            or not _within(degrees, self.num_edges + 1)
            or degrees.sum() != self.num_edges
            or not _within(self.neighbors, self.num_sources)
        ):
            raise InputError("the graph's edges are damaged; `stoker info --verify` checks a store")
        edges = torch.stack([self.neighbors, torch.repeat_interleave(degrees)])
        if self.edge_ids is None:
            return edges
        return torch.empty_like(edges).index_copy_(1, self.edge_ids.long(), edges)

    def view(self) -> graph.CscView:
        # New tensors, which hold the memory whatever becomes of these.
        csc = self.map(Tensor.detach)
        return graph.CscView(csc.num_sources, csc.offsets, csc.neighbors, csc.edge_ids)


def build_csc(
    sources: Tensor, destinations: Tensor, size: tuple[int, int], threads: int | None = None
) -> Csc:
    """Groups edges by destination. `size` counts the sources and the destinations."""
    count = len(sources)
    offsets, neighbors, edge_ids = graph.build_csc(
        _host_ids(sources), _host_ids(destinations), *size, threads or core.usable_cores()
    )
    return Csc(
        size[0],
        from_bytes(offsets, torch.int64, [size[1] + 1]),
        from_bytes(neighbors, id_dtype(size[0]), [count]),
        None if edge_ids is None else from_bytes(edge_ids, id_dtype(count), [count]),
    )


def id_dtype(count: int) -> torch.dtype:
    """How ids below `count` are stored."""
    return torch.int64 if graph.needs_wide_ids(count) else torch.int32


def topology_of(
    storage: EdgeStorage, size: tuple[int, int] | None = None, threads: int | None = None
) -> Csc:
    """The CSC of a storage's `adj`, `adj_t` or `edge_index`; with none of them it has no edges."""
    key = topology_key(storage)
    if key is None:
        sources = destinations = torch.empty(0, dtype=torch.int64)
    elif key == "edge_index":
        sources, destinations = _rows_of(storage[key])
    else:
        sources, destinations, _ = entries_of(storage[key])
        if key == "adj_t":
            sources, destinations = destinations, sources
    num_sources, num_destinations = size or storage.size()
    if num_sources is None or num_destinations is None:
        raise InputError("the number of nodes is unknown; set num_nodes")
    return build_csc(sources, destinations, (int(num_sources), int(num_destinations)), threads)


def topology_key(storage: BaseStorage) -> str | None:
    return next((key for key in TOPOLOGY_KEYS if key in storage), None)


def entries_of(matrix: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """The rows, columns and values of a sparse matrix, torch's or torch-sparse's."""
    if hasattr(matrix, "coo"):
        rows, columns, values = matrix.coo()
        return rows, columns, values
    if not isinstance(matrix, Tensor) or matrix.layout == torch.strided:
        raise InputError("adj and adj_t must be sparse; give a dense matrix as edge_index")
    coo = matrix.to_sparse_coo()
    return coo._indices()[0], coo._indices()[1], coo._values()


def _rows_of(edge_index: Any) -> tuple[Tensor, Tensor]:
    plain = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index
    edges = as_tensor(plain)
    if edges.dim() != 2 or len(edges) != 2:
        raise InputError(f"edge_index has shape {list(edges.shape)}, but must be [2, edges]")
    if edges.numel() and (edges.is_floating_point() or edges.dtype == torch.bool):
        raise InputError(f"edge_index holds {edges.dtype}, but node ids must be integers")
    return edges[0], edges[1]


def _within(values: Tensor, bound: int) -> bool:
    return not len(values) or 0 <= int(values.min()) <= int(values.max()) < bound


def _host_ids(ids: Tensor) -> Tensor:
    return ids.to("cpu", torch.int32 if ids.dtype == torch.int32 else torch.int64).contiguous()
