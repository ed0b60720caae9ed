"""`stoker partition`, beside METIS on the whole graph and beside random parts.

METIS is `gpmetis` (Debian's and conda-forge's `metis`), with the same three loads to balance and
the same 4% to spare. It gets the graph with reverses added and repeats merged, and its time and
memory are what it reports for partitioning alone. Stoker's time beside it is for choosing owners,
with reading the store and adding reverses. Both are core-seconds, since METIS has one thread. Every
cut and balance is counted here, from the owners.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from benchmarks import workloads
from benchmarks.table import Row, print_table
from stoker.partitioning.files import Files
from stoker.partitioning.job import Job
from stoker.partitioning.lists import Lists
from stoker.partitioning.loads import Loads, training_nodes
from stoker.partitioning.owners import choose_owners
from stoker.store.reader import read_store

MOST_EDGES_FOR_METIS = 20_000_000
MEMORY = 768 << 20
SEEDS = 3  # Figures are medians over them, but for the graphs that take seconds.
QUICK_EDGES = 5_000_000


class Graph(NamedTuple):
    offsets: NDArray[np.int64]
    neighbors: NDArray[np.int32]
    training: NDArray[np.bool_]
    classes: NDArray[np.int64] | None

    @property
    def loads(self) -> list[NDArray[Any]]:
        return [np.diff(self.offsets), np.ones(len(self.training), int), self.training]

    def cut(self, owners: NDArray[Any]) -> float:
        return float(np.mean(owners[self.neighbors] != owners.repeat(np.diff(self.offsets))))

    def shares(self, owners: NDArray[Any], parts: int) -> NDArray[np.float64]:
        """Of each load in each part, where 1 is fair."""
        return np.array([np.bincount(owners, n, parts) * parts / n.sum() for n in self.loads])


class Run(NamedTuple):
    owners: NDArray[np.uint8]
    core_seconds: float
    memory: str = ""


def read(path: Path) -> Graph:
    with read_store(path) as store:
        [nodes], [edges] = store.manifest.node_sets, store.manifest.edge_sets
        columns = {name: store.map(array) for name, array in nodes.attributes.items()}
        topology = store.map(edges.offsets), store.map(edges.neighbors)
        return Graph(*topology, columns["train_mask"], columns.get("y"))


def real_graphs() -> Iterator[Path]:
    """Those that are here, as they are listed, with a random tenth of the nodes to train on."""
    sources = {
        "facebook-pages": "facebook_edges.csv",
        "tolokers": "tolokers.npz",
        "wiki-vote": "Wiki-Vote.txt",
        "cnr-2000": "cnr-2000.txt.gz",
    }
    for name, file in sources.items():
        source, path = (
            workloads.REAL_GRAPHS / name / file,
            workloads.FOLDER / f"{name}-edges.stoker",
        )
        if source.exists() and not path.exists():
            _import(source, path)
        if path.exists():
            yield path


def _import(source: Path, path: Path) -> None:
    import torch
    from torch_geometric.data import Data

    import stoker

    if source.suffix == ".npz":
        pairs = np.load(source)["edges"]
    elif source.suffix == ".csv":
        pairs = np.loadtxt(source, np.int64, delimiter=",", skiprows=1)
    else:
        pairs = np.loadtxt(source, np.int64)
    ids, ends = np.unique(pairs.T.ravel(), return_inverse=True)
    training = torch.from_numpy(np.random.default_rng(0).random(len(ids)) < 0.1)
    data = Data(
        edge_index=torch.from_numpy(ends).view(2, -1), num_nodes=len(ids), train_mask=training
    )
    stoker.Graph.from_pyg(data).save(path)


def with_stoker(path: Path, parts: int, seed: int) -> Run:
    start = time.process_time()
    with read_store(path) as store, Files(workloads.FOLDER) as files:
        lists = Lists.of_store(store, files)
        loads = Loads(store, lists, training_nodes(store, lists), parts)
        owners = choose_owners(lists, loads, parts, Job(files, np.random.default_rng(seed)))
    return Run(owners, time.process_time() - start)


def write_for_metis(graph: Graph, path: Path) -> None:
    count = len(graph.training)
    matrix = sparse.csr_array(
        (np.ones(len(graph.neighbors), np.int32), graph.neighbors, graph.offsets), (count, count)
    )
    upper = sparse.triu(matrix + matrix.T, 1)
    matrix = (upper + upper.T).tocsr()
    pairs = np.stack([matrix.indices + 1, matrix.data], axis=1)
    with path.open("w") as file:
        print(count, matrix.nnz // 2, "011", 3, file=file)
        for node, loads in enumerate(np.stack(graph.loads, axis=1).tolist()):
            edges = pairs[matrix.indptr[node] : matrix.indptr[node + 1]].ravel().tolist()
            file.write(" ".join(map(str, loads + edges)) + "\n")


def with_metis(path: Path, parts: int, seed: int) -> Run:
    command = ["gpmetis", "-ufactor=40", f"-seed={seed + 1}", str(path), str(parts)]
    output = subprocess.check_output(command, text=True)
    seconds, size = map(float, re.findall(r"(?:Partitioning|Max memory used):\s+(\S+)", output))
    return Run(np.loadtxt(f"{path}.part.{parts}", np.uint8), seconds, f", {size:.0f} MiB")


def whole_classes(graph: Graph, classes: NDArray[np.int64], parts: int) -> NDArray[np.uint8]:
    """The planted partition. Largest first, each class goes to the part with the fewest edges."""
    sizes = np.bincount(classes, np.diff(graph.offsets))
    owners, filled = np.zeros(len(sizes), np.uint8), np.zeros(parts)
    for each in np.argsort(-sizes):
        owners[each] = filled.argmin()
        filled[owners[each]] += sizes[each]
    return owners[classes]


def spread(shares: NDArray[np.float64]) -> str:
    return f"loads {shares.min():.2f} to {shares.max():.2f}"


def compare(path: Path, counts: list[int]) -> Iterator[Row]:
    graph, name = read(path), path.stem.removesuffix("-edges")
    seeds = range(SEEDS if len(graph.neighbors) < QUICK_EDGES else 1)
    with TemporaryDirectory(dir=workloads.FOLDER) as folder:
        partitioners = {"Stoker": (with_stoker, path)}
        if shutil.which("gpmetis") and len(graph.neighbors) <= MOST_EDGES_FOR_METIS:
            write_for_metis(graph, Path(folder, "graph"))
            partitioners["METIS"] = with_metis, Path(folder, "graph")
        for parts in counts:
            label = f"{name}, {parts} parts"
            for who, (partition, source) in partitioners.items():
                runs = [partition(source, parts, seed) for seed in seeds]
                cut = statistics.median(graph.cut(run.owners) for run in runs)
                shares = np.array([graph.shares(run.owners, parts) for run in runs])
                seconds = statistics.median(run.core_seconds for run in runs)
                result = f"cut {cut:.2%}, {spread(shares)}, {seconds:.2f} s{runs[0].memory}"
                target = ("load 1.3", bool(shares.max() <= 1.3)) if who == "Stoker" else ("", None)
                yield Row(f"{label}: {who}", result, *target)
            random = np.random.default_rng(0).integers(parts, size=len(graph.training), dtype="u1")
            yield Row(f"{label}: random", f"cut {graph.cut(random):.2%}")
            if graph.classes is not None and graph.classes.min() >= 0:
                planted = whole_classes(graph, graph.classes, parts)
                result = spread(graph.shares(planted, parts))
                yield Row(f"{label}: whole classes", f"cut {graph.cut(planted):.2%}, {result}")


def whole_command(path: Path, parts: int) -> Row:
    """Replicas and writing included. Run it first, since a child inherits its parent's peak."""
    with TemporaryDirectory(dir=workloads.FOLDER) as folder:
        command = [sys.executable, "-m", "stoker", "partition", str(path), "--out", f"{folder}/p"]
        command += ["--parts", str(parts), "--memory", str(MEMORY)]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=sys.stderr) as child:
            _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        seconds, peak = time.perf_counter() - start, usage.ru_maxrss << 10
    return Row(
        f"{path.stem}, {parts} parts: the whole command",
        f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} core-seconds), {peak >> 20} MiB",
        f"{MEMORY >> 20} MiB",
        peak <= MEMORY,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", type=Path, help="With one node type, and train_mask.")
    parser.add_argument("--parts", nargs="+", type=int, default=[4, 16])
    arguments = parser.parse_args()
    workloads.FOLDER.mkdir(parents=True, exist_ok=True)
    rows, stores = [], arguments.stores
    if not stores:
        rows.append(whole_command(workloads.store("products"), arguments.parts[0]))
        stores = [*real_graphs(), workloads.store("products", 0.1), workloads.store("products")]
    print_table([*rows, *(row for path in stores for row in compare(path, arguments.parts))])


if __name__ == "__main__":
    main()
