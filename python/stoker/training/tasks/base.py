"""What a task gives the trainer, the run's folder and `predict`, none of which knows any task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Module

from stoker.graph import Graph
from stoker.loader.base import SamplingLoader
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.store.parts import is_partition
from stoker.training.data.encoding import Encodings
from stoker.training.data.fingerprint import Fingerprint
from stoker.training.job.parts import require_whole
from stoker.training.labels import Labels
from stoker.training.metrics import Observed, Scorecard, Values
from stoker.training.settings import Settings
from stoker.training.weights import Weights


class Shape(Protocol):
    """What a run remembers of its graph, to rebuild the model and to recognise the graph.

    It is a dataclass of JSON's types, whose `str` describes the graph to the user.
    """

    def fewest_weights(self, settings: Settings) -> int:
        """A bound on the model's size that is known without building it."""


class Examples(ABC):
    """One split's examples, as batches on a device."""

    def __init__(self, loader: SamplingLoader, settings: Settings) -> None:
        self.loader = loader
        self.steps = min(len(loader), settings.steps or len(loader))
        """How many batches a pass takes."""

    def batches(self, epoch: int) -> Iterator[Any]:
        self.loader.set_epoch(epoch)
        return islice(self.loader, self.steps)

    @abstractmethod
    def count(self, batch: Any) -> int:
        """How many examples the batch has."""

    @abstractmethod
    def observe(self, output: Any, batch: Any) -> Observed:
        """The summed loss of the model's output, as `loss`, and what the other metrics take.

        A CUDA graph may replay it, so it does tensor work only: it neither reads a value back,
        nor counts, nor keeps anything.
        """


class HeldOut(Protocol):
    """The examples of validation or of the test."""

    def judge(self, model: Any, phase: str, progress: Progress) -> Iterator[tuple[Observed, int]]:
        """Observations for the held-out metrics, each with its number of examples.

        They depend on the model alone, so that epochs can be compared. It raises
        `FloatingPointError` for an output that is not finite, unless a metric would show that.
        """


@dataclass(frozen=True)
class Fitted:
    """What a run took from its graph as it began, and keeps to ever after."""

    shape: Any
    """Of the task's `shape_kind`."""
    encodings: Encodings


@dataclass(frozen=True)
class Trained(Fitted):
    """What prediction takes from a run."""

    settings: Settings
    fingerprint: Fingerprint | None
    weights: Weights


@dataclass(frozen=True)
class Question:
    """What `predict` is asked for. Each field is the flag of the same name."""

    embeddings: bool = False
    top: int | None = None
    ids: Path | None = None
    pairs: Path | None = None
    probabilities: bool = False
    fanout: str | None = None
    at: str | None = None


@dataclass(frozen=True)
class Query:
    """What a `Predictor` is asked. Each field is its argument of the same name."""

    ids: Any
    fanout: Any = None
    at: Any = None
    nodes: Any = None
    edges: Any = None
    node_type: str | None = None
    embeddings: bool = False


class Prediction(ABC):
    """A trained model on a device, with a graph that it is known to fit."""

    takes: ClassVar[frozenset[str]]
    """The fields of a `Question` or a `Query` that it follows. The others are refused."""
    labels: Labels | None = None

    @abstractmethod
    def __init__(self, trained: Trained, graph: Graph, device: torch.device) -> None: ...

    @classmethod
    def check(cls, question: Question, trained: Trained, out: Path) -> None:
        """Refuses what this run cannot answer, before its graph is loaded."""
        cls.require_taken(question, trained.settings)

    @classmethod
    def require_taken(cls, asked: Question | Query, settings: Settings) -> None:
        for name in (each.name for each in fields(asked) if each.name not in cls.takes):
            if (value := getattr(asked, name)) is not None and value is not False:
                word = f"--{name.replace('_', '-')}" if isinstance(asked, Question) else f"{name}="
                raise InputError(
                    f"{word} does not apply to a run of --task {settings.task}"
                    + ("; it needs one of --task link" if name in ("top", "pairs") else "")
                )

    @abstractmethod
    def write(self, question: Question, path: Path, kind: str, progress: Progress) -> str:
        """Writes a file of this suffix, with scratch files beside it, and says what it holds."""

    @abstractmethod
    def answer(self, query: Query) -> NDArray[Any]:
        """A row for each of its ids. Any number of threads may ask at once."""


class Task(ABC):
    """What is to be learnt from one graph. It holds no device, so any trainers may share it.

    Making one splits the examples and checks them. A run that is being continued keeps to what it
    had `fitted`; a new run finds its own.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """The settings whose defaults are not those of `Settings`."""
    shape_kind: ClassVar[type[Shape]]
    prediction: ClassVar[type[Prediction]]
    examples_are: ClassVar[str]
    """Such as "Edges"."""
    on_parts: ClassVar[bool] = False
    """Whether it, and its prediction, can work on a graph in parts."""
    baseline_is: ClassVar[str] = "a constant guess"

    scorecard: Scorecard
    capturable = True
    """Whether a CUDA graph can replay its model and its loss."""
    labels: Labels | None = None
    """If its examples have any. They draw the test's plot."""
    graph: Graph
    """What the model sees in training."""
    shape: Shape
    encodings: Encodings
    splits: dict[str, Tensor]
    """The examples of train, val and test, along the last dimension."""
    origin: str
    """A clause on how they were split."""

    def __init__(self, graph: Graph, settings: Settings, fitted: Fitted | None = None) -> None:
        self.check(settings)

    @classmethod
    def check_source(cls, settings: Settings) -> None:
        """Refuses a graph in parts, if it must, before anything is loaded."""
        if not cls.on_parts:
            require_whole(
                settings.graph, f"--task {settings.task}", "give, for any number of ranks,"
            )
        if is_partition(settings.graph):
            settings.require("layout", not settings.layout, "left out for a graph in parts")
            settings.require("location", settings.location != "device", "host or disk for parts")

    @classmethod
    def implied_by(cls, graph: Graph, settings: Settings) -> dict[str, Any]:
        """The settings that this graph gives a new run, unless the user has chosen them."""
        return {}

    @classmethod
    def scorecard_of(cls, shape: Any) -> Scorecard:
        """What the epochs of a run with this shape measured."""
        return cls.scorecard

    @classmethod  # noqa: B027
    def check(cls, settings: Settings) -> None:
        """Refuses the settings that this task cannot follow."""

    @abstractmethod
    def model(self, settings: Settings, device: torch.device) -> Module:
        """A new model, which is called on a batch. Any `stoker.Embedding` in it is trained too."""

    @abstractmethod
    def examples(
        self, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> tuple[Examples, Mapping[str, HeldOut]]:
        """Those to train on, and those of val and test unless they are empty. Collective."""

    @abstractmethod
    def baseline(self, settings: Settings, device: torch.device, progress: Progress) -> Values:
        """The scorecard's `results` on the test, for a method that learns nothing."""

    def headline(self, summary: Mapping[str, Any]) -> str:
        """A finished run's result in one line."""
        score = self.scorecard.score
        test, baseline, val = (
            score.format(summary[key][score.name])
            for key in ("test_metrics", "baseline", "val_metrics")
        )
        return (
            f"Test {score.word} {test}, against {baseline} for {self.baseline_is}; "
            f"validation {val}, at epoch {summary['best_epoch']}"
        )

    def more_results(self, baseline: Values) -> Values:
        """Keys of the task's own in a run's JSON."""
        return {}

    def answers(self) -> list[Tensor]:
        """The labels of each split, if examples have any, so that a run notices a change."""
        return []

    def floor(self) -> dict[str, float] | None:
        """The best score and progress in validation of a model whose answer is always the same.

        It is for a score that cannot tell such a model from one that has begun to learn.
        """
        return None
