"""What `stoker reorder` saves the disk tier: the same rows, read from each of a store's copies.

A tenth of the rows are cached, chosen by degree. Windows of batches are then gathered from disk.
A batch is small, so that it takes about as large a share of its graph as one of 1,024 seeds does of
papers100M. Figures are medians, per batch.
"""

import argparse
import operator
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import stoker
from benchmarks import workloads
from benchmarks.table import Row, print_table
from stoker._native.engine.table import read_totals

NODES_PER_SEED = 111_059_956 // workloads.BATCH_SIZE
LEAST_SEEDS, BATCHES, WINDOWS, ROUNDS = 8, 80, (1, 16), 2


def shuffled_cnr() -> Path | None:
    """The web graph's own ids are in the order of its URLs, which few graphs have the like of."""
    folder, path = workloads.cnr_2000(), workloads.FOLDER / "cnr-2000-shuffled.stoker"
    if folder and not path.exists():
        torch.manual_seed(0)
        x = workloads.load(folder, "x")
        edges = to_undirected(torch.randperm(len(x))[workloads.load(folder, "edge_index")])
        stoker.Graph.from_pyg(Data(x, edges, train_mask=torch.rand(len(x)) < 0.1)).save(path)
    return folder and path


def on_disk(path: Path) -> stoker.Table:
    graph = stoker.open(path)
    x = graph.nodes.attributes["x"]
    table = stoker.Table(x, "disk", cache=x.nbytes // 10)
    table.fill_cache(graph.edges.offsets.diff())
    return table


def measure(table: stoker.Table, ids: Tensor) -> tuple[float, ...]:
    """Reads, bytes and seconds."""
    before = *read_totals(), time.perf_counter()
    table.gather(ids)
    return tuple(map(operator.sub, (*read_totals(), time.perf_counter()), before))


def compare(plain: Path, ordered: Path) -> Iterator[Row]:
    graph = stoker.open(plain)
    size = max(LEAST_SEEDS, graph.num_nodes // NODES_PER_SEED)
    seeds = graph.nodes.attributes["train_mask"]
    bare = graph.with_features(torch.empty(graph.num_nodes, 0))
    loader = stoker.NeighborLoader(
        bare, workloads.FANOUTS, seeds, batch_size=size, shuffle=True, seed=0
    )
    batches = [batch.n_id for batch in islice(loader, BATCHES)]
    tables = on_disk(plain), on_disk(ordered)
    for window in WINDOWS:
        starts = range(0, len(batches), WINDOWS[-1] if window > 1 else 4)
        wanted = [torch.cat(batches[at : at + window]).unique() for at in starts]
        taken = [[measure(table, ids) for table in tables] for ids in wanted * ROUNDS]
        before, after = (
            [statistics.median(figures) / window for figures in zip(*each, strict=True)]
            for each in zip(*taken, strict=True)
        )
        units = [("reads", 1, 0), ("MB", 1e-6, 2), ("ms", 1e3, 2)]
        changes = (
            f"{old * scale:,.{digits}f} to {new * scale:,.{digits}f} {unit}"
            for old, new, (unit, scale, digits) in zip(before, after, units, strict=True)
        )
        yield Row(f"{plain.stem}: a batch of {size} seeds, {window} at once", ", ".join(changes))


def reorder(plain: Path, ordered: Path) -> Row:
    shutil.copytree(plain, ordered, copy_function=lambda old, new: Path(new).hardlink_to(old))
    start = time.perf_counter()
    command = [sys.executable, "-m", "stoker", "reorder", str(ordered)]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return Row(f"{plain.stem}: `stoker reorder`", f"{time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", type=Path, help="Not ordered; with x and train_mask.")
    stores, rows = parser.parse_args().stores, []
    for plain in stores or filter(None, [shuffled_cnr(), workloads.store("papers100m", 0.02)]):
        with TemporaryDirectory(dir=plain.parent) as folder:
            ordered = Path(folder, "ordered")
            rows += [reorder(plain, ordered), *compare(plain, ordered)]
    print_table(rows)


if __name__ == "__main__":
    main()
