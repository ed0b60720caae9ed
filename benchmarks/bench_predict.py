"""How long `stoker.Predictor` takes to answer, on the products shape with the default model."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import stoker
from benchmarks import workloads
from benchmarks.table import Row, print_table
from stoker._native.engine.core import usable_cores
from stoker.training.train import train

CALLS, WARM_UP = 2000, 200
MEDIAN_MS, P99_MS = 5, 15
NEW_EDGES = 20


def milliseconds(ask: Callable[[int], object], nodes: list[int]) -> tuple[float, float]:
    """The median and the 99th percentile. No node is asked for twice."""
    times = []
    for node in nodes:
        began = time.perf_counter()
        ask(node)
        times.append(1000 * (time.perf_counter() - began))
    median, p99 = np.percentile(times[WARM_UP:], [50, 99])
    return float(median), float(p99)


def rows(run: Path, store: Path) -> Iterator[Row]:
    graph = stoker.open(store)
    x = graph.nodes.attributes["x"]
    for mapped in (x, graph.edges.neighbors):
        mapped.max()  # As on a server that has been up for a while, the files are in memory.
    began = time.perf_counter()
    predictor = stoker.Predictor(run, device="cpu")
    yield Row("Loading the run, s", f"{time.perf_counter() - began:.2f}")

    order = np.random.default_rng(0).permutation(graph.num_nodes)
    alone, new, shared = order[: 3 * (CALLS + WARM_UP)].reshape(3, -1).tolist()

    def stored(node: int) -> object:
        return predictor.predict([node], workloads.FANOUTS)

    def newcomer(node: int) -> object:
        edges = [((node + 9973 * step) % graph.num_nodes, "new") for step in range(NEW_EDGES)]
        return predictor.predict(["new"], workloads.FANOUTS, nodes={"new": x[node]}, edges=edges)

    median, p99 = milliseconds(stored, alone)
    yield Row("One node, median ms", f"{median:.2f}", f"{MEDIAN_MS}", median < MEDIAN_MS)
    yield Row("One node, 99th percentile ms", f"{p99:.2f}", f"{P99_MS}", p99 < P99_MS)
    median, p99 = milliseconds(newcomer, new)
    yield Row(f"A new node with {NEW_EDGES} edges, median and 99th ms", f"{median:.2f}, {p99:.2f}")
    with ThreadPoolExecutor(threads := usable_cores()) as pool:
        began = time.perf_counter()
        list(pool.map(stored, shared))
    rate = len(shared) / (time.perf_counter() - began)
    yield Row(f"Calls a second from {threads} threads", f"{rate:,.0f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        products = workloads.store("products")
        train({"graph": str(products), "epochs": 1, "steps": 2, "device": "cpu"}, Path(folder))
        print_table(rows(Path(folder), products))
