"""`stoker tune`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stoker.cli.lifetime import heavy_imports
from stoker.cli.output import print_json, print_table, stderr, stdout
from stoker.cli.ranks import on_devices
from stoker.runtime.atomic import check_destination, staged_file
from stoker.runtime.errors import InputError
from stoker.training.job.parts import require_whole
from stoker.training.settings import Settings, given_settings

if TYPE_CHECKING:
    from stoker.speed.search import Trial
    from stoker.speed.tuning import Tuning

app = typer.Typer()

_OUT = Path("stoker.toml")
_MAKER = "stoker tune"


@app.command()
def tune(
    context: typer.Context,
    graph: Annotated[str, typer.Argument(metavar="GRAPH", help="As for `stoker train`.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"The TOML file to write.  [default: {_OUT}]"),
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="How long to search.")] = 300,
    target_accuracy: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE|auto",
            help="Also try what changes results, to reach this soonest; auto is nearly what the "
            "given settings reach.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The settings to start from, such as the model."),
    ] = None,
    root: Annotated[str | None, typer.Option(metavar="DIR", help="As for train.")] = None,
    device: Annotated[
        str | None, typer.Option(metavar="auto|cpu|cuda[:N]", help="As for train.")
    ] = None,
    devices: Annotated[str | None, typer.Option(metavar="all|N", help="As for train.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="As for train.")] = None,
    gpu_memory: Annotated[str | None, typer.Option(metavar="SIZE", help="As for train.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Find the settings that train fastest here, and write them for `stoker train --config`."""
    start = Settings(**given_settings(config, context.params))
    require_whole(start.graph, "`stoker tune`")
    if start.task != "node":
        raise InputError(
            f"--config asks for the {start.task} task, but only node classification can be tuned"
        )
    if not 0 < budget < math.inf:
        raise InputError(f"--budget is {budget:g}, but must be a positive number of seconds")
    target = _target_of(target_accuracy)
    if out is None and _OUT.exists():
        raise InputError(f"{_OUT} exists; give --out {_OUT} to replace it, or another name")
    out = out or _OUT
    check_destination(out, [".toml"])
    plot = out.with_suffix(".png")
    if target_accuracy is not None and plot.exists() and _MAKER.encode() not in plot.read_bytes():
        raise InputError(f"the plot would replace {plot}, which is not tune's; give another --out")

    with heavy_imports():
        from stoker.runtime.ranks import job_ranks
        from stoker.speed import tuning
        from stoker.training.job.device import matmul_precision
        from stoker.training.job.rank import load_graph

    def report(trial: "Trial") -> None:
        if job_ranks().rank == 0:
            stderr.print(f"{_result(trial)}: {tuning.describe(trial.settings, start)}")

    with on_devices(context, start) as chosen, matmul_precision(start, chosen):
        found = tuning.tune(load_graph(start), start, chosen, budget, target, report)
        if job_ranks().rank > 0:
            return
    with staged_file(out) as file:
        file.write_text(tuning.as_toml(found.best.settings), encoding="utf-8")
    if target_accuracy is not None:
        with staged_file(plot) as file:
            figure = tuning.plot_trade_off(found)
            figure.savefig(file, format="png", metadata={"Software": _MAKER})
    if not found.complete:
        stderr.print("Time ran out with settings left to try; a larger --budget would try them")
    if as_json:
        print_json(_document(found))
        return
    for title, trials in (
        (f"To the target, {found.target or 0:.1%}", found.accuracy_trials),
        ("Per step", found.speed_trials),
    ):
        ordered = sorted(trials, key=lambda trial: trial.seconds)
        if rows := [(_result(t), tuning.describe(t.settings, start)) for t in ordered]:
            print_table((title, "Settings"), rows)
    written = out if target_accuracy is None else f"{out} and {plot}"
    stdout.print(f"Chose: {tuning.describe(found.best.settings, start)}. Wrote {written}")
    stdout.print(tuning.as_command(found.best.settings))


def _target_of(text: str | None) -> float | Literal["auto"] | None:
    if text is None:
        return None
    if text == "auto":
        return "auto"
    with suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    raise InputError(f"--target-accuracy is {text:.40}, but must be a share such as 0.85, or auto")


def _result(trial: "Trial") -> str:
    if trial.problem:
        return f"failed ({trial.problem})"
    if not trial.curve:
        return f"{1000 * trial.seconds:.1f} ms"
    missed = ", stopped" if math.isinf(trial.seconds) else ""
    return f"{trial.accuracy:.1%} in {trial.curve[-1][0]:.2f} s{missed}"


def _document(found: "Tuning") -> dict[str, Any]:
    from stoker.speed.tuning import as_command, changes

    def entry(trial: "Trial") -> dict[str, Any]:
        seconds = trial.seconds if math.isfinite(trial.seconds) else None
        settings = changes(trial.settings, found.start)
        return {"settings": settings, "seconds": seconds, "problem": trial.problem or None}

    return entry(found.best) | {
        "command": as_command(found.best.settings),
        "target_accuracy": found.target,
        "complete": found.complete,
        "speed_trials": [entry(trial) for trial in found.speed_trials],
        "accuracy_trials": [entry(t) | {"val_accuracy": t.accuracy} for t in found.accuracy_trials],
    }
