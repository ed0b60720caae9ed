"""One rank's part in `stoker train`. Rank 0 keeps the run's folder and does all the talking."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from stoker.cli.output import print_json, progress, stderr, stdout
from stoker.errors import InputError
from stoker.formats.progress import silent
from stoker.memory import format_size
from stoker.profiler import profile
from stoker.ranks import job_ranks
from stoker.training.device import choose_device, explaining_memory
from stoker.training.history import Epoch, LinkEpoch, RankWork
from stoker.training.job import (
    from_first_rank,
    joined,
    launcher_start_time,
    load_graph,
    require_agreement,
)
from stoker.training.link.batches import LinkPrediction
from stoker.training.link.task import Links
from stoker.training.link.trainer import LinkTrainer
from stoker.training.run import Run
from stoker.training.settings import LINKS_ON_ONE_DEVICE, NO_GRAPH, Settings
from stoker.training.task import NodeClassification
from stoker.training.trainer import Trainer


def train_and_report(
    given: dict[str, Any], machine: Settings, out: Path | None, *, resume: bool, as_json: bool
) -> None:
    """`given` is the settings that the user chose, and `machine` those that concern only speed."""
    device, where = choose_device(machine.device)
    run = None if out is None else Run(out)
    remedy = "lower --batch-size, --fanout or --hidden, or add --amp"
    with joined(machine, device), explaining_memory(remedy), ExitStack() as held:
        saved = from_first_rank("opening the run", lambda: _open(run, resume, held))
        if saved is None and "graph" not in given:
            raise InputError(NO_GRAPH)
        settings = saved.resumed_with(given) if saved else Settings.of(given)
        summary = _train(settings, device, where, run)
        if job_ranks().rank > 0:
            return
    if as_json:
        print_json(summary)
    elif settings.task == "link":
        stdout.print(
            "Test recall@20 {test_recall_at_20:.1%}, against {popular_recall_at_20:.1%} for the "
            "most popular; AUC {test_auc:.3f}; at epoch {best_epoch}".format(**summary)
        )
    else:
        test, val = _percent(summary["test_accuracy"]), _percent(summary["val_accuracy"])
        stdout.print(f"Test accuracy {test}, validation {val}, at epoch {summary['best_epoch']}")


def _open(run: Run | None, resume: bool, held: ExitStack) -> Settings | None:
    """Locks the run, and returns its settings if it is to be continued."""
    if run is None:
        return None
    held.enter_context(run.locked())
    launched = launcher_start_time()
    restarted = launched is not None and run.began_after(launched)
    if restarted or (resume and (run.has_begun or run.has_checkpoint)):
        return run.read_settings()[0]
    run.require_unused()
    return None


def _train(settings: Settings, device: torch.device, where: str, run: Run | None) -> dict[str, Any]:
    first = job_ranks().rank == 0
    task = _task(settings)
    require_agreement(settings.for_all_ranks() | {"the graph": task.shape})
    checkpoint = run and from_first_rank(
        "beginning the run", lambda: run.begin(settings, task.shape)
    )
    _introduce(task, settings, device, where)
    if isinstance(task, LinkPrediction):
        trainer: Trainer = LinkTrainer(task, settings, device, progress)
    else:
        trainer = Trainer(task, settings, device, progress if first else silent)
    _say(f"Plan: {trainer.train.loader.plan}")
    if checkpoint:
        trainer.restore(checkpoint)
        _say(f"Resuming after epoch {len(checkpoint.history.epochs)}")
    history = trainer.history
    with profile() as timed:
        for epoch in trainer.epochs():
            if run and first:
                run.save_epoch(trainer.checkpoint())
            _say(_describe(len(history.epochs), epoch))
    if history.has_stalled(trainer.patience):
        measure = "recall@20" if settings.task == "link" else "accuracy"
        _say(f"Stopping: validation {measure} last rose at epoch {history.best}")
    test = trainer.test()
    if run and first:
        run.finish(trainer.checkpoint(), test)
    if timed.summary()["steps"]:
        _say(str(timed))
        _compare_ranks(history.epochs[-1].ranks)
    return history.summary(test)


def _task(settings: Settings) -> NodeClassification | LinkPrediction:
    if settings.task == "node":
        return NodeClassification(load_graph(settings))
    if job_ranks().size > 1:
        raise InputError(LINKS_ON_ONE_DEVICE)
    return LinkPrediction(Links(load_graph(settings), settings.edge_type), settings.seed)


def _introduce(
    task: NodeClassification | LinkPrediction, settings: Settings, device: torch.device, where: str
) -> None:
    _say(f"{settings.graph}: {task.shape}")
    if isinstance(task, LinkPrediction):
        what, splits, origin = "Edges", task.edges, f", split by --seed {settings.seed}"
    else:
        what, splits = "Labelled nodes", task.nodes
        origin = ", split at random because the graph has no masks" if task.split_at_random else ""
    train, val, test = (f"{split.size(-1):,}" for split in splits.values())
    _say(f"{what}: {train} to train, {val} to validate, {test} to test{origin}")
    if (ranks := job_ranks()).size > 1:
        machines = f" on {len(ranks.machines)} machines" if len(ranks.machines) > 1 else ""
        _say(f"Training {settings.model} with {ranks.size} ranks{machines}, the first on {where}")
        return
    _say(f"Training {settings.model} on {where}")
    if (
        settings.task == "node"
        and device.type == "cuda"
        and (gpus := torch.cuda.device_count()) > 1
    ):
        _say(f"This machine has {gpus} GPUs; --devices all would use them all")


def _describe(number: int, epoch: Epoch | LinkEpoch) -> str:
    score = getattr(epoch, f"val_{epoch.REPORTED[-1]}")
    return (
        f"Epoch {number:3}  loss {epoch.loss:.4f}  validation {_percent(score):>5}  "
        f"{epoch.seconds:.2f} s, {epoch.loader_wait_seconds:.2f} s of it waiting for the loader"
    )


def _compare_ranks(ranks: list[RankWork]) -> None:
    for rank, work in enumerate(ranks if len(ranks) > 1 else []):
        _say(
            f"Rank {rank} in the last epoch: {work.seeds:,} seeds, "
            f"{work.forward_seconds:.2f} s forward, "
            f"{work.loader_wait_seconds:.2f} s waiting for the loader, of which "
            f"{work.exchange_seconds:.2f} s exchanging {format_size(work.exchanged_bytes)}"
        )


def _say(line: str) -> None:
    if job_ranks().rank == 0:
        stderr.print(line)


def _percent(accuracy: float | None) -> str:
    return "unknown" if accuracy is None else f"{accuracy:.1%}"
