"""Heterogeneous, link and weighted sampling against tuned PyG, and sparse Adam against torch's.

Name parts to run only those: agreement, sampling, adam, movielens, ranks, ranks-quality.
The last takes minutes, and runs only if it is named.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import peers, workloads
from benchmarks.link import ranks
from benchmarks.table import Row, print_table
from examples import movielens
from stoker._native.engine.core import usable_cores

MODULES = {"stoker": "stoker", "pyg": "torch_geometric.loader"}
SCALE = 0.25
FANOUTS = {"heterogeneous": [8, 5, 3], "link": [15, 10], "weighted": [15, 10, 5]}


def agreement() -> Iterator[Row]:
    ours, theirs = (
        peers.run(environment, "benchmarks.link.agreement", {"module": module})
        for environment, module in MODULES.items()
    )
    differing = [case for case in theirs if ours[case] != theirs[case]]
    result = "; ".join([f"{len(theirs) - len(differing)} of {len(theirs)} cases", *differing])
    yield Row("Batches equal to PyG's at fanout -1, and by `last`", result, "all", not differing)


def sampling() -> Iterator[Row]:
    arguments = {"folder": str(workloads.products(SCALE)), "fanouts": FANOUTS}
    ours, theirs = (
        peers.run(
            environment,
            "benchmarks.link.throughput",
            arguments | {"module": module, "workers": workers},
        )
        for (environment, module), workers in zip(
            MODULES.items(), ([0], [0, usable_cores()]), strict=True
        )
    )
    for name, fanouts in FANOUTS.items():
        ratio = theirs[name][0] / ours[name][0]
        listed = ", ".join(
            f"{library} {ms:.1f} ({edges / 1000:,.0f}k edges)"
            for library, (ms, edges) in (("Stoker", ours[name]), ("PyG", theirs[name]))
        )
        label = f"{name} {','.join(map(str, fanouts))}, ms"
        yield Row(label, f"{listed}: {ratio:.1f}×", "3×", ratio >= 3)


def adam() -> Iterator[Row]:
    sizes = {"rows": 10_000_000, "width": 64, "ids": 100_000}
    ours, theirs = (
        peers.run(environment, "benchmarks.link.adam", sizes | {"library": library})
        for environment, library in (("stoker", "Stoker"), ("pyg", "torch"))
    )
    labels = "Adam step, 100k of 10M × 64 rows, ms", "With lookup and backward, ms"
    for label, mine, other in zip(labels, ours, theirs, strict=True):
        result = f"Stoker {mine:.1f}, SparseAdam {other:.1f}: {other / mine:.1f}×"
        yield Row(label, result, "2×", other >= 2 * mine)


def recommendation() -> Iterator[Row]:
    ratings = workloads.REAL_GRAPHS / "movielens-small" / "ratings.csv"
    if not ratings.exists():
        yield Row("MovieLens", f"skipped: not under {workloads.REAL_GRAPHS}")
        return
    for seed in range(3):
        with TemporaryDirectory() as folder:
            results = movielens.main(ratings, Path(folder), "--seed", str(seed))
        ours, popular = results["test_recall_at_20"], results["popular_recall_at_20"]
        result = f"{ours:.3f}, popularity {popular:.3f}: {ours / popular:.2f}×"
        result += f" (AUC {results['test_auc']:.3f})"
        yield Row(f"MovieLens recall@20, split {seed}", result, "1.25×", ours >= 1.25 * popular)


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "agreement": agreement,
    "sampling": sampling,
    "adam": adam,
    "movielens": recommendation,
    "ranks": ranks.speed,
    "ranks-quality": ranks.quality,
}

if __name__ == "__main__":
    print_table([row for name in sys.argv[1:] or [*PARTS][:-1] for row in PARTS[name]()])
