"""A run's best model, applied to a graph."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import gettempdir

import torch

from stoker.importing import datasets
from stoker.runtime.atomic import staged_file
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import ALONE, job_ranks
from stoker.store.parts import is_partition
from stoker.training.job.device import choose_device, explaining_memory
from stoker.training.job.parts import require_whole
from stoker.training.job.rank import from_first_rank, is_launched, joined, load_graph
from stoker.training.run.destinations import local_path, require_unowned
from stoker.training.run.folder import Run, recorded_graph
from stoker.training.scoring.files import format_of
from stoker.training.settings import Settings
from stoker.training.tasks import task_of
from stoker.training.tasks.base import Prediction, Question, Trained


def read_trained(run: Run, graph: str | None = None, root: str | None = None) -> Trained:
    """The run's best model, for its own graph or for another."""
    record = run.read_record()
    # In a process group each rank answers its own questions, so no lookup may be an exchange.
    settings = replace(record.settings, layout="replicated", cache=None, block_rows=None)
    settings = replace(settings, graph=graph or settings.graph, root=root or settings.root)
    return Trained(record.shape, record.encodings, settings, record.fingerprint, run.read_weights())


def load_prediction(trained: Trained, device: torch.device, *, download: bool) -> Prediction:
    """The model with its graph, ready for any number of questions. Over parts it is collective."""
    settings, task = trained.settings, task_of(vars(trained.settings))
    if not is_partition(settings.graph):
        graph = datasets.load(settings.graph, settings.root, download=download)
        graph.require_whole("predicting on one rank")
        return task.prediction(trained, graph, device)
    if not task.on_parts:
        require_whole(settings.graph, f"a run of --task {settings.task}", "give as --graph")
    return task.prediction(trained, load_graph(settings), device)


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

    For a graph in parts every rank calls it. Only the first needs the run and the question's
    files, and the others get None.
    """
    out, source = local_path(out), graph or recorded_graph(folder)
    # A machine that lacks the run cannot know its graph, but would be launched only for parts.
    together = is_partition(source) if source else is_launched() or job_ranks().size > 1
    chosen, where = choose_device(device)
    with ExitStack() as held:
        if together:
            held.enter_context(joined(Settings("", device=device, timeout=timeout), chosen))
        held.enter_context(explaining_memory("free some, or try --device cpu"))
        ranks = job_ranks() if together else ALONE
        reading = partial(_read_for, question, Run(folder), out, graph, root)
        trained = from_first_rank("reading the run", reading, ranks)
        own = replace(trained.settings, graph=graph or trained.settings.graph)
        prediction = load_prediction(replace(trained, settings=own), chosen, download=bool(root))
        if ranks.rank:
            prediction.write(question, Path(gettempdir(), out.name), format_of(out), silent)
            return None
        note(f"Predicting {f'with {ranks.size} ranks, the first ' * together}on {where}")
        with staged_file(out) as staged:
            return f"Wrote {prediction.write(question, staged, format_of(out), progress)} to {out}"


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
