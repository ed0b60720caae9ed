"""Trains a graph whose edges are four times the memory budget, beside the same graph in memory.

The graph has four times the nodes and edges of ogbn-products, narrow features, and as few labels
as papers100M.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import stoker
from benchmarks import peers, workloads
from benchmarks.limits import drop_from_page_cache, memory_limit
from benchmarks.table import Row, print_table
from stoker._native.engine.lists import is_resident
from stoker.importing.named.synthetic import SHAPES, generate
from stoker.runtime.memory import available_memory, format_size
from stoker.runtime.tensors import as_byte_rows

SHAPE = replace(SHAPES["products"].scaled(4), num_features=8, splits=(100_000, 20_000, 20_000))
# What a run may take beside its budget: Python, torch, the labels, and the model's activations.
CONSTANT = 1280 << 20


def default_store() -> Path:
    path = workloads.FOLDER / "edges.stoker"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        generate(SHAPE, path, dtype="float16")
    return path


def cold(store: Path, module: str, limit: int, /, **arguments: Any) -> Any:
    drop_from_page_cache(store)
    with memory_limit(limit) as prefix:
        return peers.run("stoker", f"benchmarks.edges.{module}", arguments, prefix=prefix)


def cached_edge_bytes(store: Path) -> int:
    """Estimated from one page in each MiB."""
    edges = as_byte_rows(stoker.open(store).edges.neighbors).view(-1)
    return sum(is_resident(mebibyte[:1]) for mebibyte in edges.split(1 << 20)) << 20


def memory(store: Path, budget: int, steps: int) -> Iterator[Row]:
    """The cgroup only counts, so that nothing is evicted and the peak has all that was read."""
    run = cold(store, "train", available_memory(), graph=str(store), memory=budget, steps=steps)
    yield Row("The plan of `stoker train`", run["plan"])
    yield Row(
        "Its peak with the page cache, without a limit",
        f"{format_size(run['peak'])}: the budget and {format_size(run['peak'] - budget)}",
        f"the budget and {format_size(CONSTANT)}",
        run["peak"] <= budget + CONSTANT,
    )
    yield Row("Edges left in the page cache", format_size(cached_edge_bytes(store)))


def speed(store: Path, budget: int, steps: int) -> Iterator[Row]:
    given = {"store": str(store), "steps": steps}
    on_disk = cold(store, "steps", budget + CONSTANT, memory=budget, **given)
    in_memory = cold(store, "steps", available_memory(), memory=None, **given)
    runs = {f"On disk, under {format_size(budget + CONSTANT)}": on_disk, "In memory": in_memory}
    for name, run in runs.items():
        yield Row(
            name,
            f"a step {run['seconds'] * 1e3:.0f} ms, with {run['reads']:,.0f} reads and "
            f"{run['faults']:.1f} major faults; the loader alone {run['alone'] * 1e3:.0f} ms; "
            f"first batch in {run['first']:.1f} s",
        )
    equal = sum(a == b for a, b in zip(on_disk["digests"], in_memory["digests"], strict=True))
    count = len(on_disk["digests"])
    yield Row("Batches equal to those from memory", f"{equal} of {count}", "all", equal == count)


def main() -> None:
    parts = {"memory": memory, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--store", type=Path, help="a homogeneous graph with labels and masks")
    parser.add_argument("--steps", type=int, default=8)
    given = parser.parse_args()
    store = given.store or default_store()
    edge_bytes = stoker.open(store).edges.neighbors.nbytes
    budget = edge_bytes // 4
    rows = [Row("Edges, and the budget", f"{format_size(edge_bytes)}, {format_size(budget)}")]
    for name in given.parts or parts:
        try:
            rows += parts[name](store, budget, given.steps)
        except OSError as error:
            rows.append(Row(name, f"skipped: no cgroup can be made here ({error})"))
    print_table(rows)


if __name__ == "__main__":
    main()
