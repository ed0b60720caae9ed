"""What `stoker reorder` saves the disk tier: the same rows, read from each of a store's copies.

A tenth of the rows are cached, chosen by degree. Windows of batches are then gathered from disk.
Bytes are the kernel's count. Runs are stretches of wanted rows with no gap over 16 KiB, each of
which the disk tier reads as one. A batch is small, so that it takes about as large a share of its
graph as one of 1,024 seeds does of papers100M.
"""

import argparse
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
from stoker.store.reader import read_store

NODES_PER_SEED = 111_059_956 // workloads.BATCH_SIZE
LEAST_SEEDS, BATCHES, WINDOWS = 8, 80, (1, 16)
WIDEST_GAP = 16 << 10


def shuffled_cnr() -> Path | None:
    """The web graph's own ids are in the order of its URLs, which few graphs have the like of."""
    folder, path = workloads.cnr_2000(), workloads.FOLDER / "cnr-2000-shuffled.stoker"
    if folder and not path.exists():
        torch.manual_seed(0)
        x = workloads.load(folder, "x")
        edges = to_undirected(torch.randperm(len(x))[workloads.load(folder, "edge_index")])
        stoker.Graph.from_pyg(Data(x, edges, train_mask=torch.rand(len(x)) < 0.1)).save(path)
    return folder and path


def bytes_read() -> int:
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["read_bytes"])


class Reader:
    """One of the two stores' features, on disk."""

    def __init__(self, path: Path) -> None:
        graph = stoker.open(path)
        with read_store(path) as store:
            array = store.manifest.node_sets[0].attributes["x"]
            self._row_bytes, self._positions = array.row_bytes, torch.arange(graph.num_nodes)
            if array.ordered:
                self._positions = torch.from_numpy(store.map(array.ordered.positions)).long()
        self._table = stoker.Table(graph.nodes.attributes["x"], "disk", cache=array.nbytes // 10)
        self._table.fill_cache(graph.edges.offsets.diff())

    def measure(self, ids: Tensor) -> tuple[float, ...]:
        """Runs, bytes and seconds."""
        assert self._table.cache
        missed = self._positions[ids[~self._table.cache.find(ids)[0]]].sort().values
        runs = 1 + int(((missed.diff() - 1) * self._row_bytes > WIDEST_GAP).sum())
        before, start = bytes_read(), time.perf_counter()
        self._table.gather(ids)
        seconds = time.perf_counter() - start
        return runs, bytes_read() - before, seconds


def compare(plain: Path, ordered: Path) -> Iterator[Row]:
    graph = stoker.open(plain)
    size = max(LEAST_SEEDS, graph.num_nodes // NODES_PER_SEED)
    seeds = graph.nodes.attributes["train_mask"]
    bare = graph.with_features(torch.empty(graph.num_nodes, 0))
    loader = stoker.NeighborLoader(
        bare, workloads.FANOUTS, seeds, batch_size=size, shuffle=True, seed=0
    )
    batches = [batch.n_id for batch in islice(loader, BATCHES)]
    readers = Reader(plain), Reader(ordered)
    for window in WINDOWS:
        starts = range(0, len(batches), WINDOWS[-1] if window > 1 else 4)
        wanted = [torch.cat(batches[at : at + window]).unique() for at in starts]
        taken = [[reader.measure(ids) for reader in readers] for ids in wanted]
        before, after = (
            [statistics.median(figures) / window for figures in zip(*each, strict=True)]
            for each in zip(*taken, strict=True)
        )
        units = [("runs", 1, 0), ("MB", 1e-6, 2), ("ms", 1e3, 2)]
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
