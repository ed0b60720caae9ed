"""Edges in the order of time: sorted here, or as a store keeps them."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from stoker._native.engine import graph
from stoker.graph.topology import Csc, id_dtype
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_tensor
from stoker.store.timeline import NO_TIME
from stoker.table.mapped import origin_of

Origins = tuple[tuple[str, int] | None, ...]


@dataclass(frozen=True)
class Timeline:
    """A store's order by time, which holds for as long as what it was made from is unchanged."""

    csc: Csc
    origins: Origins
    """Of the offsets, the neighbours, the edges' times and the sources', where there are any."""

    def is_of(self, csc: Csc, of_edges: Any, of_sources: Any) -> bool:
        arrays = csc.offsets, csc.neighbors, of_edges, of_sources
        return all(
            origin is None if array is None else origin is not None and origin == origin_of(array)
            for array, origin in zip(arrays, self.origins, strict=True)
        )


def in_time_order(
    csc: Csc, of_edges: Tensor | None, of_sources: Tensor | None, threads: int
) -> Csc:
    """An edge's time is its own or its source's, whichever is later. Ties keep their order."""
    times, positions = (torch.empty(csc.num_edges, dtype=torch.int64, device="cpu") for _ in "tp")
    ordered = graph.is_in_time_order(csc.view(), of_edges, of_sources, threads)
    positions.zero_()  # Damaged offsets may leave some unwritten.
    graph.order_by_time(csc.view(), of_edges, of_sources, times, positions, threads)
    if ordered:
        return replace(csc, times=times)
    ids = positions.to(id_dtype(csc.num_edges)) if csc.edge_ids is None else csc.edge_ids[positions]
    return replace(csc, neighbors=csc.neighbors[positions], edge_ids=ids, times=times)


def as_times(values: Any, name: str, count: int, unit: str) -> Tensor:
    """One int64 time for each of `count` things."""
    try:
        times = as_tensor(values).detach()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} is {values!r:.60}, but times must be integers") from None
    if times.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{name} has shape {list(times.shape)}, but must hold one time for each of the "
            f"{count} {unit}"
        )
    if count and (times.is_floating_point() or times.is_complex() or times.dtype == torch.bool):
        raise InputError(
            f"{name} holds {times.dtype}, but times must be integers, such as Unix seconds; "
            "choose a unit fine enough to keep them apart, and convert with .long()"
        )
    times = times.to("cpu", torch.int64).reshape(count).contiguous()
    if count and times.min() == NO_TIME:
        raise InputError(
            f"{name}[{int(times.argmin())}] is a missing time (NaT), which would count as the "
            "earliest; give it a time, or leave its row out"
        )
    return times
