"""The loader against PyG, DGL and GraphBolt, each tuned and at its best number of workers.

Name parts to run only those: products, wide, cnr-2000, start-up, memory.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import machine, peers, workloads
from benchmarks.loading.traffic import bytes_per_batch
from benchmarks.table import Row, print_table
from benchmarks.workloads import FANOUTS
from stoker._native.engine.core import usable_cores
from stoker.runtime.memory import format_size

ENVIRONMENTS = {"Stoker": "stoker", "PyG": "pyg", "DGL": "dgl", "GraphBolt": "dgl"}


def throughput(
    name: str, folder: Path | None, fanouts: list[int], targets: tuple[int, int] = (0, 0)
) -> Iterator[Row]:
    if folder is None:
        yield Row(name, f"skipped: not under {workloads.REAL_GRAPHS}")
        return
    results = {}
    for library, environment in ENVIRONMENTS.items():
        workers = [0] if library == "Stoker" else [0, usable_cores()]
        cases = [(fanouts, False), (fanouts, True)]
        arguments = {"library": library, "folder": str(folder), "cases": cases, "workers": workers}
        results[library] = peers.run(environment, "benchmarks.loading.throughput", arguments)
    label = f"{name} {','.join(map(str, fanouts))}"
    edges = ", ".join(f"{library} {r[0]['edges'] / 1000:,.0f}k" for library, r in results.items())
    yield Row(f"{label}: edges per batch", edges)
    moved, limit = bytes_per_batch(folder, fanouts), machine.bytes_per_second()
    for case, (work, target) in enumerate(zip(("sampling", "with gather"), targets, strict=True)):
        times = {library: result[case]["ms"] for library, result in results.items()}
        ratio = min(ms for library, ms in times.items() if library != "Stoker") / times["Stoker"]
        listed = ", ".join(f"{library} {ms:.1f}" for library, ms in times.items())
        verdict = (f"{target}×", ratio >= target) if target else ("", None)
        yield Row(f"{label}: {work}, ms", f"{listed}: {ratio:.1f}×", *verdict)
        rate = 1000 * moved[case] / times["Stoker"]
        yield Row(
            f"{label}: {work}, GB/s", f"{rate / 1e9:.1f} of {limit / 1e9:.1f}: {rate / limit:.0%}"
        )


def start_up(repeats: int = 3) -> Iterator[Row]:
    folder = workloads.products()
    arguments = {"folder": str(folder), "edges": str(workloads.shuffled_edges(folder))}
    medians = []
    for environment, module in (("stoker", "stoker"), ("pyg", "torch_geometric.loader")):
        each = {**arguments, "module": module, "fanouts": FANOUTS}
        runs = [peers.run(environment, "benchmarks.loading.start_up", each) for _ in range(repeats)]
        medians.append(
            [statistics.median(run[key] for run in runs) for key in ("seconds", "bytes")]
        )
    (ours, our_bytes), (theirs, their_bytes) = medians
    result = f"Stoker {ours:.2f} s, PyG {theirs:.2f} s"
    yield Row("Unsorted edges to first batch", result, "half of PyG's", ours <= theirs / 2)
    result = f"Stoker {format_size(our_bytes)}, PyG {format_size(their_bytes)}"
    yield Row("Its memory beyond the inputs", result, "2 GiB", our_bytes <= 2 << 30)


def memory() -> Iterator[Row]:
    arguments = {"folder": str(workloads.products(0.05)), "fanouts": FANOUTS, "epochs": 20}
    resident = peers.run("stoker", "benchmarks.loading.growth", arguments)
    result = ", ".join(f"{format_size(resident[epoch - 1])} after {epoch}" for epoch in (2, 10, 20))
    yield Row("Memory by epoch, scale 0.05", result, "flat", resident[-1] <= 1.02 * resident[1])


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "products": lambda: throughput("products", workloads.products(), FANOUTS, (10, 4)),
    "wide": lambda: throughput("products", workloads.products(), [30, 30, 30]),
    "cnr-2000": lambda: throughput("cnr-2000", workloads.cnr_2000(), FANOUTS),
    "start-up": start_up,
    "memory": memory,
}

if __name__ == "__main__":
    print_table([row for name in sys.argv[1:] or PARTS for row in PARTS[name]()])
