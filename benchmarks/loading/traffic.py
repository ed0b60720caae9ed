"""The least that any loader must move through memory for a batch."""

from pathlib import Path

import torch

from benchmarks.workloads import BATCH_SIZE, load

_LINE = 64


def bytes_per_batch(folder: Path, fanouts: list[int]) -> tuple[int, int]:
    """For sampling, and with the gather: each line that is read, once, and all that is written."""
    from torch_geometric.data import Data

    from stoker import NeighborLoader

    x, train = load(folder, "x"), load(folder, "train")
    data = Data(edge_index=load(folder, "edge_index"), num_nodes=len(x))
    batch = next(iter(NeighborLoader(data, fanouts, train, batch_size=BATCH_SIZE, shuffle=True)))
    nodes, expanded = batch.n_id, batch.n_id[: -batch.num_sampled_nodes[-1]]

    def read(rows: torch.Tensor, size: int) -> int:
        first, last = rows * size // _LINE, ((rows + 1) * size - 1) // _LINE
        lines = (first[:, None] + torch.arange(size // _LINE + 2)).minimum(last[:, None])
        return _LINE * len(lines.unique())

    written = nodes.nbytes + batch["edge_index"].nbytes + batch.e_id.nbytes
    sampling = read(torch.cat([expanded, expanded + 1]), 8) + read(batch.e_id, 4) + written
    return sampling, sampling + sum(
        read(nodes, size) + size * len(nodes) for size in (x[0].nbytes, 8)
    )
