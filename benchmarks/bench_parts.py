"""Training on a graph in parts: what a rank holds, what it exchanges, its speed and its accuracy.

Each rank is a process of one thread, with a folder that has its own part alone. The steps are
`stoker train`'s own on the products shape, loading included.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch

import stoker
from benchmarks import workloads
from benchmarks.table import Row, print_table
from stoker.partitioning import partition
from stoker.runtime.stages import BatchStages, observers
from stoker.training.loop.trainer import Trainer
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodePrediction

T = TypeVar("T")

_CPU = torch.device("cpu")
_STEPS, _STRETCHES = 5, 5
_SMALL_SCALE, _SEEDS, _SEEDS_A_STEP, _MOST_TESTED = 0.01, 5, 256, 4096
_MOST_EDGES, _LEAST_SPEEDUP = 1.3, 1.6


def parts_of(store: Path, count: int) -> tuple[list[Path], dict[str, Any]]:
    """Each rank's folder, and the partitioner's report. They are made once."""
    folder = store.with_name(f"{store.stem}-in-{count}")
    if not (report := folder / "report.json").exists():
        found = partition(store, folder / "all", count, replace=True)
        for rank in range(count):
            os.renames(folder / "all" / f"part-{rank}", folder / str(rank) / f"part-{rank}")
        report.write_text(json.dumps(asdict(found)))
    return [folder / str(rank) for rank in range(count)], json.loads(report.read_text())


def on_ranks(work: Callable[[stoker.Graph], T], graphs: list[Path]) -> list[T]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["stoker.training.train", "stoker.training.tasks.node"])
    with TemporaryDirectory() as folder, ProcessPoolExecutor(len(graphs), context) as pool:
        ranks = [pool.submit(_as_rank, work, graphs, rank, folder) for rank in range(len(graphs))]
        return [rank.result() for rank in ranks]


def _as_rank(work: Callable[[stoker.Graph], T], graphs: list[Path], rank: int, folder: str) -> T:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[rank % len(cores)]])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", None, len(graphs), rank)
    result = work(stoker.open(graphs[rank]))
    torch.distributed.barrier()
    return result


def _trainer(graph: stoker.Graph, **given: Any) -> Trainer:
    settings = Settings("", **given)
    return Trainer(NodePrediction(graph, settings), settings, _CPU)


def seconds_a_step(graph: stoker.Graph) -> float:
    """The median over stretches of one long pass, but for the first, which warms up."""
    trainer = _trainer(graph)
    batches, seconds = trainer.train.batches(0), []
    for _ in range(1 + _STRETCHES):
        start = time.perf_counter()
        for batch in islice(batches, _STEPS):
            trainer.step(batch)
        seconds.append((time.perf_counter() - start) / _STEPS)
    return statistics.median(seconds[1:])


def traffic(graph: stoker.Graph) -> dict[str, float]:
    """A step's bytes, sent and received, and its batch's rows."""
    trainer, totals = _trainer(graph, steps=_STEPS), Counter[str]()

    def count(batch: BatchStages) -> None:
        totals.update({name: stage.nbytes for name, stage in batch.stages.items()})

    observers.append(count)
    totals["rows"] = sum(len(batch.n_id) for batch in trainer.train.batches(0))
    weights = sum(weight.nbytes for weight in trainer.model.parameters())
    ranks = torch.distributed.get_world_size()
    # A ring's all-reduce sends, and receives, all but one rank's share of the gradient twice.
    return {k: v / _STEPS for k, v in totals.items()} | {"gradients": 4 * weights * (1 - 1 / ranks)}


def accuracies(graph: stoker.Graph) -> list[float]:
    """With as many seeds to an update at any number of ranks."""
    size, found = _SEEDS_A_STEP // torch.distributed.get_world_size(), []
    tested = graph.nodes.attributes["test_mask"]
    graph.nodes.attributes["test_mask"] = tested & (tested.cumsum(0) <= _MOST_TESTED)
    for seed in range(_SEEDS):
        trainer = _trainer(
            graph, seed=seed, batch_size=size, fanout=(5, 5), hidden=64, lr=0.01, epochs=5
        )
        list(trainer.epochs())
        found.append(trainer.test()["test_accuracy"])
    return found


def holding(store: Path, counts: list[int]) -> Iterator[Row]:
    for count in counts:
        folders, report = parts_of(store, count)
        graphs = [stoker.open(next(folder.iterdir())) for folder in folders]
        lists: list[Any] = [graph.edges.neighbors for graph in graphs]
        own = [
            int(each.offsets.diff()[each.owners == rank].sum()) for rank, each in enumerate(lists)
        ]
        more = [len(each.values) - edges for each, edges in zip(lists, own, strict=True)]
        most, replicas = (max(edges) * count / report["num_edges"] for edges in (own, more))
        yield Row(
            f"{count} parts: the most edges that a rank holds",
            f"{most:.2f}/N and {replicas:.2f}/N of replicas; {report['cut']:.0%} are cut",
            f"{_MOST_EDGES}/N",
            most <= _MOST_EDGES,
        )


def exchanging(store: Path, counts: list[int]) -> Iterator[Row]:
    for count in counts:
        ranks = on_ranks(traffic, parts_of(store, count)[0])
        hops, rows, gradients, batch = (
            statistics.mean(rank[name] for rank in ranks)
            for name in ("hops", "exchange", "gradients", "rows")
        )
        yield Row(
            f"{count} parts: a rank's step sends and receives for hops, rows, gradients",
            f"{hops / 2**20:.1f}, {rows / 2**20:.1f}, {gradients / 2**20:.1f} MiB, "
            f"for a batch of {batch:,.0f} rows",
        )


def speed(store: Path) -> Iterator[Row]:
    cases = [store], [store, store], parts_of(store, 2)[0]
    one, both, two = (max(on_ranks(seconds_a_step, graphs)) for graphs in cases)
    yield Row(
        "A step of 1,024 seeds a rank: one rank, two on the whole store, two on parts",
        f"{one * 1e3:.0f}, {both * 1e3:.0f}, {two * 1e3:.0f} ms",
    )
    gain = 2 * one / two
    yield Row(
        "Seeds a second, two on parts over one",
        f"{gain:.2f}×",
        f"{_LEAST_SPEEDUP}×",
        gain >= _LEAST_SPEEDUP,
    )


def accuracy() -> Iterator[Row]:
    store = workloads.store("products", _SMALL_SCALE)
    (alone,) = on_ranks(accuracies, [store])

    def spread(values: list[float]) -> str:
        return f"{statistics.mean(values):.2%} ± {statistics.stdev(values):.2%}"

    yield Row(f"Test accuracy over {_SEEDS} seeds at scale {_SMALL_SCALE}: one rank", spread(alone))
    for count in (2, 4):
        found, *_ = on_ranks(accuracies, parts_of(store, count)[0])
        noise = 2 * ((statistics.variance(alone) + statistics.variance(found)) / _SEEDS) ** 0.5
        gap = abs(statistics.mean(found) - statistics.mean(alone))
        yield Row(f"The same on {count} parts", spread(found), f"within {noise:.2%}", gap <= noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--parts", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--only", nargs="+", choices=["holding", "bytes", "speed", "accuracy"])
    given = parser.parse_args()
    store = workloads.store("products", given.scale)
    measures = {
        "holding": holding(store, given.parts),
        "bytes": exchanging(store, given.parts),
        "speed": speed(store),
        "accuracy": accuracy(),
    }
    print_table(row for name in given.only or measures for row in measures[name])


if __name__ == "__main__":
    main()
