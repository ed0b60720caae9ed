"""`stoker train --task link` on real graphs, on one CPU rank and on two, each with one core."""

import contextlib
import io
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.table import Row
from benchmarks.workloads import REAL_GRAPHS
from stoker import cli

# Each one's file, its flags for `stoker import`, and the metric that it is judged by.
_GRAPHS = {
    "MovieLens": (
        "movielens-small/ratings.csv",
        ["--source-type", "user", "--target-type", "film"],
        "recall_at_20",
    ),
    "college-msg": ("college-msg/CollegeMsg.txt.gz", ["--time", "2"], "ap"),
}
_BATCHES, _EPOCHS, _SEEDS = 24, 3, 3


def speed() -> Iterator[Row]:
    """An epoch is cut to the same `_BATCHES` on any number of ranks. The first is not timed."""
    one, two = yield from _on_one_rank_and_two(_time_epochs)
    for name, layout in two:
        for phase, seconds in two[name, layout].items():
            alone = one[name, None][phase]
            label = f"{name}, {phase}{', distributed' if layout else ''}: one rank, two"
            result = f"{alone * 1e3:,.0f}, {seconds * 1e3:,.0f} ms: {alone / seconds:.2f}×"
            aimed = phase == "training" and not layout
            yield (
                Row(label, result, "1.6×", alone >= 1.6 * seconds) if aimed else Row(label, result)
            )


def quality() -> Iterator[Row]:
    """With the default flags, so two ranks take half as many steps, of twice the size."""
    one, two = yield from _on_one_rank_and_two(_test_metrics)
    for name in one:
        result = ", ".join("{mean:.3f} ± {std:.3f}".format_map(each[name]) for each in (one, two))
        held = two[name]["mean"] >= one[name]["mean"] - 2 * one[name]["std"]
        label = f"{name} {_GRAPHS[name][2]}, {_SEEDS} seeds: one rank, two"
        yield Row(label, result, "within 2 deviations", held)


def _on_one_rank_and_two(work: Callable[..., Any]) -> Generator[Row, None, list[Any]]:
    """Returns what rank 0 finds, by graph. It yields a row for each graph that is missing."""
    with TemporaryDirectory() as folder:
        stores = {}
        for name, (file, flags, _) in _GRAPHS.items():
            if not (REAL_GRAPHS / file).exists():
                yield Row(f"{name} on two ranks", f"skipped: not under {REAL_GRAPHS}")
                continue
            stores[name] = f"{folder}/{name}"
            with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
                cli.main(["import", str(REAL_GRAPHS / file), *flags, "--out", stores[name]])
        return [_on_ranks(size, work, stores) for size in (1, 2)]


def _on_ranks(size: int, work: Callable[..., Any], stores: dict[str, str]) -> Any:
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ProcessPoolExecutor(size, context) as pool:
        ranks = [pool.submit(_rank, rank, size, folder, work, stores) for rank in range(size)]
        first, *_ = (rank.result() for rank in ranks)
    return first


def _rank(
    rank: int, size: int, folder: str, work: Callable[..., Any], stores: dict[str, str]
) -> Any:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", None, size, rank)
    found = work(stores, size)
    torch.distributed.destroy_process_group()
    return found


def _time_epochs(stores: dict[str, str], size: int) -> dict[tuple[str, str | None], Any]:
    import torch

    import stoker
    from stoker.training.loop.trainer import Trainer
    from stoker.training.tasks import task_of
    from stoker.training.train import new_settings

    found = {}
    for name, store in stores.items():
        for layout in (None, "distributed")[:size]:
            given = {"graph": store, "task": "link", "by_time": _GRAPHS[name][2] == "ap"}
            length = {"steps": _BATCHES // size, "epochs": 1 + _EPOCHS}
            settings = new_settings(given | length | {"layout": layout})
            task = task_of(given)(stoker.open(store), settings)
            times, began = [], time.perf_counter()
            for epoch in Trainer(task, settings, torch.device("cpu")).epochs():
                times.append((epoch.seconds, time.perf_counter() - began - epoch.seconds))
                began = time.perf_counter()
            medians = map(statistics.median, zip(*times[1:], strict=True))
            found[name, layout] = dict(zip(("training", "validation"), medians, strict=True))
    return found


def _test_metrics(stores: dict[str, str], size: int) -> dict[str, Any]:
    from stoker.training.train import train

    found = {}
    for name, store in stores.items():
        given = {"graph": store, "task": "link", "runs": _SEEDS, "device": "cpu"}
        if outcome := train(given, Path(f"{store} on {size}")):
            found[name] = outcome.summary["runs"]["test_metrics"][_GRAPHS[name][2]]
    return found
