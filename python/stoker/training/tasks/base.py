"""What a task gives the trainer, the run's folder and `predict`, none of which knows any task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor
from torch.nn import Module

from stoker.graph import Graph
from stoker.loader.base import SamplingLoader
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.training.data.fingerprint import Fingerprint
from stoker.training.data.scaling import Scalings
from stoker.training.metrics import Observed, Scorecard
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
class Trained:
    """What prediction takes from a run."""

    settings: Settings
    shape: Any
    """Of the task's `shape_kind`."""
    scalings: Scalings
    fingerprint: Fingerprint | None
    weights: Weights


@dataclass(frozen=True)
class Question:
    """What `predict` is asked for. Each field is the flag of the same name."""

    embeddings: bool = False
    top: int | None = None


class Prediction(ABC):
    """A trained model on a device, with a graph that it is known to fit."""

    @abstractmethod
    def __init__(self, trained: Trained, graph: Graph, device: torch.device) -> None: ...

    @staticmethod
    @abstractmethod
    def check(question: Question, settings: Settings, out: Path) -> None:
        """Refuses what a run with these settings cannot answer, before anything is loaded."""

    @abstractmethod
    def write(self, question: Question, path: Path, kind: str, progress: Progress) -> str:
        """Writes a file of this suffix, with scratch files beside it, and says what it holds."""


class Task(ABC):
    """What is to be learnt from one graph. It holds no device, so any trainers may share it.

    Making one splits the examples and checks them. `scalings` are those of a run that is being
    continued; a new run finds its own.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """The settings whose defaults are not those of `Settings`."""
    scorecard: ClassVar[Scorecard]
    shape_kind: ClassVar[type[Shape]]
    prediction: ClassVar[type[Prediction]]
    examples_are: ClassVar[str]
    """Such as "Edges"."""
    on_many_ranks: ClassVar[bool] = True
    capturable: ClassVar[bool] = True
    """Whether a CUDA graph can replay its model and its loss."""

    graph: Graph
    """What the model sees in training."""
    shape: Shape
    scalings: Scalings
    splits: dict[str, Tensor]
    """The examples of train, val and test, along the last dimension."""
    origin: str
    """A clause on how they were split."""

    def __init__(self, graph: Graph, settings: Settings, scalings: Scalings | None = None) -> None:
        self.check(settings)

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuses the settings that this task cannot follow. Subclasses add their own rules."""
        if not cls.on_many_ranks and (job_ranks().size > 1 or str(settings.devices or 1) != "1"):
            raise InputError(
                f"--task {settings.task} trains on one device; run it without --devices or torchrun"
            )

    @abstractmethod
    def model(self, settings: Settings, device: torch.device) -> Module:
        """A new model, which is called on a batch. Any `stoker.Embedding` in it is trained too."""

    @abstractmethod
    def examples(
        self, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> tuple[Examples, Mapping[str, HeldOut]]:
        """Those to train on, and those of val and test unless they are empty. Collective."""

    @abstractmethod
    def headline(self, summary: Mapping[str, Any]) -> str:
        """A finished run's result in one line."""

    def answers(self) -> list[Tensor]:
        """The labels of each split, if examples have any, so that a run notices a change."""
        return []

    def baseline(self) -> dict[str, float] | None:
        """The best score and progress in validation of a model whose answer is always the same."""
        return None

    def rivals(
        self, settings: Settings, device: torch.device, progress: Progress
    ) -> dict[str, float]:
        """The test's results for methods that learn nothing, by their keys in the run's JSON."""
        return {}
