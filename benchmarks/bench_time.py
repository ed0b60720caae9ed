"""Sampling by time against PyG with pyg-lib and GraphBolt, each at its best number of workers.

Name parts to run only those: college-msg, products.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import peers, workloads
from benchmarks.table import Row, print_table
from stoker._native.engine.core import usable_cores

ENVIRONMENTS = {"Stoker": "stoker", "PyG": "pyg", "GraphBolt": "dgl"}
TARGETS = {"PyG": 8, "GraphBolt": 1}


def throughput(name: str, folder: Path | None) -> Iterator[Row]:
    if folder is None:
        yield Row(name, f"skipped: not under {workloads.REAL_GRAPHS}")
        return
    results = {}
    for library, environment in ENVIRONMENTS.items():
        arguments = {
            "library": library,
            "folder": str(folder),
            "fanouts": workloads.FANOUTS,
            "strategies": ["uniform"] if library == "GraphBolt" else ["uniform", "last"],
            "workers": [0] if library == "Stoker" else [0, usable_cores()],
        }
        results[library] = peers.run(environment, "benchmarks.loading.timed", arguments)
    edges = (f"{library} {r['uniform']['edges'] / 1000:,.0f}k" for library, r in results.items())
    yield Row(f"{name}: edges in the first batch", ", ".join(edges))
    for peer, target in TARGETS.items():
        for strategy, theirs in results[peer].items():
            ours = results["Stoker"][strategy]["ms"]
            result = f"Stoker {ours:.1f}, {peer} {theirs['ms']:.1f}: {theirs['ms'] / ours:.1f}×"
            yield Row(
                f"{name}: {strategy}, ms", result, f"{target}×", theirs["ms"] >= target * ours
            )


PARTS: dict[str, Callable[[], Path | None]] = {
    "college-msg": workloads.college_msg,
    "products": workloads.timed_products,
}

if __name__ == "__main__":
    print_table([row for name in sys.argv[1:] or PARTS for row in throughput(name, PARTS[name]())])
