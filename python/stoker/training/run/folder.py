"""The folder that holds a run.

The settings are written before the first epoch, and the checkpoint after each. The other files are
made from the checkpoint, so a run that is killed between two writes loses nothing.
"""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from stoker.runtime.atomic import write_file
from stoker.runtime.errors import InputError
from stoker.runtime.lock import held
from stoker.store.manifest import FILE_NAME
from stoker.store.parts import is_partition
from stoker.training.run.checkpoint import Checkpoint, load_tensors, save_tensors
from stoker.training.run.record import Record
from stoker.training.run.report import Report, draw_curves
from stoker.training.weights import DIFFERENT_MODELS

_SETTINGS, _CHECKPOINT = "settings.json", "checkpoint.safetensors"
_METRICS, _CURVES, _MODEL = "metrics.json", "curves.png", "model.safetensors"
_REPORT = "report.html"
_RESULTS = (_MODEL, _METRICS, _CURVES, _REPORT)
_FILES = (_SETTINGS, _CHECKPOINT, *_RESULTS)
_LOCK = ".lock"
_METRICS_VERSION = 1
_SCALING = "scaling."

# A plot takes longer than an epoch of a small graph.
_SECONDS_BETWEEN_PLOTS = 10


class Run:
    def __init__(self, folder: Path, seconds_between_checkpoints: float = 0) -> None:
        self.folder = folder
        self._interval, self._saved = seconds_between_checkpoints, -math.inf
        self._plotted = time.monotonic()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder and keeps other trainers out. It is removed if it stays empty."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file, but --out must name a folder")
        for path in (self.folder / name for name in (*_FILES, _LOCK)):
            if path.is_symlink():
                raise InputError(
                    f"{path} is a symbolic link, through which training would overwrite another "
                    "file; put a copy in its place"
                )
        created = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with held(self.folder / _LOCK, f"another process is training in {self.folder}"):
                yield
        finally:
            with suppress(OSError):  # It is not empty.
                if created:
                    self.folder.rmdir()

    @property
    def has_begun(self) -> bool:
        return (self.folder / _SETTINGS).is_file()

    @property
    def has_checkpoint(self) -> bool:
        return (self.folder / _CHECKPOINT).is_file()

    @property
    def has_finished(self) -> bool:
        return (self.folder / _MODEL).is_file()

    def began_after(self, moment: float) -> bool:
        return self.has_begun and (self.folder / _SETTINGS).stat().st_mtime >= moment

    def owns(self, path: Path) -> bool:
        return self.has_begun and path.resolve() in {(self.folder / n).resolve() for n in _FILES}

    def require_unused(self) -> None:
        """Only the settings of a run that never finished an epoch may be overwritten."""
        if self.has_checkpoint:
            raise InputError(
                f"{self.folder} already holds a run; add --resume to continue it, "
                "or give another --out"
            )
        for name in _RESULTS:
            if (self.folder / name).exists():
                raise InputError(f"{self.folder / name} would be overwritten; give another --out")
        if self.has_begun:
            self.read_record()

    def require_resumable(self) -> None:
        for name in _RESULTS:
            if (self.folder / name).exists() and not self.has_checkpoint:
                raise InputError(
                    f"{self.folder} has no {_CHECKPOINT} to continue from, and starting again "
                    f"would overwrite its {name}; restore the checkpoint, or give another --out"
                )

    def read_record(self) -> Record:
        if not self.has_begun:
            raise InputError(f"{self.folder} is not a run; `stoker train` makes one")
        return Record.load(self.folder / _SETTINGS)

    def read_checkpoint(self) -> Checkpoint:
        if not self.has_checkpoint:
            raise InputError(
                f"{self.folder} has not finished an epoch; "
                f"continue it with `stoker train --resume --out {self.folder}`"
            )
        checkpoint = Checkpoint.load(self.folder / _CHECKPOINT, self.read_record().scorecard)
        self._require_enough(checkpoint.weights)
        return checkpoint

    def read_weights(self) -> dict[str, Tensor]:
        """The best so far. A finished run's checkpoint may have been deleted to save room."""
        if self.has_checkpoint or not self.has_finished:
            return self.read_checkpoint().best_weights
        tensors, _ = load_tensors(self.folder / _MODEL)
        self._require_enough(tensors)
        return {name: tensor for name, tensor in tensors.items() if not name.startswith(_SCALING)}

    def begin(self, record: Record) -> None:
        """Records the settings, with paths that work from any folder."""
        settings, graph = record.settings, Path(record.settings.graph)
        stored = (graph / FILE_NAME).exists() or is_partition(graph)
        name = str(graph.resolve()) if stored else settings.graph
        settings = replace(settings, graph=name, root=str(Path(settings.root).resolve()))
        self._write_json(_SETTINGS, replace(record, settings=settings).document())

    def save_epoch(self, checkpoint: Checkpoint, *, last: bool) -> None:
        if not last and time.monotonic() - self._saved < self._interval:
            return
        checkpoint.save(self.folder / _CHECKPOINT)
        self._saved = time.monotonic()
        self._write_metrics(checkpoint.history.summary({}))
        if time.monotonic() - self._plotted >= _SECONDS_BETWEEN_PLOTS:
            self._write(_CURVES, draw_curves(checkpoint.history))
            self._plotted = time.monotonic()

    def finish(self, record: Record, weights: dict[str, Tensor], report: Report) -> None:
        """Any encoding goes with the weights, so that PyG cannot load them and miss it."""
        scaling = {
            f"{_SCALING}{table}.{name}": tensor
            for table, each in record.encodings.items()
            for name, tensor in each.tensors().items()
            if not each.changes_nothing
        }
        save_tensors(self.folder / _MODEL, weights | scaling, {"format": "pt"})
        self.publish(report)

    def publish(self, report: Report) -> None:
        self._write_metrics(report.summary)
        self._plot(report)

    def _require_enough(self, weights: dict[str, Tensor]) -> None:
        """So that the settings cannot ask for a model far larger than the run's files."""
        if sum(weight.numel() for weight in weights.values()) < self.read_record().fewest_weights:
            raise InputError(DIFFERENT_MODELS)

    def _plot(self, report: Report) -> None:
        self._write(_CURVES, curves := draw_curves(report.history))
        self._write(_REPORT, report.page(curves).encode())

    def _write_metrics(self, summary: dict[str, Any]) -> None:
        self._write_json(_METRICS, {"format_version": _METRICS_VERSION} | summary)

    def _write_json(self, name: str, document: dict[str, Any]) -> None:
        self._write(name, json.dumps(document, indent=2).encode())

    def _write(self, name: str, content: bytes) -> None:
        write_file(self.folder / name, content)


def recorded_graph(folder: Path) -> str | None:
    """The graph of the run there, if that can be read. Whoever goes on to open it says why not."""
    with suppress(InputError, OSError):
        return Run(folder).read_record().settings.graph
    return None
