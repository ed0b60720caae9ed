"""A trainer's whole state in one safetensors file, so that one rename replaces all of it."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from stoker.nn.spread import chunks
from stoker.runtime.atomic import write_file
from stoker.runtime.schema import build
from stoker.training.metrics import Scorecard
from stoker.training.run.format import FORMAT_VERSION, reading, require_version
from stoker.training.run.history import History
from stoker.training.weights import Weights

_SCALER = {
    **dict.fromkeys(("scale", "growth_factor", "backoff_factor"), float),
    **dict.fromkeys(("growth_interval", "_growth_tracker"), int),
}
_DTYPES = {torch.float32: "F32", torch.float64: "F64", torch.int64: "I64", torch.uint8: "U8"}


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    best_weights: Weights
    optimizer: dict[int, Weights]  # by parameter
    random: dict[str, Tensor]  # by kind of device
    scaler: dict[str, Any]  # empty unless the loss is scaled, as float16 needs
    history: History

    def tensors(self) -> Weights:
        """All of them, under their names in the file."""
        groups = {"weights": self.weights, "best": self.best_weights, "random": self.random}
        groups |= {f"optimizer/{index}": state for index, state in self.optimizer.items()}
        return {f"{group}/{k}": v for group, part in groups.items() for k, v in part.items()}

    def with_tensors(self, tensors: Weights) -> Self:
        return replace(self, **_grouped(tensors))

    def save(self, path: Path) -> None:
        notes = {"format_version": FORMAT_VERSION, "scaler": self.scaler} | self.history.document()
        save_tensors(path, self.tensors(), {"stoker": json.dumps(notes)})

    @classmethod
    def load(cls, path: Path, scorecard: Scorecard) -> Self:
        tensors, metadata = load_tensors(path)
        with reading(path, RuntimeError):
            notes = json.loads(metadata["stoker"])
            require_version(notes["format_version"])
            groups = _grouped(tensors)
            if not groups["weights"] or not groups["best_weights"]:
                raise ValueError("it has no weights")
            if not all(0 <= float(state["step"]) < 2**63 for state in groups["optimizer"].values()):
                raise ValueError("an optimiser's step is not a count")
            torch.Generator().set_state(groups["random"]["cpu"].clone())
            saved = notes["scaler"]
            scaler = {k: build(kind, saved[k], k) for k, kind in _SCALER.items()} if saved else {}
            history = History.from_document(notes, scorecard)
            return cls(**groups, scaler=scaler, history=history)


def _grouped(tensors: Weights) -> dict[str, Any]:
    """The reverse of `Checkpoint.tensors`, by field."""
    groups: dict[str, Weights] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, name = key.rsplit("/", 1)
        groups[group][name] = tensor
    weights, best, random = (groups.pop(name, {}) for name in ("weights", "best", "random"))
    optimizer = {int(group.removeprefix("optimizer/")): groups[group] for group in groups}
    return {"weights": weights, "best_weights": best, "optimizer": optimizer, "random": random}


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's notes, and its tensors, which are mapped and so take no memory."""
    from safetensors import SafetensorError, safe_open

    with reading(path, SafetensorError, RuntimeError), safe_open(path, "pt") as file:
        keys = file.keys()
        return {key: file.get_tensor(key) for key in keys}, file.metadata() or {}


def save_tensors(path: Path, tensors: Weights, notes: dict[str, str]) -> None:
    """Writes a matrix a few rows at a time, where safetensors' own writer needs all at once."""
    # The widest come first, so that each is aligned.
    ordered = sorted(tensors.items(), key=lambda item: (-item[1].dtype.itemsize, item[0]))
    header: dict[str, Any] = {"__metadata__": notes}
    end = 0
    for key, each in ordered:
        start, end = end, end + math.prod(each.shape) * each.dtype.itemsize
        kind = {"dtype": _DTYPES[each.dtype], "shape": list(each.shape)}
        header[key] = kind | {"data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    values = (
        each[rows].flatten().contiguous().numpy(force=True).data
        for _, each in ordered
        for rows in (chunks(each.shape) if len(each.shape) == 2 else [...])
    )
    write_file(path, chain([len(text).to_bytes(8, "little"), text], values))
