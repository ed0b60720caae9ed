"""A last hop of -1, aggregated once for all batches."""

import weakref
import zlib
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker._native.engine import core, graph
from stoker.graph import Graph
from stoker.graph.lists import ArrayReader, Lists
from stoker.graph.source import read_source
from stoker.graph.topology import Csc
from stoker.placement.budget import edges_in, survey
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable
from stoker.runtime.progress import Progress, silent
from stoker.runtime.tensors import as_byte_rows, as_tensor, version_of
from stoker.sampling.degrees import count_degrees
from stoker.table import Table
from stoker.table.chunks import fill
from stoker.table.files import collected

KEYS = {aggr: f"last_hop_{aggr}" for aggr in ("mean", "sum", "gcn")}
"""The name of a batch's rows for each aggregator."""

_ROWS_TO_GLANCE_AT = 128
_FEWEST_BYTES_AT_ONCE = 16 << 20
_NODES_PER_CALL = 1 << 15


class LastHop(Portable):
    """Each node's aggregate of all its neighbours' `x`, for a loader's `last_hop`.

    Args:
        data: A homogeneous graph. Its `x` and its edges must not change afterwards.
        aggr: That of the model's first layer: "mean" or "sum" for GraphSAGE, or "gcn".
        threads: By default, the cores this process may use.
        memory: Host memory to compute it in. A larger `x` is read in several passes.
        progress: Internal, for the command line.
    """

    def __init__(
        self,
        data: Data | Graph,
        aggr: str = "mean",
        *,
        threads: int | None = None,
        memory: int | str | None = None,
        progress: Progress = silent,
    ) -> None:
        if aggr not in KEYS:
            raise InputError(f"aggr is {aggr!r}, but must be one of {', '.join(KEYS)}")
        source = data.source() if isinstance(data, Graph) else read_source(data, threads)
        if source.heterogeneous:
            raise InputError("LastHop needs a homogeneous graph")
        (csc,) = source.topology.values()
        x: Any = (data.attributes_to_pyg() if isinstance(data, Graph) else data).x
        if (table := _table_of(x)).home.collective:
            raise InputError("LastHop must read all of x; make it before x is distributed")
        edges, budget = edges_in([csc]), survey(None, memory)
        room = (budget.memory - (edges.index if edges.stored else edges.nbytes)) // budget.local
        sums = _Sums(csc, table, aggr, threads or core.usable_cores())
        self.aggr = aggr
        self.rows: Tensor | Table = collected(sums.in_blocks(room, progress), table.shape)
        """In float32. A large array maps a temporary file, and is placed as a store's would be."""
        self._edges, self._features = _digest_of_edges(csc), _digest_of_rows(table)
        # What is known to have those digests, so that it need not be read again.
        self._same_edges: _Seen | None = _Seen(csc.neighbors)
        self._same_features: _Seen | None = _Seen(x)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_same_edges": None, "_same_features": None}

    def __repr__(self) -> str:
        return f"LastHop({self.aggr!r}, {list(self.rows.shape)})"

    def require_edges(self, csc: Csc) -> None:
        seen = self._same_edges and self._same_edges.is_still(csc.neighbors)
        if not seen and _digest_of_edges(csc) != self._edges:
            raise InputError("last_hop was computed on other edges; make a LastHop of this graph")

    def require_features(self, x: Any) -> None:
        """Those that are spread over ranks are taken on trust, as no rank can read them alone."""
        table = _table_of(x)
        if table.home.collective or (self._same_features and self._same_features.is_still(x)):
            return
        if _digest_of_rows(table) != self._features:
            raise InputError("x has changed since last_hop was computed; make a new LastHop")
        self._same_features = _Seen(x)


class _Seen:
    """An array as it was, by its identity, its version and a few of its rows."""

    def __init__(self, array: Any) -> None:
        self._array, self._state = weakref.ref(array), self._state_of(array)

    def is_still(self, array: Any) -> bool:
        return self._array() is array and self._state_of(array) == self._state

    @staticmethod
    def _state_of(array: Any) -> tuple[object, int]:
        count = array.shape[0]
        ids = torch.arange(0, count, max(1, count // _ROWS_TO_GLANCE_AT), device="cpu")
        rows = (
            array.gather(ids) if isinstance(array, Table) else ArrayReader(as_tensor(array)).at(ids)
        )
        version = array.version if isinstance(array, Table) else version_of(array)
        return version, zlib.crc32(as_byte_rows(rows.cpu()).numpy().data)


class _Sums:
    """Blocks of destinations against blocks of sources, so that x is only ever read in order."""

    def __init__(self, csc: Csc, x: Table, aggr: str, threads: int) -> None:
        self._csc, self._x, self._aggr, self._threads = csc, x, aggr, threads
        self._lists = Lists(Csc(csc.num_sources, csc.offsets, csc.neighbors))
        self._scales = (count_degrees(csc, threads)[0] + 1).rsqrt() if aggr == "gcn" else None

    def in_blocks(self, room: int, progress: Progress) -> Iterator[Tensor]:
        nodes, width = self._x.shape
        fitting = max(1, max(room, _FEWEST_BYTES_AT_ONCE) // (4 * width))
        whole = self._read(range(nodes)) if nodes <= fitting else None
        step = _NODES_PER_CALL if whole is not None else -(-fitting // 2)
        blocks = [range(first, min(first + step, nodes)) for first in range(0, nodes, step)]
        sources = blocks if whole is None else [range(nodes)]
        with progress("Aggregating the last hop", nodes * len(sources)) as advance:
            for targets in blocks:
                out = torch.zeros(len(targets), width, dtype=torch.float32, device="cpu")
                for block in sources:
                    rows = self._read(block) if whole is None else whole
                    for start in range(0, len(out), _NODES_PER_CALL):
                        part = out[start : start + _NODES_PER_CALL]
                        self._add(rows, block.start, part, targets.start + start)
                        advance(len(part))
                    del rows
                yield self._scaled(out, targets)

    def _add(self, rows: Tensor, first_source: int, out: Tensor, first_target: int) -> None:
        gcn = self._scales, self._aggr == "gcn"
        for piece in self._lists.pieces(range(first_target, first_target + len(out))):
            first, view = piece.first_node, piece.csc.view()
            sums = out[first - first_target :][: piece.csc.num_destinations]
            graph.add_neighbors(view, rows, first_source, *gcn, sums, first, self._threads)

    def _scaled(self, sums: Tensor, targets: range) -> Tensor:
        if self._scales is not None:
            return sums.mul_(self._scales[targets.start : targets.stop, None])
        degrees = self._csc.offsets[targets.start : targets.stop + 1].diff()
        return sums.div_(degrees.clamp(min=1)[:, None]) if self._aggr == "mean" else sums

    def _read(self, nodes: range) -> Tensor:
        x = self._x
        resident = x.resident(torch.device("cpu"))
        if len(nodes) == x.shape[0] and resident is not None and x.dtype == torch.float32:
            return resident
        rows = torch.empty(len(nodes), x.shape[1], dtype=torch.float32, device="cpu")
        fill(rows, _values(x, nodes))
        return rows


def _values(x: Table, nodes: range) -> Iterator[Tensor]:
    """Rows in float32, a few at a time."""
    for stored in x.stored_rows(x.format, nodes):
        ids = torch.arange(len(stored), device="cpu")
        yield Table.over(stored.cpu(), x.format).gather(ids, torch.float32)


def _table_of(x: Any) -> Table:
    shape = list(getattr(x, "shape", ()))
    dense = getattr(x, "layout", None) == torch.strided or not isinstance(x, Tensor)
    if len(shape) != 2 or not shape[1] or not dense or getattr(x, "requires_grad", False):
        raise InputError("a last hop needs an x that is a dense matrix and needs no gradient")
    return x if isinstance(x, Table) else Table.over(as_tensor(x))


def _digest(arrays: Iterable[Tensor]) -> int:
    return reduce(lambda crc, array: zlib.crc32(array.numpy().data, crc), arrays, 0)


def _digest_of_rows(x: Table) -> tuple[int, ...]:
    return *x.shape, _digest(_values(x, range(x.shape[0])))


def _digest_of_edges(csc: Csc) -> int:
    return _digest(chain([csc.offsets], ArrayReader(csc.neighbors).chunks()))
