"""Prepares a store's edges for a kind of draw a piece at a time, in temporary files.

Order by time, weights and LABOR's marks each depend on one list alone, so the pieces add up to what
the whole CSC gives in memory.
"""

import mmap
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.graph.lists import ArrayReader, Lists, Piece
from stoker.graph.sets import widened
from stoker.graph.timeline import as_times, in_time_order
from stoker.graph.topology import Csc, id_dtype
from stoker.runtime.memory import folder_on_disk
from stoker.runtime.tensors import as_tensor
from stoker.sampling.labor import with_repeats
from stoker.sampling.weights import require_weight_for_each, weigh
from stoker.table import Table
from stoker.table.files import RowFile, remember_file

_BYTES_PER_FLUSH = 16 << 20


def spilled(
    csc: Csc,
    edge_times: Any,
    time_key: str | None,
    source_times: Tensor | None,
    weights: Any,
    weight_key: str | None,
    labor: int,
    threads: int,
) -> Csc:
    """Orders by the times that are given, weighs by the weights if any, and marks if `labor`."""
    if weights is not None:
        require_weight_for_each(np.shape(weights), csc.num_edges, str(weight_key), "edges")
    times_of, weights_of = _values_by_piece(edge_times), _values_by_piece(weights)
    output = _Output(csc)
    for piece in output.lists.pieces():
        own = piece.csc
        rest = f"[{piece.first_edge}:]" if piece.first_edge else ""  # So errors point true.
        if times_of or source_times is not None:
            name = f"{time_key}{rest}"
            times = times_of and as_times(times_of(piece), name, own.num_edges, "edges")
            own = in_time_order(own, times, source_times, threads)
        if weights_of:
            own = weigh(own, weights_of(piece), f"{weight_key}{rest}", threads)
        output.append(piece, with_repeats(own, threads) if labor else own, marked=bool(labor))
    return output.finish()


def _values_by_piece(values: Any) -> Callable[[Piece], Tensor] | None:
    if values is None:
        return None
    if isinstance(values, Table):
        return lambda piece: values.gather(torch.arange(*piece.edges, device="cpu"))
    reader = ArrayReader(as_tensor(widened(values)))
    return lambda piece: reader.between(*piece.edges)


class _Output:
    """Edges are written only once some have moved or gone. Until then the CSC's own serve."""

    def __init__(self, csc: Csc) -> None:
        self.lists = Lists(csc)
        self._csc = csc
        self._offsets = csc.offsets
        self._arrays: dict[str, _ArrayFile] = {}
        self._num_edges = 0
        self._sum = torch.zeros(1, dtype=torch.int64, device="cpu")
        self._marks = np.empty(0, np.uint8)  # Those that do not fill a word yet.
        self._repeats = False

    def append(self, piece: Piece, new: Csc, marked: bool) -> None:
        if new.neighbors is not piece.csc.neighbors and "neighbors" not in self._arrays:
            for earlier in self.lists.pieces(range(piece.first_node)):
                self._write_edges(earlier, earlier.csc)
        if new.neighbors is not piece.csc.neighbors or "neighbors" in self._arrays:
            self._write_edges(piece, new)
        if new.times is not None and self._csc.times is None:
            self._write("times", new.times)
        if new.cumulative_weights is not None:
            sums = new.cumulative_weights + self._sum  # They wrap around, as the engine's do.
            self._write("cumulative_weights", sums[1:] if piece.first_node else sums)
            self._sum = sums[-1:].clone()
        if marked:
            self._write_marks(new)
        if new.num_edges < piece.csc.num_edges and self._offsets is self._csc.offsets:
            self._offsets = self._offsets.clone()
        if self._offsets is not self._csc.offsets:
            self._offsets[1:][piece.nodes] = new.offsets[1:] + self._num_edges
        self._num_edges += new.num_edges

    def finish(self) -> Csc:
        if self._repeats:
            self._write_words(np.pad(self._marks, (0, -len(self._marks) % 32)))
        else:
            self._arrays.pop("repeats", None)
        arrays: dict[str, Any] = {name: file.mapped() for name, file in self._arrays.items()}
        return replace(self._csc, offsets=self._offsets, **arrays)

    def _write_edges(self, piece: Piece, new: Csc) -> None:
        ids = torch.arange(new.num_edges, device="cpu") if new.edge_ids is None else new.edge_ids
        self._write("neighbors", new.neighbors)
        self._write("edge_ids", ids.to(id_dtype(self._csc.num_edges)) + piece.first_edge)
        if new.times is not None and self._csc.times is not None:
            self._write("times", new.times)

    def _write_marks(self, new: Csc) -> None:
        if new.repeats is None:
            bits = np.zeros(new.num_edges, np.uint8)
        else:
            packed = new.repeats.numpy().view(np.uint8)
            bits = np.unpackbits(packed, count=new.num_edges, bitorder="little")
            self._repeats = True
        bits = np.concatenate([self._marks, bits])
        whole, self._marks = np.split(bits, [len(bits) // 32 * 32])
        self._write_words(whole)

    def _write_words(self, bits: Any) -> None:
        self._write("repeats", torch.from_numpy(np.packbits(bits, bitorder="little").view("i4")))

    def _write(self, name: str, values: Tensor) -> None:
        if name not in self._arrays:
            self._arrays[name] = _ArrayFile(values.dtype)
        self._arrays[name].append(values)


class _ArrayFile:
    """A vector in a file without a name, of which the page cache keeps nothing."""

    def __init__(self, dtype: torch.dtype) -> None:
        with tempfile.TemporaryFile(prefix="stoker-", dir=folder_on_disk()) as file:
            self._file = RowFile(os.dup(file.fileno()))
        self._dtype = dtype
        self._size = self._flushed = 0

    def append(self, values: Tensor) -> None:
        with os.fdopen(self._file.descriptor, "ab", closefd=False) as file:
            self._size += file.write(values.contiguous().numpy().data)
        if self._size - self._flushed > _BYTES_PER_FLUSH:
            self._flush()

    def mapped(self) -> Tensor:
        if not self._size:
            return torch.empty(0, dtype=self._dtype, device="cpu")
        self._flush()
        values = torch.frombuffer(mmap.mmap(self._file.descriptor, 0), dtype=self._dtype)
        remember_file(values, self._file)
        return values

    def _flush(self) -> None:
        os.fdatasync(self._file.descriptor)
        os.posix_fadvise(self._file.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        self._flushed = self._size
