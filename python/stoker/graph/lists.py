"""Reads a store's edges without their mapping, for whoever must not need them all in memory.

Through the mapping each miss is a page fault, and the page cache keeps whatever was read.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from stoker._native.engine import lists as native
from stoker._native.engine.negatives import find_edges
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import portable
from stoker.runtime.tensors import as_byte_rows
from stoker.table import Table
from stoker.table.files import RowFile, file_of

PIECE_EDGES = 1 << 20
_BLOCKS_TO_COUNT = 1 << 12
_EDGES_PER_BLOCK = 1 << 12


class ArrayReader:
    """Copies out of an array, from its file if it maps one."""

    def __init__(self, array: Tensor) -> None:
        self._array = array
        self.file = Table.over(array).home.true_file() if file_of(array) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayReader, (portable(self._array),)

    def between(self, start: int, stop: int) -> Tensor:
        """Past the page cache, unless that holds the whole array already."""
        rows = self._array[start:stop]
        if self.file is None or not rows.numel():
            return rows
        file = self.file if self._was_resident else self.file.uncached
        copy = torch.empty_like(rows)
        values_of(file, rows[0].nbytes).read(start, as_byte_rows(copy))
        return copy

    def at(self, positions: Tensor) -> Tensor:
        if self.file is None or not len(positions) or self._was_resident:
            return self._array[positions]
        return self._on_disk.gather(positions)

    def chunks(self) -> Iterator[Tensor]:
        starts = range(0, len(self._array), PIECE_EDGES)
        return (self.between(start, start + PIECE_EDGES) for start in starts)

    @cached_property
    def _was_resident(self) -> bool:
        # Less will not do: reading a cached page can start the kernel's read-ahead.
        return native.is_resident(as_byte_rows(self._array))

    @cached_property
    def _on_disk(self) -> Table:
        return Table(self._array, "disk", device="cpu")


def values_of(file: RowFile, width: int) -> native.FileArray:
    """Valid for as long as `file`."""
    return native.FileArray(file.descriptor, file.offset, width)


@dataclass(frozen=True)
class Piece:
    """The whole lists of consecutive nodes, as a CSC of its own. Its edge ids count from 0."""

    first_node: int
    first_edge: int
    csc: Csc

    @property
    def nodes(self) -> slice:
        return slice(self.first_node, self.first_node + self.csc.num_destinations)

    @property
    def edges(self) -> tuple[int, int]:
        return self.first_edge, self.first_edge + self.csc.num_edges

    def destinations(self) -> Tensor:
        """Of each edge, in the whole graph."""
        return torch.repeat_interleave(self.csc.offsets.diff()) + self.first_node


class Lists:
    """A CSC's neighbours, edge ids and times, a piece at a time."""

    def __init__(self, csc: Csc) -> None:
        self._csc = csc
        self._neighbors = ArrayReader(csc.neighbors)
        self._others = [None if a is None else ArrayReader(a) for a in (csc.edge_ids, csc.times)]

    def contain(self, pairs: Tensor, *, on_disk: bool) -> Tensor:
        """Whether each (destination, source) pair is an edge."""
        csc, file = self._csc, self._neighbors.file
        found = torch.empty(len(pairs), dtype=torch.bool, device="cpu")
        if on_disk and file:
            neighbors = values_of(file.uncached, csc.neighbors.element_size())
            destinations, sources = pairs.T.contiguous()
            native.find_edges(csc.view(), neighbors, sources, destinations, found)
        else:
            find_edges(csc.view(), pairs.contiguous(), found)
        return found

    def pieces(self, nodes: range | None = None) -> Iterator[Piece]:
        """Of these nodes, or of all. Each has at most `PIECE_EDGES` edges, or else one list."""
        csc = self._csc
        first, stop = (0, csc.num_destinations) if nodes is None else (nodes.start, nodes.stop)
        while first < stop:
            offsets = csc.offsets[first : min(first + PIECE_EDGES, stop) + 1]
            begin = int(offsets[0])
            limit = min(begin, csc.num_edges) + PIECE_EDGES
            fitting = int(torch.searchsorted(offsets, limit, right=True))
            offsets = offsets[: max(fitting, 2)]
            end = int(offsets[-1])
            if begin < 0 or end > csc.num_edges or (offsets[1:] < offsets[:-1]).any():
                raise InputError(
                    f"the graph is damaged: the offsets after node {first} are out of order; "
                    "check its store with `stoker info --verify`"
                )
            neighbors = self._neighbors.between(begin, end)
            ids, times = (None if r is None else r.between(begin, end) for r in self._others)
            own_ids = None if ids is None else ids - begin
            yield Piece(
                first, begin, Csc(csc.num_sources, offsets - begin, neighbors, own_ids, times=times)
            )
            first += len(offsets) - 1


def out_degrees(neighbor_lists: list[Tensor], num_sources: int) -> Tensor:
    """How often each node is a neighbour, and so is read: estimated from evenly spaced blocks."""
    degrees = torch.zeros(num_sources, dtype=torch.int64, device="cpu")
    for neighbors in filter(len, neighbor_lists):
        step = -(-len(neighbors) // (_BLOCKS_TO_COUNT * _EDGES_PER_BLOCK))
        reader, starts = ArrayReader(neighbors), range(0, len(neighbors), step * _EDGES_PER_BLOCK)
        counted = torch.cat([reader.between(start, start + _EDGES_PER_BLOCK) for start in starts])
        degrees += step * counted.clamp_(0, num_sources - 1).bincount(minlength=num_sources)
    return degrees
