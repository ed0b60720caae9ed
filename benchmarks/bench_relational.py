"""`stoker train --labels` on rel-f1: an epoch against the same model on PyG, and its scores.

Name parts to run only those: epoch, scores. The files are rebuilt by RelBench's rules, and are not
its own, so its published scores are only a reference.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import peers, workloads
from benchmarks.table import Row, print_table

F1 = workloads.REAL_GRAPHS / "rel-f1"
# The target column, the metric, RelBench's GNN, and the goal.
TASKS = {
    "driver-dnf": ("did_not_finish", "auroc", 0.726, 0.73),
    "driver-position": ("position", "mae", 4.02, 4.0),
}
EPOCHS = 6  # The first warms up.


def stoker(*arguments: object) -> str:
    return subprocess.check_output(
        [sys.executable, "-m", "stoker", *map(str, arguments)], text=True
    )


def flags_of(task: str) -> dict[str, Any]:
    return {"labels": str(F1 / "tasks" / task), "entity": "driverId", "target": TASKS[task][0]}


def epoch(store: Path) -> Iterator[Row]:
    common = {"epochs": EPOCHS, "path": str(store.with_name("model.pt"))}

    def seconds(environment: str, **arguments: Any) -> float:
        module = f"benchmarks.relational.with_{environment}"
        return float(statistics.median(peers.run(environment, module, common | arguments)[1:]))

    ours = seconds("stoker", flags=flags_of("driver-dnf") | {"graph": str(store)})
    yield Row("An epoch of driver-dnf: Stoker", f"{ours:.2f} s")
    by_workers = {workers: seconds("pyg", trimmed=True, workers=workers) for workers in (0, 1)}
    workers, best = min(by_workers.items(), key=lambda pair: pair[1])
    label = f"PyG, layers trimmed to the rows that are read, {workers} workers"
    yield Row(label, f"{best:.2f} s: {best / ours:.1f}×", "3×", best >= 3 * ours)
    plain = seconds("pyg", trimmed=False, workers=workers)
    yield Row("PyG, untrimmed as in RelBench's example", f"{plain:.2f} s: {plain / ours:.1f}×")


def scores(store: Path) -> Iterator[Row]:
    for task, (_, metric, reference, goal) in TASKS.items():
        flags = [word for name, value in flags_of(task).items() for word in (f"--{name}", value)]
        output = stoker("train", store, *flags, "--runs", 3, "--json", "--out", store.parent / task)
        runs = json.loads(output)["runs"]
        test, val = runs["test_metrics"][metric], runs["val_metrics"][metric]
        result = f"{test['mean']:.3f} ± {test['std']:.3f}; validation {val['mean']:.3f}"
        met = test["mean"] <= goal if metric == "mae" else test["mean"] >= goal
        yield Row(
            f"{task}, test {metric.upper()} (RelBench's GNN {reference})", result, f"{goal}", met
        )


PARTS = {"epoch": epoch, "scores": scores}


def main(parts: list[str]) -> list[Row]:
    if not F1.exists():
        return [Row("rel-f1", f"skipped: not under {workloads.REAL_GRAPHS}")]
    with TemporaryDirectory() as folder:
        store = Path(folder) / "f1.stoker"
        stoker("import", F1 / "db", "--until", "2010-01-01", "--out", store)
        return [row for name in parts for row in PARTS[name](store)]


if __name__ == "__main__":
    print_table(main(sys.argv[1:] or [*PARTS]))
