"""Exact inference: one layer at a time over all nodes, with all their neighbours.

Each layer's output stays on the GPU if there is room. Otherwise it goes to a mapped scratch file,
whose pages the kernel may evict, so the memory that is needed is one batch's.
"""

import os
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.graph import Graph
from stoker.loader import NeighborLoader
from stoker.nn.models import SampledGNN
from stoker.nn.rows import StoredRows
from stoker.runtime.gpu import gpu_of
from stoker.runtime.memory import available_memory, folder_on_disk, gpu_budget, host_budget
from stoker.runtime.progress import Progress, silent

# A batch's nodes and edges together, times the widest layer.
BATCH_VALUES = 1 << 26


@dataclass(frozen=True)
class _Outputs:
    rows: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def gather_trusted(self, ids: Tensor) -> Tensor:
        return self.rows.index_select(0, ids.to(self.rows.device))

    def resident(self, device: torch.device) -> Tensor | None:
        return self.rows if device == self.rows.device else None


@torch.no_grad()
def infer(
    model: SampledGNN, graph: Graph, num_layers: int, scratch: Path, progress: Progress = silent
) -> Iterator[Tensor]:
    """The output of the model's first layers for all nodes, in order, some rows at a time."""
    model.eval()
    device = next(model.parameters()).device
    width = max(model.in_channels, model.hidden_channels, model.out_channels)
    ranges = list(_ranges(graph.edges.offsets, BATCH_VALUES // width))
    loader = NeighborLoader(graph, [-1], batch_sampler=ranges, device=device, seed=0, gather=False)
    inputs: _Outputs | None = None
    for layer in range(num_layers):
        last = layer == num_layers - 1
        outputs = (
            None if last else _room_for(graph.num_nodes, model.hidden_channels, device, scratch)
        )
        with progress(f"Layer {layer + 1} of {num_layers}", graph.num_nodes) as advance:
            batch: Any
            for nodes, batch in zip(ranges, loader, strict=True):
                x = StoredRows(inputs or batch.x_table, batch.n_id, torch.float32)
                rows = model.one_layer(layer, x, batch)
                if outputs is None:
                    yield rows.cpu()
                else:
                    outputs.rows[nodes.start : nodes.stop] = rows
                advance(len(nodes))
        inputs = outputs


def _ranges(offsets: Tensor, size: int) -> Iterator[range]:
    """Consecutive nodes that with their edges number at most `size`, or else one node."""

    def work_before(node: int) -> int:
        return node + int(offsets[node])

    start = 0
    while start < len(offsets) - 1:
        limit = work_before(start) + size
        stop = bisect_right(range(len(offsets)), limit, lo=start + 2, key=work_before) - 1
        yield range(start, stop)
        start = stop


def _room_for(count: int, width: int, device: torch.device, folder: Path) -> _Outputs:
    nbytes, gpu = count * width * torch.float32.itemsize, gpu_of(device)
    if gpu and nbytes <= gpu_budget(gpu.free_memory()):
        return _Outputs(torch.empty(count, width, dtype=torch.float32, device=device))
    if 2 * nbytes > host_budget(available_memory()):  # A layer's input and output are both held.
        folder = folder_on_disk(folder)
    # The file has no name, so it goes with its mapping however the process ends.
    with TemporaryFile(dir=folder) as file:
        # On a full disk this is an error, where a write to the mapping would be a crash.
        os.posix_fallocate(file.fileno(), 0, nbytes)
        return _Outputs(torch.from_numpy(np.memmap(file, np.float32, "r+", shape=(count, width))))
