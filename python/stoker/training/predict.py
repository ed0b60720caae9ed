"""A run's best model, applied to a graph."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from stoker.importing import datasets
from stoker.runtime.atomic import staged_file
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.training.job.device import choose_device, explaining_memory
from stoker.training.run.destinations import local_path, require_unowned
from stoker.training.run.folder import Run
from stoker.training.scoring.files import format_of
from stoker.training.tasks import task_of
from stoker.training.tasks.base import Prediction, Question, Trained


def read_trained(run: Run, graph: str | None = None, root: str | None = None) -> Trained:
    """The run's best model, for its own graph or for another."""
    record = run.read_record()
    settings = record.settings
    settings = replace(settings, graph=graph or settings.graph, root=root or settings.root)
    return Trained(record.shape, record.encodings, settings, record.fingerprint, run.read_weights())


def load_prediction(trained: Trained, device: torch.device, *, download: bool) -> Prediction:
    """The model with its graph, ready for any number of questions."""
    settings = trained.settings
    graph = datasets.load(settings.graph, settings.root, download=download)
    return task_of(vars(settings)).prediction(trained, graph, device)


def predict(
    folder: Path,
    question: Question,
    out: Path,
    *,
    graph: str | None = None,
    root: str | None = None,
    device: str = "auto",
    note: Callable[[str], None] = lambda line: None,
    progress: Progress = silent,
) -> str:
    """Writes the answer to `out` in one step, and returns a line that says what was written."""
    out, run = local_path(out), Run(folder)
    kind = format_of(out)
    require_unowned(out, run)
    for name, asked in ("--ids", question.ids), ("--pairs", question.pairs):
        if asked and asked.resolve() == out.resolve():
            raise InputError(f"--out is {out}, which is also {name}; choose another")
    trained = read_trained(run, graph, root)
    task_of(vars(trained.settings)).prediction.check(question, trained, out)
    chosen, where = choose_device(device)
    with explaining_memory("free some, or try --device cpu"):
        prediction = load_prediction(trained, chosen, download=bool(root))
        note(f"Predicting on {where}")
        with staged_file(out) as staged:
            return f"Wrote {prediction.write(question, staged, kind, progress)} to {out}"
