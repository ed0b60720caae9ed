"""Training on two CPU ranks, each pinned to one core: scaling, a slow rank, and the exchange.

The steps are `stoker train`'s own on the products shape, loading included.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks import workloads
from benchmarks.table import Row, print_table

_STEPS, _EPOCHS = 5, 3


class Case(NamedTuple):
    settings: dict[str, Any]
    slowed: bool = False
    warm_up: int = 1  # Epochs; re-dealing needs some to measure the ranks.


class Step(NamedTuple):
    seconds: float
    exchange_seconds: float
    exchanged_bytes: float
    first_share: float


_CASES = {
    "plain": Case({}),
    "slowed": Case({}, slowed=True),
    "re-dealt": Case({"balance_threshold": 0.1}, slowed=True, warm_up=2),
    "overlapped": Case({"layout": "distributed"}),
    "in turn": Case({"layout": "distributed", "prefetch": 1}),
}


@contextmanager
def rival(wanted: bool) -> Iterator[None]:
    """A process that takes half of this rank's core."""
    with subprocess.Popen([sys.executable, "-c", f"while {wanted}: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def run_rank(rank: int, size: int, folder: str, names: list[str]) -> dict[str, Step]:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    import torch

    import stoker
    from stoker.training.loop.trainer import Trainer
    from stoker.training.settings import Settings
    from stoker.training.tasks.node import NodePrediction

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/{size}", None, size, rank)
    graph = stoker.open(workloads.store("products"))
    del graph.nodes.attributes["val_mask"], graph.nodes.attributes["test_mask"]
    steps = {}
    for name in names:
        case = _CASES[name]
        settings = Settings("", steps=_STEPS, epochs=case.warm_up + _EPOCHS, **case.settings)
        trainer = Trainer(NodePrediction(graph, settings), settings, torch.device("cpu"))
        with rival(case.slowed and rank == 1):
            epochs = list(trainer.epochs())[case.warm_up :]
        middle = sorted(epochs, key=lambda epoch: epoch.seconds)[_EPOCHS // 2]
        steps[name] = Step(
            middle.seconds / _STEPS,
            statistics.mean(work.exchange_seconds for work in middle.ranks) / _STEPS,
            statistics.mean(work.exchanged_bytes for work in middle.ranks) / _STEPS,
            middle.ranks[0].seeds / sum(work.seeds for work in middle.ranks),
        )
    torch.distributed.destroy_process_group()
    return steps


def run(size: int, names: list[str]) -> dict[str, Step]:
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ProcessPoolExecutor(size, context) as pool:
        ranks = [pool.submit(run_rank, rank, size, folder, names) for rank in range(size)]
        first, *_ = (rank.result() for rank in ranks)
    return first


def main() -> None:
    workloads.store("products")
    one, two = run(1, ["plain"])["plain"].seconds, run(2, list(_CASES))
    plain, slowed, dealt = (two[name].seconds for name in ("plain", "slowed", "re-dealt"))
    scaling = 2 * one / plain
    ideal = statistics.harmonic_mean([plain, slowed])
    won = (slowed - dealt) / (slowed - ideal)
    share = two["re-dealt"].first_share
    rows = [
        Row(
            "A step of 1,024 seeds a rank: one rank, two", f"{one * 1e3:.0f}, {plain * 1e3:.0f} ms"
        ),
        Row("Seeds a second, two ranks over one", f"{scaling:.2f}×", "1.7×", scaling >= 1.7),
        Row(
            "One rank at half speed: even, re-dealt, ideal",
            f"{slowed * 1e3:.0f}, {dealt * 1e3:.0f}, {ideal * 1e3:.0f} ms; {share:.0%} to rank 0",
        ),
        Row("Won back by re-dealing", f"{won:.0%}", "67%", won >= 2 / 3),
    ]
    for name in ("overlapped", "in turn"):
        seconds, waited, size, _ = two[name]
        result = f"{seconds * 1e3:.0f} ms, {waited * 1e3:.0f} ms of it on {size / 2**20:.0f} MiB"
        rows.append(Row(f"A step with distributed features, exchange {name}", result))
    print_table(rows)


if __name__ == "__main__":
    main()
