"""Layers alone, forward and backward, against tuned PyG's on the same batches."""

import tempfile
from pathlib import Path
from typing import cast

import torch
from torch_geometric.data import HeteroData

import stoker
from benchmarks import peers, workloads
from benchmarks.table import Row, print_table

_WIDTH = 128

# The tables of rel-f1 up to 2010: their rows, and the tables that their keys refer to.
_TABLES = {
    "drivers": (857, ()),
    "constructors": (211, ()),
    "circuits": (77, ()),
    "races": (820, ("circuits",)),
    "results": (20_323, ("races", "drivers", "constructors")),
    "qualifying": (4_082, ("races", "drivers", "constructors")),
    "standings": (28_115, ("races", "drivers")),
    "constructor_results": (9_408, ("races", "constructors")),
    "constructor_standings": (10_170, ("races", "constructors")),
}


def relational_batch() -> HeteroData:
    """Disjoint, as a batch by time is, from tables whose keys are random."""
    data = HeteroData()
    for name, (rows, referred) in _TABLES.items():
        data[name].x = torch.randn(rows, _WIDTH)
        for other in referred:
            edges = torch.stack([torch.arange(rows), torch.randint(_TABLES[other][0], (rows,))])
            data[name, "to", other].edge_index = edges
            data[other, "from", name].edge_index = edges.flip(0)
    loader = stoker.NeighborLoader(data, [128, 64], "drivers", disjoint=True, seed=0)
    return cast(HeteroData, loader(torch.arange(512)))


def main() -> None:
    torch.manual_seed(0)
    graph = stoker.open(workloads.store("products", 0.05))
    loader = stoker.NeighborLoader(graph, [15, 10], batch_size=1024, shuffle=True, seed=0)
    plain, typed = next(iter(loader)), relational_batch()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "batches.pt"
        inputs = plain.x, plain.edge_index, sum(plain.num_sampled_nodes[:-1])
        torch.save({"plain": inputs, "typed": typed.to_dict()}, path)
        ours, theirs = (
            peers.run(name, "benchmarks.layers.measure", {"library": library, "batches": str(path)})
            for name, library in (("stoker", "stoker.nn"), ("pyg", "torch_geometric.nn"))
        )
    rows = [
        Row(name, f"{batch.num_nodes:,} nodes, {batch.num_edges:,} edges")
        for name, batch in (("The products batch", plain), ("The typed batch", typed))
    ]
    for name, seconds in ours.items():
        times = f"{seconds * 1e3:,.0f} ms, PyG {theirs[name] * 1e3:,.0f} ms"
        rows.append(Row(name, f"{times}: {theirs[name] / seconds:.1f}×"))
    print_table(rows)


if __name__ == "__main__":
    main()
