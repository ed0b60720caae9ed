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
from stoker.training.link.model import Vectors
from stoker.training.link.task import Links
from stoker.training.loading import loader_options, stored_features
from stoker.training.settings import Settings
from stoker.training.task import SPLITS

# Each edge is scored against this many of its batch's negatives, since their vectors are at hand.
_MOST_SHARED_NEGATIVES = 1024


class TrainingEdges(NamedTuple):
    loader: LinkNeighborLoader
    edge_type: EdgeType
    steps: int

    def batches(self, epoch: int) -> Iterator[Any]:
        self.loader.set_epoch(epoch)
        batch: Any
        for batch in islice(self.loader, self.steps):
            batch.batch_size = len(batch[self.edge_type].input_id)
            yield batch

    def score(self, vectors: Vectors, batch: HeteroData) -> tuple[Tensor, Tensor]:
        """A batch's summed softmax loss, and its edges' summed shares of negatives outscored."""
        source, _, target = self.edge_type
        drawn = batch[target].dst_neg_index[:_MOST_SHARED_NEGATIVES]
        sources = vectors[source].index_select(0, batch[source].src_index)
        targets = vectors[target].index_select(0, batch[target].dst_pos_index)
        positives = (sources * targets).sum(1).float()
        negatives = (sources @ vectors[target].index_select(0, drawn).T).float()
        loss = F.softplus(negatives.logsumexp(1) - positives).sum()
        return loss, (negatives < positives[:, None]).count_nonzero() / len(drawn)


class LinkPrediction:
    """Edges split 80:10:10 by `seed`. Those that are held out are in no graph that a model sees."""

    def __init__(self, links: Links, seed: int) -> None:
        self.links, self.shape = links, links.shape
        self.edges = dict(zip(SPLITS, links.split(seed), strict=True))
        self.graph = links.graph_without(torch.cat([self.edges["val"], self.edges["test"]], dim=1))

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
        return {"train": TrainingEdges(loader, edge_type, steps)}
