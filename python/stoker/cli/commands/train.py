"""`stoker train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stoker.cli.lifetime import heavy_imports
from stoker.cli.output import print_json, progress, stderr, stdout
from stoker.cli.ranks import relaunch
from stoker.runtime.errors import InputError
from stoker.store.parts import is_partition
from stoker.store.storage import DTYPES, LAYOUTS, LOCATIONS
from stoker.training.settings import (
    LABEL_KINDS,
    METRICS,
    MODELS,
    NO_GRAPH,
    Settings,
    given_settings,
)
from stoker.training.tasks import TASKS

app = typer.Typer()


def _setting(name: str, meaning: str, metavar: str, default: str | None = None) -> Any:
    """A flag that is None unless given, so that a resumed run can keep its own value."""
    if default is None:
        default = "automatic" if (value := getattr(Settings, name)) is None else value
    return typer.Option(help=f"{meaning}  [default: {default}]", metavar=metavar)


def _of_labels(meaning: str, metavar: str) -> Any:
    return typer.Option(help=meaning, metavar=metavar)


@app.command()
def train(
    context: typer.Context,
    graph: Annotated[
        str | None,
        typer.Argument(
            metavar="GRAPH", help="A store, a folder of parts, demo, cora, citeseer or pubmed."
        ),
    ] = None,
    task: Annotated[
        str | None, _setting("task", "What to predict; --labels implies the last.", "|".join(TASKS))
    ] = None,
    edge_type: Annotated[
        str | None, _setting("edge_type", "The edges to predict.", "RELATION", "the only type")
    ] = None,
    labels: Annotated[
        str | None,
        _of_labels("Labels with times: a table, or a folder of train, val and test.", "PATH"),
    ] = None,
    entity: Annotated[str | None, _of_labels("Their column with a table's key.", "COL")] = None,
    target: Annotated[str | None, _of_labels("Their column to predict, or several.", "COL")] = None,
    time: Annotated[
        str | None, _of_labels("Their column of times, if several could be.", "COL")
    ] = None,
    entity_table: Annotated[
        str | None, _of_labels("The table, if --entity does not name its key.", "TABLE")
    ] = None,
    time_format: Annotated[
        str | None, _of_labels("How their times are written, as for import.", "FORMAT")
    ] = None,
    missing: Annotated[
        str | None, _of_labels("What marks an unknown target, as for import.", "TEXT,…")
    ] = None,
    drop: Annotated[
        str | None, _of_labels("Tables or columns that the model must not see.", "TABLE.COL,…")
    ] = None,
    keep: Annotated[
        str | None, _of_labels("Those that only seem to give the target away.", "TABLE.COL,…")
    ] = None,
    label_kind: Annotated[
        str | None,
        _setting("label_kind", "What y or --target holds.", "|".join(LABEL_KINDS), "as imported"),
    ] = None,
    by_time: Annotated[
        bool | None,
        typer.Option(
            "--by-time/--no-by-time",
            help="Predict later edges from earlier ones.  [default: if imported with --time]",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        _setting("metric", "Chooses the best epoch.", "|".join(METRICS), "suits the labels"),
    ] = None,
    class_weights: Annotated[
        str | None,
        _setting("class_weights", "Weigh rare classes as much as others.", "balanced", "none"),
    ] = None,
    model: Annotated[
        str | None, _setting("model", "The kind of layer; mlp sees no edges.", "|".join(MODELS))
    ] = None,
    fanout: Annotated[
        str | None,
        _setting(
            "fanout",
            "Neighbours per hop, and so the layers; -1 is all.",
            "N,N,…",
            "15,10,5; for links 10,5, or by time 32; for databases 32,16",
        ),
    ] = None,
    labor: Annotated[
        bool | None,
        typer.Option("--labor", help="Have nodes agree on common neighbours, for smaller batches."),
    ] = None,
    batch_size: Annotated[
        int | None,
        _setting("batch_size", "Seeds per step on each rank.", "N", "1024; for databases 512"),
    ] = None,
    accumulate: Annotated[int | None, _setting("accumulate", "Steps per update.", "N")] = None,
    hidden: Annotated[
        int | None,
        _setting(
            "hidden", "Width of the hidden layers.", "N", "256; for links 64; for databases 64"
        ),
    ] = None,
    heads: Annotated[int | None, _setting("heads", "GAT's heads, which share it.", "N")] = None,
    dropout: Annotated[
        float | None,
        _setting("dropout", "Dropout probability.", "P", "0.5; for links 0.2; for databases 0.2"),
    ] = None,
    lr: Annotated[
        float | None, _setting("lr", "Adam's learning rate.", "RATE", "0.003; for links 0.005")
    ] = None,
    weight_decay: Annotated[
        float | None, _setting("weight_decay", "Adam's L2 penalty, such as 5e-4.", "RATE")
    ] = None,
    epochs: Annotated[
        int | None, _setting("epochs", "The most epochs.", "N", "20, or enough for 1,000 steps")
    ] = None,
    patience: Annotated[
        int | None,
        _setting("patience", "Stop after so many epochs with no gain.", "N"),
    ] = None,
    seed: Annotated[int | None, _setting("seed", "Fixes weights, order and samples.", "N")] = None,
    runs: Annotated[
        int | None, _setting("runs", "Train with so many seeds, for a mean and deviation.", "N")
    ] = None,
    amp: Annotated[bool | None, typer.Option("--amp", help="Compute in half precision.")] = None,
    tf32: Annotated[
        bool | None,
        typer.Option("--tf32/--no-tf32", help="On a GPU, multiply in TF32.  [default: on]"),
    ] = None,
    capture: Annotated[
        bool | None,
        typer.Option(
            "--capture/--no-capture", help="On a GPU, replay steps as a CUDA graph.  [default: on]"
        ),
    ] = None,
    root: Annotated[
        str | None, _setting("root", "Where cora, citeseer and pubmed are kept.", "DIR")
    ] = None,
    steps: Annotated[
        int | None, _setting("steps", "End each pass after so many batches.", "N", "all")
    ] = None,
    device: Annotated[
        str | None, _setting("device", "Where to train.", "auto|cpu|cuda[:N]")
    ] = None,
    devices: Annotated[
        str | None,
        _setting("devices", "Start a rank per GPU, or N on the CPU.", "all|N", "1, or one a part"),
    ] = None,
    threads: Annotated[int | None, _setting("threads", "The loader's threads.", "N")] = None,
    prefetch: Annotated[int | None, _setting("prefetch", "Batches made ahead.", "N")] = None,
    memory: Annotated[
        str | None, _setting("memory", "Host memory for the graph, such as 8GiB.", "SIZE")
    ] = None,
    gpu_memory: Annotated[
        str | None, _setting("gpu_memory", "The same on the GPU.", "SIZE")
    ] = None,
    dtype: Annotated[
        str | None, _setting("dtype", "How to store the features.", "|".join(DTYPES), "as they are")
    ] = None,
    location: Annotated[
        str | None, _setting("location", "Where to keep them.", "|".join(LOCATIONS))
    ] = None,
    cache: Annotated[
        str | None, _setting("cache", "Room one tier up for their most visited rows.", "SIZE")
    ] = None,
    layout: Annotated[
        str | None, _setting("layout", "How ranks share them.", "|".join(LAYOUTS))
    ] = None,
    block_rows: Annotated[int | None, _setting("block_rows", "Rows dealt at a time.", "N")] = None,
    balance_threshold: Annotated[
        float | None,
        _setting("balance_threshold", "Re-deal seeds if a rank idles this much.", "SHARE", "never"),
    ] = None,
    timeout: Annotated[
        float | None, _setting("timeout", "The longest wait for another rank.", "SECONDS")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TOML file of these flags; typed ones win."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The folder for the run.  [default: a new one in runs/]"),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Train a model to predict labels of nodes or of a database's rows, or edges, and test it."""
    given = given_settings(config, context.params)
    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the run to continue")
    if "graph" not in given and not resume:
        raise InputError(NO_GRAPH)
    machine = Settings.of_the_machine(given)
    # No rank is started for a task that would refuse it.
    if not resume and ("task" in given or is_partition(str(given["graph"]))):
        with heavy_imports():
            from stoker.training.train import new_settings

        new_settings(given)
    if out and "graph" not in given:
        with heavy_imports():
            from stoker.training.run.folder import recorded_graph

        relaunch(context, machine, recorded_graph(out))
    else:
        relaunch(context, machine, str(given["graph"]))

    with heavy_imports():
        from stoker.training import train as library

    outcome = library.train(given, out, resume=resume, note=stderr.print, progress=progress)
    if outcome and as_json:
        print_json(outcome.summary | ({} if out else {"run": str(outcome.folder)}))
    elif outcome:
        stdout.print(outcome.headline)
