"""The folder that `--out` names.

The settings are written before the first epoch, and the checkpoint after each. The other files are
made from the checkpoint, so a run that is killed between two writes loses nothing.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stoker.errors import InputError
from stoker.formats.atomic import staged_file
from stoker.formats.manifest import FILE_NAME
from stoker.training.checkpoint import FORMAT_VERSION, Checkpoint, require_version, save_tensors
from stoker.training.curves import plot_curves
from stoker.training.link.task import LinkShape
from stoker.training.settings import Settings
from stoker.training.task import Shape

_SETTINGS, _CHECKPOINT = "settings.json", "checkpoint.safetensors"
_METRICS, _CURVES, _MODEL = "metrics.json", "curves.png", "model.safetensors"

# A plot takes longer than an epoch of a small graph.
_SECONDS_BETWEEN_PLOTS = 10


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._plotted = time.monotonic()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder and keeps other trainers out. It is removed if it stays empty."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file, but --out must name a folder")
        created = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                created = False
                raise InputError(f"another process is training in {self.folder}") from None
            yield
        finally:
            if created and not any(self.folder.iterdir()):
                self.folder.rmdir()
            os.close(descriptor)

    @property
    def has_begun(self) -> bool:
        return (self.folder / _SETTINGS).exists()

    @property
    def has_checkpoint(self) -> bool:
        return (self.folder / _CHECKPOINT).exists()

    def began_after(self, moment: float) -> bool:
        return self.has_begun and (self.folder / _SETTINGS).stat().st_mtime >= moment

    def require_unused(self) -> None:
        """Only the settings of a run that never finished an epoch may be overwritten."""
        if self.has_checkpoint:
            raise InputError(
                f"{self.folder} already holds a run; add --resume to continue it, "
                "or give another --out"
            )
        for name in (_METRICS, _CURVES, _MODEL):
            if (self.folder / name).exists():
                raise InputError(f"{self.folder / name} would be overwritten; give another --out")
        if self.has_begun:
            self.read_settings()

    def read_settings(self) -> tuple[Settings, Shape | LinkShape]:
        path = self.folder / _SETTINGS
        if not self.has_begun:
            raise InputError(f"{self.folder} is not a run; make one with `stoker train --out`")
        try:
            document = json.loads(path.read_bytes())
            require_version(path, document["format_version"])
            settings = Settings(**document["settings"])
            return settings, (LinkShape if settings.task == "link" else Shape)(**document["graph"])
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged or is not Stoker's ({error!r})") from error

    def read_checkpoint(self) -> Checkpoint:
        if not self.has_checkpoint:
            raise InputError(
                f"{self.folder} has not finished an epoch; "
                f"continue it with `stoker train --resume --out {self.folder}`"
            )
        return Checkpoint.load(self.folder / _CHECKPOINT)

    def begin(self, settings: Settings, shape: Shape | LinkShape) -> Checkpoint | None:
        """Records the settings, with paths that work from any folder. Returns any checkpoint."""
        if self.has_checkpoint and (before := self.read_settings()[1]) != shape:
            raise InputError(
                f"the run began on a graph of {before}, but {settings.graph} has {shape}, or other "
                "class names; give the same graph, or start a new run with another --out"
            )
        checkpoint = self.read_checkpoint() if self.has_checkpoint else None
        graph = Path(settings.graph)
        name = str(graph.resolve()) if (graph / FILE_NAME).exists() else settings.graph
        settings = replace(settings, graph=name, root=str(Path(settings.root).resolve()))
        self._write_json(_SETTINGS, {"settings": asdict(settings), "graph": asdict(shape)})
        return checkpoint

    def save_epoch(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.folder / _CHECKPOINT)
        self._write_json(_METRICS, checkpoint.history.summary({}))
        if time.monotonic() - self._plotted >= _SECONDS_BETWEEN_PLOTS:
            self._plot(checkpoint)

    def finish(self, checkpoint: Checkpoint, test: dict[str, float | None]) -> None:
        save_tensors(self.folder / _MODEL, checkpoint.best_weights, {"format": "pt"})
        self._write_json(_METRICS, checkpoint.history.summary(test))
        self._plot(checkpoint)

    def _plot(self, checkpoint: Checkpoint) -> None:
        with staged_file(self.folder / _CURVES) as staged:
            plot_curves(checkpoint.history).savefig(staged, format="png")
        self._plotted = time.monotonic()

    def _write_json(self, name: str, document: dict[str, Any]) -> None:
        with staged_file(self.folder / name) as staged:
            staged.write_text(json.dumps({"format_version": FORMAT_VERSION} | document, indent=2))
