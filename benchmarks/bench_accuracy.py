"""Seconds of training to a fixed validation accuracy: DGL's recipe against Stoker's choices.

Name graphs to run only those: facebook, products.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import peers, workloads
from benchmarks.table import Row, print_table
from stoker._native.engine.core import has_bfloat16_unit
from stoker.training.settings import Settings

# From examples/pytorch/graphsage/node_classification.py at DGL's commit 1cd92f0. The fanout here
# starts at the seeds.
STANDARD: dict[str, Any] = {
    "fanout": [5, 10, 15],
    "batch_size": 1024,
    "lr": 0.001,
    "weight_decay": 5e-4,
    "dropout": 0.5,
    "amp": False,
    "labor": False,
    "dtype": None,
}
CHOICES: dict[str, dict[str, Any]] = {
    "--amp": {"amp": True},
    "--labor": {"labor": True},
    "a last hop of -1": {"fanout": [5, 10, -1]},
}
GRAPHS = {
    "facebook": (workloads.facebook_pages, 0.93),
    "products": (lambda: (workloads.store("products"), workloads.products()), 0.95),
}
_TUNING_SECONDS = 100


def recipe_of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name, 0) for name in STANDARD}


def tuned(store: Path, target: float) -> tuple[dict[str, Any], str]:
    """The recipe that `stoker tune` finds, and its flags."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "stoker", "tune", str(store), "--device", "cpu", "--json"]
        command += ["--target-accuracy", str(target), "--budget", str(_TUNING_SECONDS)]
        found = json.loads(subprocess.check_output(command, cwd=folder))["settings"]
    chosen = {k: v for k, v in found.items() if k.replace("-", "_") in STANDARD}
    settings = Settings("", **{name.replace("-", "_"): value for name, value in chosen.items()})
    return recipe_of(settings), ", ".join(f"{name} {value}" for name, value in chosen.items())


def compare(name: str) -> Iterator[Row]:
    make, target = GRAPHS[name]
    if (files := make()) is None:
        yield Row(name, f"skipped: not under {workloads.REAL_GRAPHS}")
        return
    task = {"store": str(files[0]), "arrays": str(files[1]), "target": target}

    def run(environment: str, recipe: dict[str, Any]) -> tuple[float, str]:
        module, arguments = f"benchmarks.accuracy.with_{environment}", task | recipe
        runs = [peers.run(environment, module, arguments | {"workers": 0})]
        counts = runs[0]["counts"]
        if environment == "dgl":
            runs.append(
                peers.run(environment, module, arguments | {"workers": 1, "counts": counts})
            )
        seconds = min(each["seconds"] or math.inf for each in runs)
        steps = f"{statistics.median(counts)} steps ({min(counts)} to {max(counts)})"
        print(f"{name} {environment} {recipe}: {seconds:.2f} s, {steps}", file=sys.stderr)
        return seconds, f"{seconds:.2f} s, {steps}"

    standard, result = run("dgl", STANDARD)
    yield Row(f"{name} to {target:.0%}: DGL, its standard recipe", result)

    if math.isinf(standard):
        return

    def row(label: str, environment: str, recipe: dict[str, Any], wanted: float = 0) -> Row:
        seconds, result = run(environment, recipe)
        verdict = (f"{wanted:g}×", standard / seconds >= wanted) if wanted else ("", None)
        return Row(f"{name}: {label}", f"{result}: {standard / seconds:.1f}×", *verdict)

    yield row("Stoker, the same recipe", "stoker", STANDARD)
    for label, change in CHOICES.items():
        if has_bfloat16_unit() or "amp" not in change:
            yield row(f"the same with {label}", "stoker", STANDARD | change)
    yield row("`stoker train`'s defaults", "stoker", recipe_of(Settings("")))
    recipe, flags = tuned(files[0], target)
    yield row(f"tuned ({flags})", "stoker", recipe, 4)
    yield row("DGL with the tuned fanout, batch size and rate", "dgl", recipe)


if __name__ == "__main__":
    print_table([row for name in sys.argv[1:] or GRAPHS for row in compare(name)])
