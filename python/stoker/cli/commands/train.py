"""`stoker train`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stoker.cli.output import print_json, progress, stderr, stdout
from stoker.errors import InputError
from stoker.training.history import Epoch
from stoker.training.settings import DTYPES, LOCATIONS, MODELS, NAMES, Settings, read_config

if TYPE_CHECKING:
    from stoker.training.run import Run
    from stoker.training.task import NodeClassification

app = typer.Typer()


def _setting(name: str, meaning: str, metavar: str, default: str | None = None) -> Any:
    """A flag that is None unless given, so that a resumed run can keep its own value."""
    if default is None:
        default = "automatic" if (value := getattr(Settings, name)) is None else value
    return typer.Option(help=f"{meaning}  [default: {default}]", metavar=metavar)


@app.command()
def train(
    context: typer.Context,
    graph: Annotated[
        str | None,
        typer.Argument(metavar="GRAPH", help="A store, demo, cora, citeseer or pubmed."),
    ] = None,
    model: Annotated[str | None, _setting("model", "The kind of layer.", "|".join(MODELS))] = None,
    fanout: Annotated[
        str | None,
        _setting("fanout", "Neighbours per hop, and so the layers; -1 is all.", "N,N,…", "15,10,5"),
    ] = None,
    batch_size: Annotated[int | None, _setting("batch_size", "Seeds per step.", "N")] = None,
    hidden: Annotated[int | None, _setting("hidden", "Width of the hidden layers.", "N")] = None,
    heads: Annotated[int | None, _setting("heads", "GAT's heads, which share it.", "N")] = None,
    dropout: Annotated[float | None, _setting("dropout", "Dropout probability.", "P")] = None,
    lr: Annotated[float | None, _setting("lr", "Adam's learning rate.", "RATE")] = None,
    epochs: Annotated[
        int | None, _setting("epochs", "The most epochs.", "N", "20, or enough for 100 steps")
    ] = None,
    patience: Annotated[
        int | None,
        _setting("patience", "Stop after so many epochs with no gain.", "N", "3, or 20 steps"),
    ] = None,
    seed: Annotated[int | None, _setting("seed", "Fixes weights, order and samples.", "N")] = None,
    amp: Annotated[bool | None, typer.Option("--amp", help="Compute in half precision.")] = None,
    root: Annotated[
        str | None, _setting("root", "Where cora, citeseer and pubmed are kept.", "DIR")
    ] = None,
    steps: Annotated[
        int | None, _setting("steps", "End each pass after so many batches.", "N", "all")
    ] = None,
    device: Annotated[
        str | None, _setting("device", "Where to train.", "auto|cpu|cuda[:N]")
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
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TOML file of these flags; typed ones win."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A folder for checkpoints and metrics.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Train a model to classify a graph's nodes, and report its accuracy."""
    given = read_config(config) if config else {}
    given |= {name: context.params[name] for name in NAMES if context.params[name] is not None}
    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the run to continue")

    from stoker.training.device import explaining_memory
    from stoker.training.run import Run

    run = None if out is None else Run(out)
    remedy = "lower --batch-size, --fanout or --hidden, or add --amp"
    with run.locked() if run else nullcontext(), explaining_memory(remedy):
        summary = _train(_settings(given, run, resume), run)
    if as_json:
        print_json(summary)
    else:
        test, val = _percent(summary["test_accuracy"]), _percent(summary["val_accuracy"])
        stdout.print(f"Test accuracy {test}, validation {val}, at epoch {summary['best_epoch']}")


def _settings(given: dict[str, Any], run: "Run | None", resume: bool) -> Settings:
    if run and resume and (run.has_begun or run.has_checkpoint):
        return run.read_settings()[0].resumed_with(given)
    if "graph" not in given:
        raise InputError("name a GRAPH: the path of a store, or demo, cora, citeseer or pubmed")
    if run:
        run.require_unused()
    return Settings(**given)


def _train(settings: Settings, run: "Run | None") -> dict[str, Any]:
    from stoker import datasets
    from stoker.training.device import choose_device
    from stoker.training.task import NodeClassification
    from stoker.training.trainer import Trainer

    device, where = choose_device(settings.device)
    task = NodeClassification(datasets.load(settings.graph, settings.root))
    if run:
        run.begin(settings, task.shape)
    _introduce(task, settings, where)
    trainer = Trainer(task, settings, device, progress)
    stderr.print(f"Plan: {trainer.train.loader.plan}")
    if run and run.has_checkpoint:
        trainer.restore(run.read_checkpoint())
        stderr.print(f"Resuming after epoch {len(trainer.history.epochs)}")
    for epoch in trainer.epochs():
        if run:
            run.save_epoch(trainer.checkpoint())
        stderr.print(_describe(len(trainer.history.epochs), epoch))
    if trainer.history.has_stalled(trainer.patience):
        stderr.print(f"Stopping: validation accuracy last rose at epoch {trainer.history.best}")
    test = trainer.test()
    if run:
        run.finish(trainer.checkpoint(), test)
    return trainer.history.summary(test)


def _introduce(task: "NodeClassification", settings: Settings, where: str) -> None:
    stderr.print(f"{settings.graph}: {task.shape}")
    train, val, test = (f"{len(nodes):,}" for nodes in task.nodes.values())
    origin = ", split at random because the graph has no masks" if task.split_at_random else ""
    stderr.print(f"Labelled nodes: {train} to train, {val} to validate, {test} to test{origin}")
    stderr.print(f"Training {settings.model} on {where}")


def _describe(number: int, epoch: Epoch) -> str:
    return (
        f"Epoch {number:3}  loss {epoch.loss:.4f}  validation {_percent(epoch.val_accuracy):>5}  "
        f"{epoch.seconds:.2f} s, {epoch.loader_wait_seconds:.2f} s of it waiting for the loader"
    )


def _percent(accuracy: float | None) -> str:
    return "unknown" if accuracy is None else f"{accuracy:.1%}"
