"""What a run is asked to do, from flags, a TOML file or an earlier run."""

import os
import re
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from stoker.runtime.errors import InputError
from stoker.runtime.memory import parse_size
from stoker.store.storage import DEALT_LAYOUTS, DTYPES, LAYOUTS, LOCATIONS

MODELS = ("sage", "gat", "gcn", "mlp")
LABEL_KINDS = ("class", "number", "multi")
METRICS = ("accuracy", "auroc", "ap", "f1", "mae", "rmse", "r2")
NO_GRAPH = "name a GRAPH: the path of a store, or demo, cora, citeseer or pubmed"

# These fit a run to its machine, so a resumed run takes them from its own command.
OF_THE_MACHINE = (
    *("device", "devices", "threads", "prefetch", "memory", "gpu_memory", "location", "cache"),
    *("layout", "block_rows", "balance_threshold", "timeout", "tf32", "capture"),
)
# A resumed run may also move its graph, stop at another time, and divide its batch anew.
_FREE_ON_RESUME = (
    "graph",
    "root",
    "labels",
    "epochs",
    "patience",
    "runs",
    "batch_size",
    "accumulate",
    *OF_THE_MACHINE,
)
_OF_LABELS = "entity", "entity_table", "target", "time", "time_format", "missing", "drop", "keep"

_MOST_LAYERS = 256
# tomllib's memory grows with the square of a dotted key's length.
_MAX_CONFIG_BYTES = 16 << 10

_ACCEPTED: dict[object, Any] = {
    float: int | float,
    float | None: int | float | None,
    tuple[int, ...]: tuple,
}
_KINDS: dict[object, str] = {
    bool: "true or false",
    bool | None: "true or false",
    float: "a number, unquoted",
    float | None: "a number, unquoted",
    int: "a whole number, unquoted",
    int | None: "a whole number, unquoted",
}
_CHOICES = {
    "model": MODELS,
    "label_kind": LABEL_KINDS,
    "metric": METRICS,
    "class_weights": ("balanced",),
    "dtype": DTYPES,
    "location": LOCATIONS,
    "layout": LAYOUTS,
}
_COUNTS = (
    "batch_size",
    "hidden",
    "heads",
    "epochs",
    "patience",
    "steps",
    "runs",
    "threads",
    "prefetch",
    "accumulate",
    "block_rows",
)


@dataclass(frozen=True)
class Settings:
    """Each field is the flag of the same name. None leaves the choice to Stoker.

    A task may have other defaults, and rules of its own.
    """

    graph: str
    root: str = "data"
    task: str = "node"
    by_time: bool | None = None
    edge_type: str | None = None
    labels: str | None = None
    entity: str | None = None
    entity_table: str | None = None
    target: str | None = None
    time: str | None = None
    time_format: str | None = None
    missing: str | None = None
    drop: str | None = None
    keep: str | None = None
    label_kind: str | None = None
    metric: str | None = None
    class_weights: str | None = None
    model: str = "sage"
    fanout: tuple[int, ...] = (15, 10, 5)
    labor: bool = False
    batch_size: int = 1024
    accumulate: int = 1
    hidden: int = 256
    heads: int = 4
    dropout: float = 0.5
    lr: float = 0.003
    weight_decay: float = 0
    amp: bool = False
    dtype: str | None = None
    seed: int = 0
    runs: int = 1
    epochs: int | None = None
    patience: int | None = None
    steps: int | None = None

    device: str = "auto"
    devices: int | str | None = None
    threads: int | None = None
    prefetch: int | None = None
    memory: int | str | None = None
    gpu_memory: int | str | None = None
    location: str | None = None
    cache: int | str | None = None
    layout: str | None = None
    block_rows: int | None = None
    balance_threshold: float | None = None
    timeout: float = 300
    tf32: bool = True
    capture: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "fanout", fanout_of(self.fanout))
        for field in fields(self):
            kind = _ACCEPTED.get(field.type, field.type)
            value = getattr(self, field.name)
            typed = isinstance(value, kind) and (not isinstance(value, bool) or _is_switch(kind))
            self.require(field.name, typed, _KINDS.get(field.type, "text"))
            self.require(field.name, _is_plain(value), "text that a file's name can hold")
        for name, choices in _CHOICES.items():
            known = getattr(self, name) in (None, *choices)
            self.require(name, known, f"one of {', '.join(choices)}")
        for name in _OF_LABELS:
            self.require(
                name, bool(self.labels) or getattr(self, name) is None, "given with --labels"
            )
        self.require("task", not self.labels or self.task == "relational", "left out with --labels")
        if len(self.fanout) > _MOST_LAYERS:
            raise InputError(
                f"--fanout has {len(self.fanout):,} counts, but a model has at most "
                f"{_MOST_LAYERS} layers"
            )
        counts = bool(self.fanout) and all(0 < n < 1 << 31 or n == -1 for n in self.fanout)
        self.require("fanout", counts, "a positive count for each layer, or -1 for all neighbours")
        for name in _COUNTS:
            count = getattr(self, name)
            self.require(name, count is None or 0 < count < 1 << 31, "from 1 to 2^31 - 1")
        for name in ("memory", "gpu_memory", "cache"):
            parse_size(getattr(self, name) or 0, _flag(name))
        tiered = not self.cache or self.location in ("host", "disk") or self.layout == "distributed"
        self.require("cache", tiered, "given with --location host or disk, or --layout distributed")
        dealt = self.block_rows is None or self.layout in DEALT_LAYOUTS
        self.require("block_rows", dealt, "given with --layout chunked or distributed")
        self.require("by_time", not self.by_time or self.task == "link", "given with --task link")
        ranks = self.devices is None or re.fullmatch(r"all|[1-9]\d{0,2}", str(self.devices))
        self.require("devices", bool(ranks), "all, or from 1 to 999")
        self.require("balance_threshold", 0 <= (self.balance_threshold or 0) < 1, "a share below 1")
        self.require("timeout", 1 <= self.timeout <= 1e6, "from 1 to 1,000,000 seconds")
        divides = self.model != "gat" or self.hidden % self.heads == 0
        self.require("hidden", divides, f"a multiple of --heads, which is {self.heads}")
        self.require("dropout", 0 <= self.dropout < 1, "at least 0 and less than 1")
        self.require("lr", 0 < self.lr <= sys.float_info.max, "a positive number")
        self.require("weight_decay", 0 <= self.weight_decay <= 1e6, "from 0 to 1,000,000")
        self.require("seed", 0 <= self.seed <= (1 << 63) - self.runs, "from 0 to 2^63 - 1")

    @classmethod
    def of_the_machine(cls, given: dict[str, Any]) -> Self:
        """Those of the given settings that are needed before a run is opened."""
        return cls("", **{name: given[name] for name in OF_THE_MACHINE if name in given})

    def resumed_with(self, given: dict[str, Any]) -> Self:
        """These saved settings with the flags of a command that resumes their run."""
        defaults = {name: getattr(Settings, name) for name in OF_THE_MACHINE}
        wanted = replace(self, **defaults | given)
        for name in (field.name for field in fields(self) if field.name not in _FREE_ON_RESUME):
            if getattr(wanted, name) != getattr(self, name):
                now, then = wanted._describe(name), self._describe(name, "was")
                raise InputError(
                    f"{now}, but when the run began {then}; leave the flag out, "
                    "or start a new run with another --out"
                )
        return wanted

    def for_all_ranks(self) -> dict[str, object]:
        """By flag, the settings without which ranks would fall out of step."""
        own = {"graph", "root", "labels", *OF_THE_MACHINE} - {"balance_threshold"}
        return {_flag(name): getattr(self, name) for name in NAMES if name not in own}

    def require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f"{self._describe(name)}, but must be {rule}")

    def _describe(self, name: str, verb: str = "is") -> str:
        value = getattr(self, name)
        if value is None or isinstance(value, bool):
            value = "on" if value else "off"
        text = ",".join(map(str, value)) if isinstance(value, tuple) else value
        return f"{_flag(name)} {verb} {text!s:.200}"


NAMES = tuple(field.name for field in fields(Settings))


def given_settings(config: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Those in a TOML file, if there is one, and over them the flags that were typed."""
    typed = {name: value for name, value in flags.items() if name in NAMES and value is not None}
    given = (read_config(Path(config)) if config else {}) | typed
    if isinstance(labels := given.get("labels"), str) and labels:  # A run may resume elsewhere.
        return {"task": "relational"} | given | {"labels": str(Path(labels).absolute())}
    return given


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a TOML file whose keys are the flags' names."""
    with path.open("rb") as file:
        if len(text := file.read(_MAX_CONFIG_BYTES + 1)) > _MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than 16 KiB, the limit for a file of settings")
    try:
        document = tomllib.loads(text.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from error
    given = {}
    for key, value in document.items():
        name = key.replace("-", "_")
        if name not in NAMES:
            known = ", ".join(_flag(name).lstrip("-") for name in NAMES)
            raise InputError(f"{path} has the key {key!r}, but the settings are {known}")
        values = value if isinstance(value, list) else [value]
        if any(isinstance(each, dict | list) for each in values):
            raise InputError(f"{path} gives {key} a table or nested lists; give it a plain value")
        if any(isinstance(each, int) and each.bit_length() > 64 for each in values):
            raise InputError(f"{path} gives {key} a number that is out of range for TOML")
        if name in given:
            raise InputError(f"{path} sets {key} twice, once with a hyphen; keep one")
        given[name] = value
    return given


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _is_switch(kind: object) -> bool:
    return kind in (bool, bool | None)


def _is_plain(value: object) -> bool:
    with suppress(UnicodeEncodeError):
        return not isinstance(value, str) or b"\0" not in os.fsencode(value)
    return False


def fanout_of(value: object) -> tuple[int, ...]:
    counts = value if isinstance(value, list | tuple) else str(value).split(",")
    try:
        return tuple(int(str(count)) for count in counts)
    except ValueError:
        raise InputError(
            f"--fanout is {value!r:.200}, but must be counts such as 15,10,5"
        ) from None
