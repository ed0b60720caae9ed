"""A run's best model in a process that answers many questions."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from stoker.training.job.device import choose_device
from stoker.training.job.parts import require_whole
from stoker.training.predict import load_prediction, read_trained
from stoker.training.run.folder import Run
from stoker.training.tasks.base import Query


class Predictor:
    """Loads a run and its graph once. Any number of threads may then call it.

    Args:
        run: The folder that `stoker train` made.
        graph: Another store with the same columns, or the run's own after a move.
        root: Where cora, citeseer and pubmed are kept.
        device: "auto", "cpu", "cuda" or "cuda:N". Neighbours are found on the CPU.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        graph: str | os.PathLike[str] | None = None,
        *,
        root: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
    ) -> None:
        places = (None if place is None else os.fspath(place) for place in (graph, root))
        trained = read_trained(Run(Path(run)), *places)
        require_whole(trained.settings.graph, "a Predictor", "give as graph=")
        self._settings, (chosen, _) = trained.settings, choose_device(str(device))
        self._prediction = load_prediction(trained, chosen, download=root is not None)

    @property
    def class_names(self) -> list[str] | None:
        """What each column of probabilities stands for; None if only for its number."""
        labels = self._prediction.labels
        return list(labels.names) if labels and labels.names else None

    def predict(
        self,
        ids: Iterable[Any],
        fanout: Sequence[int] | None = None,
        at: Any = None,
        *,
        nodes: Any = None,
        edges: Iterable[Any] | None = None,
    ) -> NDArray[Any]:
        """Return a row for each id: a probability per class or label, or a number.

        Args:
            ids: The nodes' own ids. For a link run, (source, target) pairs, which get scores.
            fanout: Samples so many neighbours at each hop. By default all are used.
            at: For a run that was trained on times, the moment to answer as of, or one for each id.
            nodes: Nodes that the graph lacks, for this call only: a dict from each new id to its
                columns, as a dict by name or a vector; or a DataFrame with the ids as its index.
            edges: Further edges, for this call only, each (source, target) or (source, target,
                columns), and then its weight if the model takes weights. If the graph is
                undirected, so are they.
        """
        return self._answer(Query(ids, fanout, at, nodes, edges))

    def embed(
        self,
        ids: Iterable[Any],
        node_type: str | None = None,
        *,
        at: Any = None,
        nodes: Any = None,
        edges: Iterable[Any] | None = None,
    ) -> NDArray[Any]:
        """Return each node's vector: the last hidden layer, or what a link run scores by."""
        query = Query(ids, at=at, nodes=nodes, edges=edges, node_type=node_type, embeddings=True)
        return self._answer(query)

    def _answer(self, query: Query) -> NDArray[Any]:
        self._prediction.require_taken(query, self._settings)
        return self._prediction.answer(query)
