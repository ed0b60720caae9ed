"""One rank's part in `stoker train`. Rank 0 keeps the run's folder and does all the talking."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from stoker.cli.output import print_json, progress, stderr, stdout
from stoker.graph import Graph
from stoker.report.profiled import profile
from stoker.runtime.errors import InputError
from stoker.runtime.memory import format_size
from stoker.runtime.progress import silent
from stoker.runtime.ranks import job_ranks
from stoker.training.checkpoint import Checkpoint
from stoker.training.destinations import local_path, new_folder
from stoker.training.device import choose_device, explaining_memory
from stoker.training.fingerprint import Fingerprint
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
from stoker.training.record import Record
from stoker.training.run import Run
from stoker.training.scaling import Scalings, fit_scalings, scaled
from stoker.training.settings import LINKS_ON_ONE_DEVICE, NO_GRAPH, Settings
from stoker.training.stopping import has_stalled
from stoker.training.task import NodeClassification
from stoker.training.trainer import Trainer

Task = NodeClassification | LinkPrediction

# A checkpoint after every epoch would add a third to a small run, whose user asked for none.
_SECONDS_BETWEEN_UNASKED_CHECKPOINTS = 10


class _Opened(NamedTuple):
    """A run that rank 0 has locked, with what it holds if it is to be continued."""

    run: Run
    record: Record | None = None
    checkpoint: Checkpoint | None = None


def train_and_report(
    given: dict[str, Any], machine: Settings, out: Path | None, *, resume: bool, as_json: bool
) -> None:
    """`given` is the settings that the user chose, and `machine` those that concern only speed."""
    device, where = choose_device(machine.device)
    remedy = "lower --batch-size, --fanout or --hidden, or add --amp"
    with joined(machine, device), explaining_memory(remedy), ExitStack() as held:
        opened = from_first_rank("opening the run", lambda: _open(out, given, resume, held))
        if opened.record is None and "graph" not in given:
            raise InputError(NO_GRAPH)
        settings = (
            opened.record.settings.resumed_with(given) if opened.record else Settings.of(given)
        )
        graph = load_graph(settings, download=opened.record is None or "root" in given)
        summary = _train(graph, settings, device, where, opened)
        _say(f"The run is in {opened.run.folder}")
        if job_ranks().rank > 0:
            return
    if as_json:
        print_json(summary if out else summary | {"run": str(opened.run.folder)})
    elif settings.task == "link":
        stdout.print(
            "Test recall@20 {test_recall_at_20:.1%}, against {popular_recall_at_20:.1%} for the "
            "most popular; AUC {test_auc:.3f}; at epoch {best_epoch}".format(**summary)
        )
    else:
        test, val = _percent(summary["test_accuracy"]), _percent(summary["val_accuracy"])
        stdout.print(f"Test accuracy {test}, validation {val}, at epoch {summary['best_epoch']}")


def _open(out: Path | None, given: dict[str, Any], resume: bool, held: ExitStack) -> _Opened:
    launched = launcher_start_time()
    if out:
        run = Run(local_path(out))
    else:
        folder = held.enter_context(new_folder(given["graph"], launched))
        run = Run(folder, _SECONDS_BETWEEN_UNASKED_CHECKPOINTS)
    held.enter_context(run.locked())
    restarted = launched is not None and run.began_after(launched)
    if restarted or (resume and (run.has_begun or run.has_checkpoint)):
        record = run.read_record()
        run.require_resumable()
        return _Opened(run, record, run.read_checkpoint() if run.has_checkpoint else None)
    run.require_unused()
    return _Opened(run)


def _train(
    graph: Graph, settings: Settings, device: torch.device, where: str, opened: _Opened
) -> dict[str, Any]:
    first, (run, saved, checkpoint) = job_ranks().rank == 0, opened
    task, record = _prepare(graph, settings, saved if checkpoint else None)
    from_first_rank("sizing the model", lambda: record.require_room(device.type == "cuda"))
    _introduce(task, record, device, where)
    if isinstance(task, LinkPrediction):
        trainer: Trainer = LinkTrainer(task, settings, device, progress)
    else:
        trainer = Trainer(task, settings, device, progress if first else silent)
    _say(f"Plan: {trainer.train.loader.plan}")
    if checkpoint:
        trainer.restore(checkpoint)
        _say(f"Resuming after epoch {len(checkpoint.history.epochs)}")
    from_first_rank("beginning the run", lambda: run.begin(record))
    _say(f"Keeping the run in {run.folder}")
    history = trainer.history
    with profile() as timed:
        for epoch in trainer.epochs():
            if first:
                run.save_epoch(trainer.checkpoint(), last=trainer.is_over)
            _say(_describe(len(history.epochs), epoch))
    if has_stalled(history, settings, trainer.train.steps):
        _say(f"Stopping: validation last improved at epoch {history.last_gain}")
    test = trainer.test()
    if first:
        run.finish(record, trainer.checkpoint(), test)
    if timed.summary()["steps"]:
        _say(str(timed))
        _compare_ranks(history.epochs[-1].ranks)
    return history.summary(test)


def _prepare(graph: Graph, settings: Settings, then: Record | None) -> tuple[Task, Record]:
    """A run that continues from `then` must have the same graph, and scales it as it did."""
    scalings = then.scalings if then else None
    task: Task
    if settings.task == "node":
        task = NodeClassification(graph, scalings)
        scalings, splits = task.scalings, list(task.nodes.values())
        labels = [task.labels[nodes] for nodes in splits]
    else:
        task, scalings = _link_task(graph, settings, scalings)
        splits, labels = list(task.edges.values()), []
    fingerprint = Fingerprint.of(graph, settings.graph, splits, labels)
    digests = {f"the digest of the graph's {k}": v for k, v in asdict(fingerprint).items()}
    require_agreement(settings.for_all_ranks() | {"the graph": task.shape} | digests)
    record = Record(settings, task.shape, scalings, fingerprint)
    if then is None:
        return task, record
    record.require_same_graph(then)
    return task, replace(record, fingerprint=then.fingerprint)


def _link_task(
    graph: Graph, settings: Settings, scalings: Scalings | None
) -> tuple[LinkPrediction, Scalings]:
    if job_ranks().size > 1:
        raise InputError(LINKS_ON_ONE_DEVICE)
    if scalings is None:  # Only edges are held out, so every node that has an edge type trains.
        joined = (end for edge_type in graph.edge_sets for end in edge_type[::2])
        scalings = fit_scalings(graph, dict.fromkeys(joined))
    links = Links(scaled(graph, scalings), settings.edge_type)
    return LinkPrediction(links, settings.seed), scalings


def _introduce(task: Task, record: Record, device: torch.device, where: str) -> None:
    settings = record.settings
    _say(f"{settings.graph}: {task.shape}")
    what, splits = (
        ("Edges", task.edges)
        if isinstance(task, LinkPrediction)
        else ("Labelled nodes", task.nodes)
    )
    train, val, test = (f"{split.size(-1):,}" for split in splits.values())
    _say(f"{what}: {train} to train, {val} to validate, {test} to test{task.origin}")
    if count := sum(len(scaling.columns) for scaling in record.scalings.values()):
        _say(f"Feature columns standardised, since some are of an extreme scale: {count:,}")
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
    return (
        f"Epoch {number:3}  loss {epoch.loss:.4f}  validation {_percent(epoch.score):>5}  "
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
