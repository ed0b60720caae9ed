"""Whole training steps on the products shape: Stoker against tuned DGL and PyG.

Every contestant trains the same model without dropout, loading and Adam included, and in float32
unless a row says otherwise.
"""

import sys
from typing import Any, NamedTuple

import torch

from benchmarks import machine, peers, workloads
from benchmarks.table import Row, print_table
from stoker._native.engine.core import has_bfloat16_unit

_QUICK: dict[str, Any] = {"warm_up": 5, "steps": 21}
_SLOW: dict[str, Any] = {"warm_up": 2, "steps": 5}
_ROUNDS = 5
_ONCE: dict[str, Any] = {"warm_up": 0, "steps": 2}


class Step(NamedTuple):
    seconds: float
    edges: float
    peak_bytes: int
    flops: float = 0

    def __str__(self) -> str:
        return f"{self.seconds * 1e3:,.0f} ms, {self.edges / 1e3:.0f}k edges"


def run(environment: str, model: str, *, tuned: bool = True, **options: Any) -> Step:
    files = {"store": str(workloads.store("products")), "arrays": str(workloads.products())}
    module = f"benchmarks.step.with_{environment}"
    step = Step(**peers.run(environment, module, files | {"model": model} | options, tuned=tuned))
    print(f"{environment} {model} {options}: {step}", file=sys.stderr)
    return step


def our_steps(model: str) -> dict[str, Step]:
    """With each option, and with none. A shared machine drifts, so they take turns in rounds."""
    options = (
        ["", "gather", "labor"] + ["amp"] * has_bfloat16_unit() + ["last_hop"] * (model == "sage")
    )
    rounds = [
        {name: run("stoker", model, **({name: True} if name else {}), **_QUICK) for name in options}
        for _ in range(_ROUNDS)
    ]
    return {name: sorted(each[name] for each in rounds)[_ROUNDS // 2] for name in options}


def fastest(environment: str, model: str, **options: Any) -> Step:
    """At the better of no workers and one, which on its own keeps up with these steps."""
    return min(run(environment, model, workers=workers, **options) for workers in (0, 1))


def speed_up(measure: str, ours: Step, theirs: Step, target: float) -> Row:
    ratio = theirs.seconds / ours.seconds
    return Row(measure, f"{ratio:.2f}×", f"{target:g}×", ratio >= target)


def share_of_peak(name: str, step: Step, dtype: torch.dtype) -> Row:
    rate, peak = step.flops / step.seconds, machine.flops_per_second(dtype)
    return Row(
        f"{name}: GFLOP/s in {dtype}", f"{rate / 1e9:.0f} of {peak / 1e9:.0f}: {rate / peak:.0%}"
    )


def compare(
    model: str, name: str, length: dict[str, Any], over_dgl: float, over_float32: float
) -> tuple[list[Row], dict[str, Step]]:
    """The rows that both models have, and Stoker's steps."""
    ours = our_steps(model)
    in_place, gathered = ours[""], ours["gather"]
    dgl = min(
        fastest("dgl", model, graphbolt=False, **length),
        run("dgl", model, graphbolt=True, workers=0, **length),
    )
    # The tuned allocator never gives memory back, so PyG's peak is lower without it.
    peak = run("pyg", model, tuned=False, blocks=False, workers=0, **_ONCE).peak_bytes
    peaks = ", ".join(
        f"{size / 2**30:.2f}" for size in (in_place.peak_bytes, gathered.peak_bytes, peak)
    )
    share = in_place.peak_bytes / peak
    rows = [
        Row(f"{name}: Stoker, gather=False", str(in_place)),
        share_of_peak(name, in_place, torch.float32),
        Row(f"{name}: Stoker, gather=True", str(gathered)),
        Row(f"{name}: fastest tuned DGL", str(dgl)),
        speed_up(f"{name}: gather=False against DGL", in_place, dgl, over_dgl),
        Row(f"{name}: peak GiB: gather=False, True, PyG trimmed", peaks),
        Row(f"{name}: peak, gather=False over PyG", f"{share:.2f}", "at most 0.5", share <= 0.5),
    ]
    rows.append(Row(f"{name}: labor=True", str(ours["labor"])))
    if (half := ours.get("amp")) is None:
        return [*rows, Row(f"{name}: autocast", "skipped: this CPU has no bfloat16")], ours
    rows += [
        Row(f"{name}: autocast", str(half)),
        share_of_peak(name, half, torch.bfloat16),
        speed_up(f"{name}: autocast against float32", half, in_place, over_float32),
    ]
    return rows, ours


def against_pyg(model: str, name: str, *, blocks: bool) -> list[Row]:
    """PyG is at its best on CSR blocks where a layer is a sparse product, as attention is not."""
    ours = run("stoker", model, **_QUICK)
    theirs = fastest("pyg", model, blocks=blocks, **_SLOW)
    return [
        Row(f"{name}: Stoker, gather=False", str(ours)),
        Row(f"{name}: tuned PyG, {'CSR blocks' if blocks else 'trim_to_layer'}", str(theirs)),
        Row(f"{name}: Stoker against PyG", f"{theirs.seconds / ours.seconds:.2f}×"),
    ]


def main() -> None:
    sage, steps = compare("sage", "SAGE", _QUICK, over_dgl=2, over_float32=1.8)
    blocks = fastest("pyg", "sage", blocks=True, **_QUICK)
    trimmed = run("pyg", "sage", blocks=False, workers=0, **_SLOW)
    ours, short = steps[""], steps["last_hop"]
    sage += [
        Row("SAGE: fanout 15,10,-1 with last_hop", str(short)),
        speed_up("SAGE: 15,10,-1 against 15,10,5", short, ours, 1),
        Row("SAGE: tuned PyG, trim_to_layer", str(trimmed)),
        Row("SAGE: tuned PyG, CSR blocks", str(blocks)),
        speed_up("SAGE: gather=False against CSR blocks", ours, blocks, 2),
    ]
    gat, _ = compare("gat", "GAT", _SLOW, over_dgl=4, over_float32=1.6)
    others = against_pyg("gatv2", "GATv2", blocks=False) + against_pyg("gin", "GIN", blocks=True)
    print_table(sage + gat + others)


if __name__ == "__main__":
    main()
