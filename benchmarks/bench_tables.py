"""Tables: gathers, the cache, shards, and the tuner.

Name parts to run only those: host, cache, shards, tuner.
"""

import itertools
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import stoker
from benchmarks import peers, workloads
from benchmarks.table import Row, print_table
from benchmarks.workloads import BATCH_SIZE, FANOUTS
from stoker.runtime.ranks import ALONE
from stoker.speed.gathers import measure_gathers
from stoker.speed.knobs import speed_knobs
from stoker.speed.trials import Trials
from stoker.speed.tuning import describe, tune
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodePrediction

CPU = torch.device("cpu")


def last_json(command: list[str]) -> Any:
    output = subprocess.check_output(command, cwd=peers.ROOT, text=True)
    return json.loads(output[output.index("{") :])


def host() -> Iterator[Row]:
    widths = [32, 64, 128, 256, 512, 1024]
    for each in measure_gathers(
        "host", ["replicated"], ["float32"], widths, size=1 << 30, gpu=None, ranks=ALONE
    ):
        assert each.index_select_gb_per_second and each.index_select_reused_gb_per_second
        fresh = each.gb_per_second / each.index_select_gb_per_second
        reused = each.gb_per_second / each.index_select_reused_gb_per_second
        result = (
            f"{each.gb_per_second:.1f} GB/s: {fresh:.1f}× index_select, {reused:.2f}× with out="
        )
        yield Row(
            f"Host gather, width {each.width}", result, "2× and 1×", fresh >= 2 and reused >= 1
        )


def cache(epochs: int = 2) -> Iterator[Row]:
    graph = stoker.open(workloads.store("products"))
    seeds, rows = graph.nodes.attributes["train_mask"], graph.num_nodes // 10
    graph.nodes.attributes = {}
    loader = stoker.NeighborLoader(
        graph, FANOUTS, seeds, batch_size=BATCH_SIZE, shuffle=True, seed=0
    )
    loader.data.x = table = stoker.Table(torch.zeros(graph.num_nodes, 1), "disk", cache=4 * rows)
    loader([0])  # Fills the cache, from trial batches that are in no epoch.
    del loader.data.x
    visits = np.zeros(graph.num_nodes, np.int64)
    for batch in itertools.chain.from_iterable(itertools.repeat(loader, epochs)):
        visits[batch.n_id.numpy()] += 1
    assert table.cache
    hits, best = visits[table.cache.ids.numpy()].sum(), np.sort(visits)[-rows:].sum()
    result = f"{hits / visits.sum():.1%} of reads, at best {best / visits.sum():.1%}"
    yield Row("Cache of 10% of the rows", f"{result}: {hits / best:.1%}", "90%", hits >= 0.9 * best)


def shards() -> Iterator[Row]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4"]
    found = last_json(
        [*launcher, "-m", "benchmarks.tables.shards", str(workloads.store("products", 0.25))]
    )
    held, served = max(found["held"]), found["served"]
    yield Row("Four ranks: features held by each", f"{held:.1%} at most", "30%", held <= 0.3)
    spread = max(served) / min(served) - 1
    yield Row("Rows served per rank, ids by degree", f"within {spread:.1%}", "5%", spread <= 0.05)


def tuner() -> Iterator[Row]:
    """A light model on features that do not fit their budget, so that the settings matter."""
    graph = stoker.open(workloads.store("products", 0.05))
    start = Settings("", fanout=(10, 5), batch_size=256, hidden=64, memory="56MiB")
    chosen = tune(graph, start, CPU, budget=300).best.settings
    sweep = [start]
    for knob in speed_knobs(graph, start, CPU):
        sweep = [replace(each, **change) for each in sweep for change in knob(each) or [{}]]
    trials = Trials(NodePrediction(graph, start), CPU)
    seconds = {each: trials.step_time(each).seconds for each in sweep}
    # The least of many noisy readings flatters its settings, so the finalists are measured afresh.
    best = min(seconds, key=seconds.__getitem__)
    rounds = [[trials.step_time(each).seconds for each in (chosen, best)] for _ in range(3)]
    ours, theirs = (1000 * statistics.median(column) for column in zip(*rounds, strict=True))
    result = f"{ours:.0f} ms ({describe(chosen, start)}); best of {len(sweep)} {theirs:.0f} ms"
    result += f", worst {1000 * max(seconds.values()):.0f} ms"
    yield Row("The tuner's choice", result, "within 10%", chosen == best or ours <= 1.1 * theirs)


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    part.__name__: part for part in (host, cache, shards, tuner)
}

if __name__ == "__main__":
    print_table([row for name in sys.argv[1:] or PARTS for row in PARTS[name]()])
