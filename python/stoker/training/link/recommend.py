"""The best new targets of every source, as columns in the user's own ids."""

from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.training.checkpoint import load_weights
from stoker.training.link.model import Encoder
from stoker.training.link.ranking import best_targets
from stoker.training.link.task import Links
from stoker.training.predictions import id_column
from stoker.training.settings import Settings


def recommend(
    links: Links,
    settings: Settings,
    weights: dict[str, Tensor],
    count: int,
    device: torch.device,
    progress: Progress = silent,
) -> Iterator[dict[str, NDArray[Any]]]:
    """The model sees every like, the held-out ones too, and no edge is recommended."""
    graph = links.whole_graph()
    model = Encoder(graph, settings, device)
    load_weights(model, weights)
    vectors = model.encode(graph)
    source, _, target = links.edge_type
    if not (vectors[source].isfinite().all() and vectors[target].isfinite().all()):
        raise InputError("the model's output is not finite; look for NaN or huge features")

    def score(some: Tensor) -> Tensor:
        return vectors[source][some] @ vectors[target].T

    everyone, known, empty = torch.arange(links.size[0]), links.by_source(links.edges), True
    with progress("Ranking", len(everyone)) as advance:
        for best in best_targets(score, everyone, known, count, own=links.within_one_type):
            rows, places = best.scores.isfinite().nonzero(as_tuple=True)
            if len(rows):
                empty = False
                yield {
                    "source": id_column(links.nodes[source], best.sources)[rows.numpy()],
                    "rank": (places + 1).numpy(),
                    "target": id_column(links.nodes[target], best.targets[rows, places]),
                    "score": best.scores[rows, places].numpy(),
                }
            advance(len(best.sources))
    if empty:
        raise InputError("there is nothing to recommend: every pair of nodes is an edge already")
