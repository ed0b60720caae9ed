"""A whole run, from its settings to its folder. Rank 0 keeps the folder and does the talking."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from stoker.graph import Graph
from stoker.report.profiled import profile
from stoker.runtime.errors import InputError
from stoker.runtime.memory import format_size
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.training.data.fingerprint import Fingerprint
from stoker.training.job.device import (
    choose_device,
    explaining_memory,
    has_half_precision,
    matmul_precision,
)
from stoker.training.job.rank import (
    from_first_rank,
    joined,
    launcher_start_time,
    load_graph,
    require_agreement,
)
from stoker.training.loop.handover import keep
from stoker.training.loop.stopping import has_stalled
from stoker.training.loop.trainer import Trainer
from stoker.training.metrics import LOSS
from stoker.training.run.destinations import local_path, new_folder
from stoker.training.run.folder import Run
from stoker.training.run.history import History, RankWork
from stoker.training.run.record import Record
from stoker.training.run.report import Report
from stoker.training.run.seeds import over_seeds
from stoker.training.settings import NO_GRAPH, Settings
from stoker.training.tasks import task_of
from stoker.training.tasks.base import Fitted, Task

Note = Callable[[str], None]

# A checkpoint after every epoch would add a third to a small run, whose user asked for none.
_SECONDS_BETWEEN_UNASKED_CHECKPOINTS = 10
_MEMORY_REMEDY = "lower --batch-size, --fanout or --hidden, or add --amp"
_FAULT_REMEDY = "--resume with a run's --out continues it"


class Outcome(NamedTuple):
    folder: Path
    summary: dict[str, Any]
    """As in the run's metrics.json."""
    headline: str


class _Opened(NamedTuple):
    """A run that rank 0 has locked, with what it holds if it is to be continued."""

    run: Run
    record: Record | None = None
    resumes: bool = False
    """Whether it has a checkpoint, and one that is sound."""


def new_settings(given: dict[str, Any]) -> Settings:
    """What the user chose, over the defaults of the task."""
    if "graph" not in given:
        raise InputError(NO_GRAPH)
    task = task_of(given)
    task.check(settings := Settings(**{**task.defaults, **given}))
    task.check_source(settings)
    return settings


def _quiet(line: str) -> None:
    pass


def train(
    given: dict[str, Any],
    out: Path | None = None,
    *,
    resume: bool = False,
    note: Note = _quiet,
    progress: Progress = silent,
) -> Outcome | None:
    """Trains and tests a model with the `given` fields of `Settings`, and keeps the run in `out`.

    Under a launcher or in a process group every rank calls it, and all but the first get None.
    """
    machine = Settings.of_the_machine(given)
    device, where = choose_device(machine.device)
    with (
        joined(machine, device, _FAULT_REMEDY),
        explaining_memory(_MEMORY_REMEDY),
        ExitStack() as held,
    ):
        if not (first := job_ranks().rank == 0):
            note, progress = _quiet, silent
        opened = from_first_rank("opening the run", lambda: _open(out, given, resume, held))
        run, then = opened.run, opened.record
        settings = then.settings.resumed_with(given) if then else new_settings(given)
        task_of(vars(settings)).check_source(settings)
        graph = load_graph(settings, download=then is None or "root" in given)
        if then is None:
            settings = new_settings(task_of(given).implied_by(graph, settings) | given)
        one = partial(_train_one, graph, device=device, where=where, note=note, progress=progress)
        reports = [report := one(settings, opened)]
        for seed in range(settings.seed + 1, settings.seed + settings.runs):
            note(f"Run {len(reports) + 1} of {settings.runs}, with --seed {seed}")
            with ExitStack() as its_own:
                opening = partial(_open, run.folder / f"seed-{seed}", given, resume, its_own)
                opened = from_first_rank("opening the run", opening)
                alone = replace(settings, seed=seed, runs=1)
                alone = opened.record.settings.resumed_with(vars(alone)) if opened.record else alone
                reports.append(one(alone, opened))
        if settings.runs > 1:
            report = over_seeds(reports)
            from_first_rank("summing up", lambda: run.publish(report))
        note(f"The run is in {run.folder}")
    return Outcome(run.folder, report.summary, report.headline) if first else None


def _train_one(
    graph: Graph,
    settings: Settings,
    opened: _Opened,
    *,
    device: torch.device,
    where: str,
    note: Note,
    progress: Progress,
) -> Report:
    run, then, resumes = opened
    task, record = _prepare(graph, settings, then if resumes else None)
    from_first_rank("sizing the model", lambda: record.require_room(device.type == "cuda"))
    for line in _introduction(task, settings, device, where):
        note(line)
    trainer = Trainer(task, settings, device, progress)
    note(f"Plan: {trainer.train.loader.plan}")
    if resumes:
        trainer.restore(run.read_checkpoint() if job_ranks().rank == 0 else None)
        note(f"Resuming after epoch {len(trainer.history.epochs)}")
    with matmul_precision(settings, device):
        return _fit(trainer, task, run, record, note)


def _open(out: Path | None, given: dict[str, Any], resume: bool, held: ExitStack) -> _Opened:
    launched = launcher_start_time()
    if out:
        run = Run(local_path(out))
    else:
        folder = held.enter_context(new_folder(given.get("graph"), launched))
        run = Run(folder, _SECONDS_BETWEEN_UNASKED_CHECKPOINTS)
    held.enter_context(run.locked())
    restarted = launched is not None and run.began_after(launched)
    if restarted or (resume and (run.has_begun or run.has_checkpoint)):
        record = run.read_record()
        run.require_resumable()
        return _Opened(run, record, run.has_checkpoint and bool(run.read_checkpoint()))
    run.require_unused()
    return _Opened(run)


def _prepare(graph: Graph, settings: Settings, then: Record | None) -> tuple[Task, Record]:
    """A run that continues from `then` must have the same graph, and encodes it as it did."""
    fitted = Fitted(then.shape, then.encodings) if then else None
    task = task_of(vars(settings))(graph, settings, fitted)
    fingerprint = Fingerprint.of(graph, settings.graph, task.splits.values(), task.answers())
    digests = {f"the digest of the graph's {k}": v for k, v in asdict(fingerprint).items()}
    require_agreement(settings.for_all_ranks() | {"the graph": task.shape} | digests)
    record = Record(settings, task.shape, task.encodings, fingerprint)
    if then is None:
        return task, record
    record.require_same_graph(then)
    return task, replace(record, fingerprint=then.fingerprint)


def _fit(trainer: Trainer, task: Task, run: Run, record: Record, note: Note) -> Report:
    history = trainer.history
    from_first_rank("beginning the run", lambda: run.begin(record))
    note(f"Keeping the run in {run.folder}")
    with profile() as timed:
        for _ in trainer.epochs():
            keep(trainer.checkpoint(), partial(run.save_epoch, last=trainer.is_over))
            note(_last_epoch(history))
    if has_stalled(history, record.settings, trainer.train.steps):
        note(f"Stopping: validation last improved at epoch {history.last_gain}")
    summary = history.summary(trainer.test())
    words = task.headline(summary), task.baseline_is
    report = Report(record, history, task.scorecard, summary, *words, task.labels, trainer.judged)
    keep(trainer.checkpoint(), lambda state: run.finish(record, state.best_weights, report))
    if timed.summary()["steps"]:
        note(str(timed))
        for line in _comparison(history.epochs[-1].ranks):
            note(line)
    return report


def _introduction(
    task: Task, settings: Settings, device: torch.device, where: str
) -> Iterator[str]:
    part = task.graph.part
    yield f"{settings.graph}: {task.shape}" + (f", in {part.count} parts" if part else "")
    train, val, test = (f"{split.size(-1):,}" for split in task.splits.values())
    yield f"{task.examples_are}: {train} to train, {val} to validate, {test} to test{task.origin}"
    if counts := sum((Counter(each.counts()) for each in task.encodings.values()), Counter[str]()):
        yield f"Columns: {', '.join(f'{count:,} {what}' for what, count in counts.items())}"
    yield f"The best epoch is chosen by {task.scorecard.score.word} in validation"
    if settings.amp and not has_half_precision(device):
        yield "--amp stays in float32, since this CPU has neither AVX-512 BF16 nor AMX"
    if (ranks := job_ranks()).size > 1:
        machines = f" on {len(ranks.machines)} machines" if len(ranks.machines) > 1 else ""
        yield f"Training {settings.model} with {ranks.size} ranks{machines}, the first on {where}"
        return
    yield f"Training {settings.model} on {where}"
    if device.type == "cuda" and (gpus := torch.cuda.device_count()) > 1:
        yield f"This machine has {gpus} GPUs; --devices all would use them all"


def _last_epoch(history: History) -> str:
    epoch, score = history.epochs[-1], history.scorecard.score
    return (
        f"Epoch {len(history.epochs):3}  loss {LOSS.format(epoch.metrics[LOSS.key('train')])}  "
        f"validation {score.format(epoch.metrics[score.key('val')]):>5}  "
        f"{epoch.seconds:.2f} s, {epoch.loader_wait_seconds:.2f} s of it waiting for the loader"
    )


def _comparison(ranks: list[RankWork]) -> Iterator[str]:
    for rank, work in enumerate(ranks if len(ranks) > 1 else []):
        yield (
            f"Rank {rank} in the last epoch: {work.seeds:,} seeds, "
            f"{work.forward_seconds:.2f} s in the model, "
            f"{work.loader_wait_seconds:.2f} s waiting for the loader, of which "
            f"{work.exchange_seconds:.2f} s exchanging {format_size(work.exchanged_bytes)}"
        )
