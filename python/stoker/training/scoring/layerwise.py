"""Exact inference: one layer at a time over all nodes, with all their neighbours.

Each layer's output stays on the GPU if there is room. Otherwise it goes to a mapped scratch file,
whose pages the kernel may evict, so the memory that is needed is one batch's.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.graph import Graph
from stoker.loader import NeighborLoader
from stoker.nn.rows import StoredRows
from stoker.nn.spread import chunks
from stoker.placement.budget import survey
from stoker.placement.plan import place_written
from stoker.runtime.atomic import NO_ROOM, naming
from stoker.runtime.memory import folder_on_disk
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import ALONE, Ranks

# A batch's nodes and edges together, times the widest layer.
BATCH_VALUES = 1 << 26
# An output this small is not worth a file.
_MOST_BYTES_IN_MEMORY = 64 << 20


class Sweep:
    """Batches of one hop and all neighbours, which cover the nodes of each type in order.

    Of several `ranks`, each covers a run of the nodes that is as much work as the others'.
    `options` are a loader's. Features stay in their tables, as under `gather=False`.
    """

    def __init__(
        self,
        graph: Graph,
        width: int,
        *,
        device: torch.device,
        ranks: Ranks = ALONE,
        **options: Any,
    ) -> None:
        self.graph, self.device, self._width = graph, device, width
        self._ranks = ranks
        self._runs: dict[str, list[range]] = {}
        self._ranges: dict[str, list[range]] = {}
        self._loaders = {}
        for name, nodes in graph.node_sets.items():
            offsets = [edges.offsets for key, edges in graph.edge_sets.items() if key[2] == name]
            self._runs[name] = runs = _runs(nodes.num_nodes, offsets, ranks.size)
            self._ranges[name] = list(_ranges(runs[ranks.rank], offsets, self.rows_at_once()))
            self._loaders[name] = NeighborLoader(
                graph,
                [-1],
                name if graph.heterogeneous else None,
                batch_sampler=self._ranges[name],
                device=device,
                seed=0,
                gather=False,
                **options,
            )

    @property
    def num_seeds(self) -> int:
        """Of this rank's batches."""
        return sum(len(runs[self._ranks.rank]) for runs in self._runs.values())

    def rows_at_once(self, width: int = 0) -> int:
        """How many rows a batch may hold, of the layers' width or of this if it is larger."""
        return max(1, BATCH_VALUES // max(width, self._width))

    def batches(self, node_type: str) -> Iterator[tuple[range, Any]]:
        """Each batch with its seeds."""
        return zip(self._ranges[node_type], self._loaders[node_type], strict=True)

    def pool(self, node_type: str, outputs: "Outputs") -> None:
        """Adds the other ranks' rows to this rank's. Collective."""
        ranks, runs = self._ranks, self._runs[node_type]
        if ranks.size == 1:
            return
        for some in chunks((max(map(len, runs)), outputs.shape[1] * ranks.size)):
            own = runs[ranks.rank][some]
            rows = outputs.rows[own.start : own.stop].to(self.device).repeat(ranks.size, 1)
            (came,) = ranks.deliver("pooling a layer's rows", [len(own)] * ranks.size, rows)
            for run, rows in zip(runs, came.split([len(run[some]) for run in runs]), strict=True):
                outputs.put(run[some].start, rows)


@dataclass(frozen=True)
class Outputs:
    """A layer's row for each node of one type."""

    rows: Tensor

    @classmethod
    def empty(cls, count: int, width: int, device: torch.device, scratch: Path) -> "Outputs":
        nbytes = count * width * torch.float32.itemsize
        if (tier := place_written(nbytes, survey(device)).tier) == "device":
            return cls(torch.empty(count, width, dtype=torch.float32, device=device))
        if nbytes <= _MOST_BYTES_IN_MEMORY:
            return cls(torch.empty(count, width, dtype=torch.float32))
        # The file has no name, so it goes with its mapping however the process ends.
        folder = folder_on_disk(scratch) if tier == "disk" else scratch
        with naming(folder, NO_ROOM), TemporaryFile(dir=folder) as file:
            # On a full disk this is an error, where a write to the mapping would be a crash.
            os.posix_fallocate(file.fileno(), 0, nbytes)
            return cls(torch.from_numpy(np.memmap(file, np.float32, "r+", shape=(count, width))))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def put(self, start: int, rows: Tensor) -> None:
        self.rows[start : start + len(rows)] = rows

    def gather_trusted(self, ids: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
        return self.rows.index_select(0, ids.to(self.rows.device)).to(dtype=out_dtype)

    def resident(self, device: torch.device) -> Tensor | None:
        return self.rows if device == self.rows.device else None


@torch.no_grad()
def infer(
    model: Any, graph: Graph, num_layers: int, scratch: Path, progress: Progress = silent
) -> Iterator[Tensor]:
    """The output of a node model's first layers for all nodes, in order, some rows at a time."""
    model.eval()
    device, (name,), hidden = (
        next(model.parameters()).device,
        graph.node_sets,
        model.hidden_channels,
    )
    sweep = Sweep(graph, max(model.in_channels, hidden, model.out_channels), device=device)
    inputs: Outputs | None = None
    for layer in range(num_layers):
        last = layer == num_layers - 1
        outputs = None if last else Outputs.empty(graph.num_nodes, hidden, device, scratch)
        with progress(f"Layer {layer + 1} of {num_layers}", graph.num_nodes) as advance:
            for nodes, batch in sweep.batches(name):
                x = (
                    StoredRows(inputs, batch.n_id, torch.float32)
                    if inputs
                    else model.features(batch)
                )
                rows = model.one_layer(layer, x, batch)
                if outputs is None:
                    yield rows.cpu()
                else:
                    outputs.put(nodes.start, rows)
                advance(len(nodes))
        inputs = outputs


def _runs(num_nodes: int, offsets: Sequence[Tensor], count: int) -> list[range]:
    """So many runs of nodes, of about equal work."""
    work = partial(_work_before, offsets)
    shares = (work(num_nodes) * each // count for each in range(count + 1))
    bounds = [bisect_left(range(num_nodes), share, key=work) for share in shares]
    return [range(*pair) for pair in pairwise(bounds)]


def _ranges(nodes: range, offsets: Sequence[Tensor], size: int) -> Iterator[range]:
    """Consecutive nodes that with their edges of all types number at most `size`, or else one."""
    work, start = partial(_work_before, offsets), nodes.start
    while start < nodes.stop:
        stop = bisect_right(range(nodes.stop + 1), work(start) + size, lo=start + 2, key=work) - 1
        yield range(start, stop)
        start = stop


def _work_before(offsets: Sequence[Tensor], node: int) -> int:
    return node + sum(int(each[node]) for each in offsets)
