"""A trainer's whole state in one safetensors file, so that one rename replaces all of it."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from stoker.runtime.atomic import write_file
from stoker.runtime.schema import build
from stoker.training.metrics import Scorecard
from stoker.training.run.format import FORMAT_VERSION, reading, require_version
from stoker.training.run.history import History

_SCALER = {
    **dict.fromkeys(("scale", "growth_factor", "backoff_factor"), float),
    **dict.fromkeys(("growth_interval", "_growth_tracker"), int),
}


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    best_weights: dict[str, Tensor]
    optimizer: dict[int, dict[str, Tensor]]  # by parameter
    random: dict[str, Tensor]  # by kind of device
    scaler: dict[str, Any]  # empty unless the loss is scaled, as float16 needs
    history: History

    def save(self, path: Path) -> None:
        groups = {"weights": self.weights, "best": self.best_weights, "random": self.random}
        groups |= {f"optimizer/{index}": state for index, state in self.optimizer.items()}
        tensors = {f"{group}/{k}": v for group, part in groups.items() for k, v in part.items()}
        notes = {"format_version": FORMAT_VERSION, "scaler": self.scaler} | self.history.document()
        save_tensors(path, tensors, {"stoker": json.dumps(notes)})

    @classmethod
    def load(cls, path: Path, scorecard: Scorecard) -> Self:
        tensors, metadata = load_tensors(path)
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with reading(path, RuntimeError):
            notes = json.loads(metadata["stoker"])
            require_version(notes["format_version"])
            for key, tensor in tensors.items():
                group, name = key.rsplit("/", 1)
                groups[group][name] = tensor
            weights, best, random = map(groups.pop, ("weights", "best", "random"))
            optimizer = {int(group.removeprefix("optimizer/")): groups[group] for group in groups}
            if not all(0 <= float(state["step"]) < 2**63 for state in optimizer.values()):
                raise ValueError("an optimiser's step is not a count")
            torch.Generator().set_state(random["cpu"])
            saved = notes["scaler"]
            scaler = {k: build(kind, saved[k], k) for k, kind in _SCALER.items()} if saved else {}
            history = History.from_document(notes, scorecard)
            return cls(weights, best, optimizer, random, scaler, history)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and notes."""
    from safetensors import SafetensorError, safe_open

    with reading(path, SafetensorError, RuntimeError), safe_open(path, "pt") as file:
        keys = file.keys()
        return {key: file.get_tensor(key).clone() for key in keys}, file.metadata() or {}


def save_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, str]) -> None:
    from safetensors.torch import save

    write_file(path, save(tensors, notes))
