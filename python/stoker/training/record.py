"""A run's settings.json: what it was asked to do, and what it knows of its graph."""

import json
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size
from stoker.training.fingerprint import Fingerprint
from stoker.training.link.task import LinkShape
from stoker.training.scaling import Scalings
from stoker.training.schema import FORMAT_VERSION, build, reading, require_version
from stoker.training.settings import Settings
from stoker.training.task import Shape

_MAX_BYTES = 32 << 20
# A float32 weight, its gradient, Adam's two moments and the best epoch's copy.
_BYTES_PER_TRAINED_WEIGHT = 20


@dataclass(frozen=True)
class Record:
    settings: Settings
    shape: Shape | LinkShape
    scalings: Scalings
    fingerprint: Fingerprint | None  # Format 1 has none.

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path), path.open("rb") as file:
            if len(text := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise ValueError(f"it is larger than {format_size(_MAX_BYTES)}")
            document = json.loads(text)
            require_version(document["format_version"])
            settings = Settings(**document["settings"])
            return cls(
                settings,
                build(LinkShape if settings.task == "link" else Shape, document["graph"]),
                build(Scalings, document.get("scaling", {})),
                build(Fingerprint | None, document.get("fingerprint")),
            )

    def document(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "graph": asdict(self.shape),
            "fingerprint": self.fingerprint and asdict(self.fingerprint),
            "scaling": {name: asdict(scaling) for name, scaling in self.scalings.items()},
        }

    def require_same_graph(self, then: Self) -> None:
        source = self.settings.graph
        if self.shape != then.shape:
            raise InputError(
                f"the run began on a graph of {then.shape}, but {source} has {self.shape}, or "
                "other class names; give the same graph, or start a new run with another --out"
            )
        if self.fingerprint and then.fingerprint:
            then.fingerprint.require_same(self.fingerprint, source)

    @property
    def fewest_weights(self) -> int:
        """A bound on the model's size that is known without building it."""
        settings, shape, layers = self.settings, self.shape, len(self.settings.fanout)
        if isinstance(shape, LinkShape):
            inputs = sum(shape.num_features.get(name) or n for name, n in shape.num_nodes.items())
            return settings.hidden * (inputs + layers * settings.hidden)
        outputs = shape.num_classes * (settings.heads if settings.model == "gat" else 1)
        widths = shape.num_features, *[settings.hidden] * (layers - 1), outputs
        return sum(before * after for before, after in pairwise(widths))

    def require_room(self, on_gpu: bool) -> None:
        """A model that outgrows memory gets its process killed, with no error to explain."""
        needed = self.fewest_weights * (4 if on_gpu else _BYTES_PER_TRAINED_WEIGHT)
        if needed > (free := available_memory()):
            raise InputError(
                f"a model with --hidden {self.settings.hidden} needs over {format_size(needed)} of "
                f"memory, but {format_size(free)} is free; lower --hidden"
            )
