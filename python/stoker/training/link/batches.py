"""A link run's split of the edges, its training batches and its loss."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from stoker.graph import EdgeType
from stoker.loader import LinkNeighborLoader
from stoker.training.link.known import KnownPairs, known_pairs
from stoker.training.link.model import Vectors
from stoker.training.link.task import Links
from stoker.training.loading import loader_options, stored_features
from stoker.training.settings import Settings
from stoker.training.splits import SPLITS

# Each edge is scored against this many of its batch's negatives, since their vectors are at hand.
_MOST_SHARED_NEGATIVES = 1024
# Finite, so that a source that likes all of them has a loss of 0 and not NaN.
_NO_NEGATIVE = -1e30


class TrainingEdges(NamedTuple):
    loader: LinkNeighborLoader
    edge_type: EdgeType
    steps: int
    liked: KnownPairs
    """Only what training may know: a held-out edge is a negative like any other pair."""

    def batches(self, epoch: int) -> Iterator[Any]:
        self.loader.set_epoch(epoch)
        batch: Any
        for batch in islice(self.loader, self.steps):
            batch.batch_size = len(batch[self.edge_type].input_id)
            yield batch

    def score(self, vectors: Vectors, batch: HeteroData) -> tuple[Tensor, Tensor]:
        """A batch's summed softmax loss, and its edges' summed shares of negatives outscored."""
        source, _, target = self.edge_type
        chosen = batch[source].src_index
        drawn = batch[target].dst_neg_index[:_MOST_SHARED_NEGATIVES]
        sources = vectors[source].index_select(0, chosen)
        targets = vectors[target].index_select(0, batch[target].dst_pos_index)
        positives = (sources * targets).sum(1).float()
        negatives = (sources @ vectors[target].index_select(0, drawn).T).float()
        liked = self.liked.among(batch[source].n_id[chosen], batch[target].n_id[drawn])
        # A score this low has no share of the softmax, so autograd need not know of the change.
        negatives.detach().masked_fill_(liked, _NO_NEGATIVE)
        loss = F.softplus(negatives.logsumexp(1) - positives).sum()
        others = len(drawn) - liked.count_nonzero(1)
        lost = (negatives >= positives[:, None]).count_nonzero(1)
        return loss, (1 - lost / others.clamp(min=1)).sum()


class LinkPrediction:
    """Edges split by their masks or `seed`. Those held out are in no graph that a model sees."""

    def __init__(self, links: Links, seed: int) -> None:
        self.links, self.shape = links, links.shape
        split = links.split(seed)
        self.edges = dict(zip(SPLITS, split.predicted, strict=True))
        self.known = dict(zip(SPLITS[1:], split.known, strict=True))
        self.graph = links.graph_without(split.hidden)
        self._liked = split.liked
        self.origin = ", split by " + (
            "their masks" if self.shape.split_by_masks else f"--seed {seed}"
        )
        if split.num_overruled:
            self.origin += f", less {split.num_overruled:,} whose reverse is in a later split"

    def seeds(self, settings: Settings, device: torch.device) -> dict[str, TrainingEdges]:
        edge_type = self.links.edge_type
        loader = LinkNeighborLoader(
            self.graph,
            list(settings.fanout),
            (edge_type, self.edges["train"]),
            neg_sampling="triplet",
            exclude_label_edges=True,
            shuffle=True,
            **loader_options(settings, device),
        )
        for store in loader.data.node_stores:
            if "x" in store:
                store.x = stored_features(store.x, self.graph, settings, device)
        steps = min(len(loader), settings.steps or len(loader))
        liked = self._liked
        if self.links.within_one_type:  # Nor is a node ever recommended to itself.
            liked = torch.cat([liked, torch.arange(self.links.size[0]).expand(2, -1)], dim=1)
        known = known_pairs(liked, self.links.size, device)
        return {"train": TrainingEdges(loader, edge_type, steps, known)}
