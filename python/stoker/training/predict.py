"""A run's best model, applied to a graph."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from stoker.importing import datasets
from stoker.runtime.atomic import staged_file
from stoker.runtime.progress import Progress, silent
from stoker.training.job.device import choose_device, explaining_memory
from stoker.training.run.destinations import local_path, require_unowned
from stoker.training.run.folder import Run
from stoker.training.scoring.files import format_of
from stoker.training.tasks.base import Prediction, Question, Trained


def load_prediction(
    run: Run, device: torch.device, graph: str | None = None, root: str | None = None
) -> Prediction:
    """The run's model with its own graph, or with another, ready for any number of questions."""
    record = run.read_record()
    settings = record.settings
    settings = replace(settings, graph=graph or settings.graph, root=root or settings.root)
    weights = run.read_weights()
    trained = Trained(settings, record.shape, record.scalings, record.fingerprint, weights)
    loaded = datasets.load(settings.graph, settings.root, download=bool(root))
    return record.task.prediction(trained, loaded, device)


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
    record = run.read_record()
    record.task.prediction.check(question, record.settings, out)
    chosen, where = choose_device(device)
    with explaining_memory("free some, or try --device cpu"):
        prediction = load_prediction(run, chosen, graph, root)
        note(f"Predicting on {where}")
        with staged_file(out) as staged:
            return f"Wrote {prediction.write(question, staged, kind, progress)} to {out}"
