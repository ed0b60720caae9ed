"""`stoker import` of a CSV edge list, beside pandas with PyG's CSC conversion.

Stoker's time is the whole command, from starting Python to a store that is checksummed and synced.
The peer's is its imports, `read_csv`, and `to_csc` with pyg-lib's radix sort; it takes ids as row
numbers, and checks and writes nothing. Its time without imports is shown too.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb

from benchmarks import peers, workloads
from benchmarks.table import Row, print_table

SIZES = (10_000_000, 100_000_000)
EDGES_PER_NODE = 20
MEMORY = 2 << 30
REPEATS = 3
ENGINES = ("c", "pyarrow")  # of pandas; the faster one counts


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    import_seconds: float = 0


def edge_list(num_edges: int) -> Path:
    """Unsorted edges with skewed in-degrees, whose ids start at 1 and so need renumbering."""
    path = workloads.FOLDER / f"edges-{num_edges}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        nodes, partial = num_edges // EDGES_PER_NODE, path.with_suffix(".partial")
        skewed = f"floor({nodes} * pow(hash(i) / 2.0 ** 64, 2))::BIGINT"
        edges = f"1 + hash(-i) % {nodes} AS source, 1 + {skewed} * 7919 % {nodes} AS target"
        duckdb.sql("SET enable_progress_bar = false")
        duckdb.execute(
            f"COPY (SELECT {edges} FROM range({num_edges}) t(i)) TO ? (FORMAT csv)", [str(partial)]
        )
        partial.rename(path)
    return path


def with_stoker(path: Path, num_edges: int) -> Run:
    with TemporaryDirectory(dir=path.parent) as folder:
        command = [sys.executable, "-m", "stoker", "import", str(path), "--out", f"{folder}/g"]
        command += ["--memory", str(MEMORY), "--json"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout
            assert json.load(child.stdout)["num_edges"] == num_edges
            usage = os.wait4(child.pid, 0)[2]
        return Run(time.perf_counter() - start, usage.ru_maxrss << 10)


def median_of(attempt: Callable[[], Run]) -> Run:
    runs = [attempt() for _ in range(REPEATS)]
    seconds, peaks, imports = zip(*runs, strict=True)
    return Run(statistics.median(seconds), max(peaks), statistics.median(imports))


def peer_step(environment: str, **arguments: str) -> Run:
    """pandas is installed beside Stoker, where `peers.run` would not tune the allocator."""
    python = str(peers.python_of(environment))
    command = [python, "-m", "benchmarks.import_peer", json.dumps(arguments)]
    variables = {**os.environ, "GLIBC_TUNABLES": peers.TUNED_MALLOC, "PYTHONWARNINGS": "ignore"}
    return median_of(
        lambda: Run(*json.loads(subprocess.check_output(command, cwd=peers.ROOT, env=variables)))
    )


def compare(num_edges: int) -> tuple[Run, list[Row]]:
    path, label = edge_list(num_edges), f"{num_edges // 10**6} million edges"
    ours = median_of(lambda: with_stoker(path, num_edges))
    with TemporaryDirectory(dir=path.parent) as folder:
        array = f"{folder}/edges.npy"
        read = min(peer_step("stoker", csv=str(path), engine=e, array=array) for e in ENGINES)
        convert = peer_step("pyg", array=array)
    theirs = Run(read.seconds + convert.seconds, max(read.peak_bytes, convert.peak_bytes))
    work = theirs.seconds - read.import_seconds - convert.import_seconds
    return ours, [
        Row(f"{label}: Stoker", describe(ours), "2 GiB", ours.peak_bytes <= MEMORY),
        Row(f"{label}: pandas and PyG", describe(theirs), "slower", theirs.seconds > ours.seconds),
        Row(f"{label}: pandas and PyG, less their imports", f"{work:.1f} s"),
    ]


def describe(run: Run) -> str:
    return f"{run.seconds:.1f} s, {run.peak_bytes / 2**30:.2f} GiB"


def main() -> None:
    (small, small_rows), (large, large_rows) = map(compare, SIZES)
    growth = large.seconds / small.seconds
    scaling = Row("Stoker's time for 10× the edges", f"{growth:.1f}×", "12×", growth <= 12)
    print_table([*small_rows, *large_rows, scaling])


if __name__ == "__main__":
    main()
