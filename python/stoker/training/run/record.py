"""A run's settings.json: what it was asked to do, and what it knows of its graph."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, cast

from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size
from stoker.runtime.ranks import job_ranks
from stoker.runtime.schema import build
from stoker.training.data.encoding import Encodings
from stoker.training.data.fingerprint import Fingerprint
from stoker.training.metrics import Scorecard
from stoker.training.run.format import FORMAT_VERSION, reading, require_version
from stoker.training.settings import Settings
from stoker.training.tasks import task_of
from stoker.training.tasks.base import Shape, Task

_MAX_BYTES = 32 << 20
# A float32 weight, its gradient, Adam's two moments and the best epoch's copy.
_BYTES_PER_TRAINED_WEIGHT = 20


@dataclass(frozen=True)
class Record:
    settings: Settings
    shape: Shape
    encodings: Encodings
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
                build(task_of(vars(settings)).shape_kind, document["graph"], "graph"),
                build(Encodings, document.get("scaling", {}), "scaling"),
                build(Fingerprint | None, document.get("fingerprint"), "fingerprint"),
            )

    def document(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "graph": asdict(cast(Any, self.shape)),
            "fingerprint": self.fingerprint and asdict(self.fingerprint),
            "scaling": {name: asdict(encoding) for name, encoding in self.encodings.items()},
        }

    def require_same_graph(self, then: Self) -> None:
        source = self.settings.graph
        if self.shape != then.shape:
            raise InputError(
                f"the run began on a graph of {then.shape}, but {source} has {self.shape}, or "
                "other class names; give the same graph, with any types in the same order, or "
                "start a new run with another --out"
            )
        if self.fingerprint and then.fingerprint:
            then.fingerprint.require_same(self.fingerprint, source)

    @property
    def task(self) -> type[Task]:
        return task_of(vars(self.settings))

    @property
    def scorecard(self) -> Scorecard:
        return self.task.scorecard_of(self.shape)

    @property
    def fewest_weights(self) -> int:
        return self.shape.fewest_weights(self.settings)

    def require_room(self, on_gpu: bool) -> None:
        """A model that outgrows memory gets its process killed, with no error to explain."""
        needed = self.fewest_weights * (4 if on_gpu else _BYTES_PER_TRAINED_WEIGHT)
        needed //= len(job_ranks().machines)  # They share out the embeddings.
        if needed > (free := available_memory()):
            raise InputError(
                f"a model with --hidden {self.settings.hidden} needs over {format_size(needed)} of "
                f"memory, but {format_size(free)} is free; lower --hidden"
            )
