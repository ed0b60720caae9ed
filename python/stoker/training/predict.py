"""A run's best model, applied to a graph."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import gettempdir

import torch

from stoker.importing import datasets
from stoker.runtime.atomic import staged_file
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.store.parts import is_partition
from stoker.training.job.device import choose_device, explaining_memory
from stoker.training.job.parts import require_whole
from stoker.training.job.rank import (
    from_first_rank,
    is_launched,
    joined,
    load_graph,
    require_agreement,
    under_torchrun,
)
from stoker.training.run.destinations import local_path, require_unowned
from stoker.training.run.folder import Run, recorded_graph
from stoker.training.scoring.files import format_of
from stoker.training.settings import Settings
from stoker.training.tasks import task_of
from stoker.training.tasks.base import Prediction, Question, Trained

_MEMORY_REMEDY = "free some, or try --device cpu"


def read_trained(run: Run, graph: str | None = None, root: str | None = None) -> Trained:
    """The run's best model, for its own graph or for another."""
    record = run.read_record()
    # In a process group each rank answers its own questions, so no lookup may be an exchange.
    settings = replace(record.settings, layout="replicated", cache=None, block_rows=None)
    settings = replace(settings, graph=graph or settings.graph, root=root or settings.root)
    return Trained(record.shape, record.encodings, settings, record.fingerprint, run.read_weights())


def load_prediction(trained: Trained, device: torch.device, *, download: bool) -> Prediction:
    """The model with its whole graph, ready for any number of questions."""
    settings = trained.settings
    graph = datasets.load(settings.graph, settings.root, download=download)
    graph.require_whole("predicting on one rank")
    return task_of(vars(settings)).prediction(trained, graph, device)


def predict(
    folder: Path,
    question: Question,
    out: Path,
    *,
    graph: str | None = None,
    root: str | None = None,
    device: str = "auto",
    timeout: float = Settings.timeout,
    note: Callable[[str], None] = lambda line: None,
    progress: Progress = silent,
) -> str | None:
    """Writes the answer to `out` in one step, and returns a line that says what was written.

    Under torchrun, or for a graph in parts, every rank calls it. Only the first needs the run and
    the question's files, and the others get None. A whole graph is left to the first.
    """
    out, source = local_path(out), graph or recorded_graph(folder)
    chosen, where = choose_device(device)
    read = partial(_read_for, question, Run(folder), out, graph, root)

    def write(prediction: Prediction) -> str:
        with staged_file(out) as staged:
            return f"Wrote {prediction.write(question, staged, format_of(out), progress)} to {out}"

    if _has_company(source):
        machine = Settings("", device=device, timeout=timeout)
        with joined(machine, chosen), explaining_memory(_MEMORY_REMEDY):
            ranks = job_ranks()
            if from_first_rank("finding the graph", lambda: bool(source and is_partition(source))):
                question = _agreed(question)
                prediction = _on_parts(from_first_rank("reading the run", read), graph, chosen)
                if ranks.rank == 0:
                    note(f"Predicting with {ranks.size} ranks, the first on {where}")
                    return write(prediction)
                prediction.write(question, Path(gettempdir(), out.name), format_of(out), silent)
        if ranks.rank:
            return None
    with explaining_memory(_MEMORY_REMEDY):
        prediction = load_prediction(read(), chosen, download=bool(root))
        note(f"Predicting on {where}")
        return write(prediction)


def _has_company(source: str | None) -> bool:
    """A scheduler may have set RANK for commands that each have a whole graph of their own."""
    if source is None:  # Only the first rank's machine need have the run.
        return is_launched() or job_ranks().size > 1
    return is_partition(source) or (is_launched() and under_torchrun())


def _agreed(question: Question) -> Question:
    """With the first rank's files. The rest must match, since each rank computes some rows."""
    flags = asdict(replace(question, ids=None, pairs=None))
    require_agreement({f"--{name}": value for name, value in flags.items()})
    return from_first_rank("asking", lambda: question)


def _on_parts(trained: Trained, graph: str | None, device: torch.device) -> Prediction:
    """Collective. `graph` is this machine's path, if it has its own."""
    settings = replace(trained.settings, graph=graph or trained.settings.graph)
    if not (task := task_of(vars(settings))).on_parts:
        require_whole(settings.graph, f"a run of --task {settings.task}", "give as --graph")
    parts = load_graph(settings, download=False)
    return task.prediction(replace(trained, settings=settings), parts, device)


def _read_for(
    question: Question, run: Run, out: Path, graph: str | None, root: str | None
) -> Trained:
    """The run's best model, if it can answer this question in that file."""
    format_of(out)
    require_unowned(out, run)
    for name, asked in ("--ids", question.ids), ("--pairs", question.pairs):
        if asked and asked.resolve() == out.resolve():
            raise InputError(f"--out is {out}, which is also {name}; choose another")
    trained = read_trained(run, graph, root)
    task_of(vars(trained.settings)).prediction.check(question, trained, out)
    return trained
