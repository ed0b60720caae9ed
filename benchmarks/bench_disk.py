"""The disk tier: against fio, and in training at papers100M's shape under a real memory limit.

The graph, the batch and the limit are all a tenth of 111 million nodes, 1,024 seeds and 23 GiB.
With --store, they are in proportion to that store.
"""

import argparse
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import stoker
from benchmarks import peers, workloads
from benchmarks.limits import drop_from_page_cache, memory_limit
from benchmarks.table import Row, print_table
from stoker.importing.named.synthetic import SHAPES
from stoker.runtime.memory import format_size

MEMORY = 23 << 30
# Python and torch, which do not shrink with the graph.
FIXED_MEMORY = 600 << 20
BUDGET = 0.7 * (MEMORY - FIXED_MEMORY)  # What `memory` then defaults to.
# Batches whose rows are read together: small reads, merged ones, and nearly a scan.
WINDOWS = [1, 4, 16]
# Reads are compared on the start of the file, so that this takes as long at any scale.
COMPARED_ROWS = 8_000_000


@dataclass
class Workload:
    store: Path
    steps: int
    memory: str | None

    def __post_init__(self) -> None:
        scale = min(1, stoker.open(self.store).num_nodes / SHAPES["papers100m"].num_nodes)
        self.limit = int(FIXED_MEMORY + scale * (MEMORY - FIXED_MEMORY))
        batch_size = max(1, round(scale * workloads.BATCH_SIZE))
        # The default budget leaves the model at least 1 GiB, which is not in proportion.
        memory = self.memory or (None if scale > 0.99 else int(scale * BUDGET))
        self.arguments = {"store": str(self.store), "batch_size": batch_size, "memory": memory}

    def train(self, environment: str, module: str, **arguments: Any) -> Any:
        """From a cold start."""
        drop_from_page_cache(self.store)
        with memory_limit(self.limit) as limit:
            module = f"benchmarks.disk.{module}"
            return peers.run(environment, module, self.arguments | arguments, prefix=limit)


def fio(workload: Workload) -> Iterator[Row]:
    if not shutil.which("fio"):
        yield Row("Reads against fio", "skipped: install fio")
        return
    given = workload.arguments | {"windows": WINDOWS, "rows": COMPARED_ROWS, "repeats": 3}
    module, no_ring = "benchmarks.disk.reads", ["env", "STOKER_IO_URING=0"]
    ring = peers.run("stoker", module, given | {"fio": True})
    pool = peers.run("stoker", module, given | {"fio": False, "repeats": 1}, prefix=no_ring)
    way = "io_uring" if ring["io_uring"] else "no io_uring here"
    for window, ours, pooled in zip(WINDOWS, ring["windows"], pool["windows"], strict=True):
        size, share = format_size(ours["bytes"] // ours["reads"]), ours["fio"] / ours["seconds"]
        rates = f"{ours['reads'] / ours['seconds']:,.0f} a second"
        rates += f", {ours['bytes'] / ours['seconds'] / 1e9:.2f} GB/s"
        yield Row(
            f"A window of {window}: reads of {size}",
            f"{rates}: {share:.0%} of fio ({way}); the pool {ours['fio'] / pooled['seconds']:.0%}",
            "80%",
            share >= 0.8,
        )


def step(workload: Workload) -> Iterator[Row]:
    run = workload.train("stoker", "with_stoker", steps=workload.steps)
    yield Row(f"The plan under {format_size(workload.limit)}", run["note"])
    yield Row("A step", _times(run), "25%", run["waited"] < run["seconds"] / 4)


def no_window(workload: Workload) -> Iterator[Row]:
    run = workload.train("stoker", "with_stoker", steps=10, prefetch=2)
    yield Row("A step with prefetch=2", _times(run))


def graphbolt(workload: Workload) -> Iterator[Row]:
    run = workload.train("dgl", "with_graphbolt", steps=3)
    yield Row(f"GraphBolt's step ({run['note']})", _times(run))


def _times(run: dict[str, float]) -> str:
    share = run["waited"] / run["seconds"]
    return f"{run['seconds']:.3f} s, {share:.0%} of it waiting; first batch in {run['first']:.1f} s"


PARTS: dict[str, Callable[[Workload], Iterator[Row]]] = {
    part.__name__: part for part in (fio, step, no_window, graphbolt)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--store", type=Path, help="of `stoker generate papers100m --dtype float16`"
    )
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--memory", help="the loader's budget, in place of its default")
    given = parser.parse_args()
    store = given.store or workloads.store("papers100m", 0.1, "float16")
    workload = Workload(store, given.steps, given.memory)
    rows: list[Row] = []
    for name in given.parts or PARTS:
        try:
            rows += PARTS[name](workload)
        except OSError as error:
            rows.append(Row(name, f"skipped: no cgroup can be made here ({error})"))
    print_table(rows)


if __name__ == "__main__":
    main()
