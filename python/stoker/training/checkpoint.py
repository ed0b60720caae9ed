"""A trainer's whole state in one safetensors file, so that one rename replaces all of it."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from torch.nn import Module

from stoker.errors import InputError
from stoker.formats.atomic import staged_file
from stoker.training.history import History, read_epoch

FORMAT_VERSION = 1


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
        notes = {"format_version": FORMAT_VERSION, "scaler": self.scaler, **asdict(self.history)}
        save_tensors(path, tensors, {"stoker": json.dumps(notes)})

    @classmethod
    def load(cls, path: Path) -> Self:
        from safetensors import SafetensorError, safe_open

        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads(file.metadata()["stoker"])
                require_version(path, notes["format_version"])
                for key in file.keys():  # noqa: SIM118 (it is not a dict)
                    group, name = key.rsplit("/", 1)
                    groups[group][name] = file.get_tensor(key).clone()
            weights, best, random = map(groups.pop, ("weights", "best", "random"))
            optimizer = {int(group.removeprefix("optimizer/")): groups[group] for group in groups}
            history = History([read_epoch(epoch) for epoch in notes["epochs"]])
            return cls(weights, best, optimizer, random, notes["scaler"], history)
        except InputError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged or is not Stoker's ({error}); restore it or train again"
            ) from error


def load_weights(model: Module, weights: dict[str, Tensor]) -> None:
    shapes = [{k: v.shape for k, v in state.items()} for state in (model.state_dict(), weights)]
    if shapes[0] != shapes[1]:
        raise InputError("the run's checkpoint and its settings.json describe different models")
    model.load_state_dict(weights)


def save_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, str]) -> None:
    from safetensors.torch import save

    with staged_file(path) as staged:
        staged.write_bytes(save(tensors, notes))


def require_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this Stoker reads only "
            f"{FORMAT_VERSION}; upgrade Stoker"
        )
