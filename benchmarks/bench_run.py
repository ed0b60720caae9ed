"""Unchanged PyG scripts with and without `stoker run`, and the sizes from which it takes a layer.

python -m benchmarks.bench_run [SCRIPT... | layers]

A script's time is that of the whole command, less that of importing PyG.
"""

import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peers import ROOT, python_of
from benchmarks.table import Row, print_table
from benchmarks.workloads import REAL_GRAPHS

_SEEDS = range(3)
_TOLERANCE = 0.02  # between the two means of a score


class Script(NamedTuple):
    data: str
    plain: str = "pyg"
    """The environment for the run without Stoker: its own, unless the script needs pyg-lib."""
    launcher: tuple[str, ...] = ()


_SCRIPTS = {
    "node": Script("facebook-pages"),
    "link": Script("wiki-vote/Wiki-Vote.txt"),
    "typed": Script("movielens-small"),
    "temporal": Script("college-msg/CollegeMsg.txt.gz"),
    "with_lightning": Script("planetoid"),
    "graphs": Script("humloc", "stoker"),
    "ddp": Script(
        "acm-heco", launcher=("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    ),
    "custom": Script("tolokers/tolokers.npz", "stoker"),
}


class Outcome(NamedTuple):
    metric: str
    score: float
    seconds: float


def _run(command: list[Any]) -> Outcome:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    for line in done.stderr.splitlines():
        if line.startswith("stoker") and "took over" in line:
            print(line, file=sys.stderr)
    _, metric, score = done.stdout.split()[-3:]
    return Outcome(metric, float(score), seconds)


def compare(name: str, scratch: Path) -> Row:
    script = _SCRIPTS[name]
    starts = [str(python_of(script.plain))], [sys.executable, "-m", "stoker", "run"]
    sides: list[list[Outcome]] = [[], []]
    for seed in _SEEDS:
        for side, start in enumerate(starts):
            data = REAL_GRAPHS / script.data
            if script.data == "planetoid":  # PyG writes there, in its own version's way.
                data = _writable_copy(data, scratch / f"{side}-{seed}")
            file = ROOT / "examples" / "unchanged" / f"{name}.py"
            sides[side].append(_run([*start, *script.launcher, file, data, "--seed", seed]))
    means = [statistics.mean(each.score for each in side) for side in sides]
    plain, stoker = map(_described, sides, (script.plain, "stoker"))
    return Row(
        f"`{name}.py`, test {sides[0][0].metric}",
        f"{stoker}; without Stoker {plain}",
        f"within {_TOLERANCE}",
        abs(means[0] - means[1]) <= _TOLERANCE,
    )


def _writable_copy(source: Path, copy: Path) -> Path:
    for file in filter(Path.is_file, source.rglob("*")):
        (target := copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return copy


@cache
def _import_seconds(environment: str) -> float:
    """The two environments have different builds of torch, which start a second apart."""
    command = [str(python_of(environment)), "-Wignore", "-c", "import torch_geometric"]
    return min(timeit.repeat(lambda: subprocess.run(command, check=True), number=1, repeat=2))


def _described(outcomes: list[Outcome], environment: str) -> str:
    scores = [each.score for each in outcomes]
    seconds = statistics.median(each.seconds for each in outcomes) - _import_seconds(environment)
    mean = statistics.mean(scores)
    return f"{mean:.3f} ({min(scores):.3f} to {max(scores):.3f}) in {seconds:.1f} s"


def layers() -> Iterator[Row]:
    """Forward and backward at the least size that is taken over, and at 8 times that."""
    import torch
    from torch_geometric.nn.models import MLP

    import stoker
    from stoker.accelerating.layers import LEAST_WORK

    def gain(kind: Any, edges: int, width: int) -> float:
        x = torch.randn(edges // 2, width, requires_grad=True)
        inputs = [x, torch.randint(len(x), (2, edges))]
        if kind.__name__ == "GINConv":
            layer = kind(MLP([width] * 3, norm=None))
        elif kind.__name__ == "RGCNConv":
            layer = kind(width, width, num_relations=4)
            inputs.append(torch.randint(4, [edges]))
        else:
            layer = kind(width, width)

        def seconds() -> float:
            return min(timeit.repeat(lambda: layer(*inputs).sum().backward(), number=1, repeat=2))

        def ratio() -> float:
            plain = seconds()
            with redirect_stderr(io.StringIO()), stoker.accelerate():
                return plain / seconds()

        return statistics.median(ratio() for _ in range(7))

    for kind, least in LEAST_WORK.items():
        for work in (least, 8 * least):
            gains = [gain(kind, -(-work // width), width) for width in (16, 64, 256)]
            yield Row(
                f"`{kind.__name__}`, {work:,} edges times features, at widths 16, 64 and 256",
                ", ".join(f"{each:.1f}×" for each in gains),
                "no slower",
                min(gains) >= 0.95,
            )


def main(wanted: list[str]) -> None:
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in wanted or [*_SCRIPTS, "layers"]:
            rows += layers() if name == "layers" else [compare(name, Path(scratch))]
    print_table(rows)


if __name__ == "__main__":
    main(sys.argv[1:])
