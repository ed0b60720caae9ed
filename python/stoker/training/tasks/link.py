"""Link prediction: a vector for each node, such that the ends of an edge have a large product."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import gettempdir
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NegativeSampling

from stoker.graph import EdgeType, Graph
from stoker.graph.topology import build_csc
from stoker.loader import LinkNeighborLoader
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import job_ranks
from stoker.sampling.negatives import Negatives
from stoker.store.columns import Role
from stoker.training.data.encoding import encoded
from stoker.training.data.fitting import fit_encodings
from stoker.training.data.splits import SPLITS
from stoker.training.encoder import Encoder, Vectors
from stoker.training.job.device import explaining_memory
from stoker.training.links.graph import Links, LinkShape, choose_edge_type
from stoker.training.links.known import KnownPairs, known_pairs
from stoker.training.links.ranking import Scores, best_targets, recalls
from stoker.training.loading import loader_options, require_room_for_edges, with_stored_features
from stoker.training.metrics import (
    AUROC,
    LOSS,
    SCORES,
    Metric,
    Observed,
    Scorecard,
    Tally,
    Values,
    paired,
)
from stoker.training.scoring.layerwise import Sweep
from stoker.training.settings import Settings
from stoker.training.tasks.base import Examples, Fitted, Task
from stoker.training.tasks.link_scores import LinkScores

_RECALL_AT = 20
# Each edge is scored against this many of its step's negatives, whose vectors they all share.
_MOST_SHARED_NEGATIVES = 1024
# Finite, so that a source that likes all of them has a loss of 0 and not NaN.
_NO_NEGATIVE = -1e30
# Ranking every target costs more than an epoch on a large graph, so validation takes a sample.
_MOST_VALIDATED_SOURCES = 10_000
_EDGES_AT_ONCE = 1 << 16
_MEMORY_REMEDY = "validating and testing take all of a node's neighbours at once, so lower --hidden"

AUC = Metric("auc", "AUC", AUROC.measure)
# In training it is each edge's share of its batch's negatives outscored.
BATCH_AUC = Metric("auc", "AUC")
RECALL = Metric(f"recall_at_{_RECALL_AT}", f"Recall@{_RECALL_AT}", style=".1%")


def _own(examples: Tensor) -> Tensor:
    """This rank's share of those that every rank has."""
    return examples[job_ranks().rank :: job_ranks().size].contiguous()


class TrainingEdges(Examples):
    def __init__(
        self, loader: LinkNeighborLoader, edge_type: EdgeType, liked: KnownPairs, settings: Settings
    ) -> None:
        super().__init__(loader, settings)
        self._edge_type = edge_type
        self.liked = liked
        """Only what training may know: a held-out edge is a negative like any other pair."""

    def count(self, batch: HeteroData) -> int:
        return len(batch[self._edge_type].input_id)

    def observe(self, output: Vectors, batch: HeteroData) -> Observed:
        """The loss is a softmax over each edge's target and the step's negatives."""
        source, _, target = self._edge_type
        chosen = batch[source].src_index
        drawn = batch[target].dst_neg_index
        sources = output[source].index_select(0, chosen)
        targets = output[target].index_select(0, batch[target].dst_pos_index)
        positives = (sources * targets).sum(1).float()
        negatives = (sources @ output[target].index_select(0, drawn).T).float()
        liked = self.liked.among(batch[source].n_id[chosen], batch[target].n_id[drawn])
        # A score this low has no share of the softmax, so autograd need not know of the change.
        negatives.detach().masked_fill_(liked, _NO_NEGATIVE)
        others = len(drawn) - liked.count_nonzero(1)
        lost = (negatives >= positives[:, None]).count_nonzero(1)
        return {
            LOSS.name: F.softplus(negatives.logsumexp(1) - positives).sum(),
            BATCH_AUC.name: (1 - lost / others.clamp(min=1)).sum(),
        }


class Ranking:
    """A held-out split's sources, each with the targets that it should be recommended.

    Each rank takes its own share of them.
    """

    def __init__(self, task: "LinkPrediction", split: str, settings: Settings) -> None:
        links = task.links
        self._wanted = links.by_source(task.splits[split])
        self._known, self._own = links.by_source(task.known[split]), links.within_one_type
        sources = self._wanted.offsets.diff().nonzero().flatten()
        sources = sources[torch.randperm(len(sources), generator=torch.Generator().manual_seed(0))]
        if settings.steps:
            sources = sources[: settings.steps * settings.batch_size * job_ranks().size]
        self._sources = _own(sources[:_MOST_VALIDATED_SOURCES] if split == "val" else sources)

    def recalls(
        self, score: Callable[[Tensor], Tensor], phase: str, progress: Progress
    ) -> Iterator[tuple[Observed, int]]:
        with progress(phase, len(self._sources)) as advance:
            for best in best_targets(score, self._sources, self._known, _RECALL_AT, own=self._own):
                yield {RECALL.name: recalls(best, self._wanted).sum()}, len(best.sources)
                advance(len(best.sources))


class HeldOutEdges:
    """Judged by their AUC against as many pairs that are no edges, and by recall."""

    def __init__(self, pairs: Tensor, ranking: Ranking, edge_type: EdgeType, sweep: Sweep) -> None:
        """The first half of `pairs` are the edges."""
        self._pairs, self._ranking, self._edge_type, self._sweep = pairs, ranking, edge_type, sweep

    def judge(
        self, model: Encoder, phase: str, progress: Progress
    ) -> Iterator[tuple[Observed, int]]:
        with explaining_memory(_MEMORY_REMEDY):
            scores = Scores(model.encode(self._sweep, Path(gettempdir())), self._edge_type)
            if not scores.are_finite():
                raise FloatingPointError
            count = self._pairs.size(1)
            for some in _own(torch.arange(count)).split(_EDGES_AT_ONCE):
                found = scores.of_pairs(*self._pairs[:, some])
                yield {SCORES: paired((some < count // 2).to(found), found)}, len(some)
            yield from self._ranking.recalls(scores.of_all_targets, phase, progress)


class LinkPrediction(Task):
    """Edges are split by their masks or the seed. Held-out ones are in no graph that it sees."""

    defaults: ClassVar = {"fanout": (10, 5), "hidden": 64, "dropout": 0.2, "lr": 0.005}
    scorecard = Scorecard((LOSS, BATCH_AUC), (AUC, RECALL), score=RECALL, progress=AUC)
    shape_kind = LinkShape
    prediction = LinkScores
    examples_are = "Edges"
    baseline_is = "the most popular"
    capturable = False  # The embeddings' gradients have as many rows as the batch has nodes.
    shape: LinkShape

    def __init__(self, graph: Graph, settings: Settings, fitted: Fitted | None = None) -> None:
        super().__init__(graph, settings)
        require_room_for_edges(graph, settings.memory)
        # Only edges are held out, so every node that has an edge type trains.
        joined = dict.fromkeys(end for edge_type in graph.edge_sets for end in edge_type[::2])
        self.encodings = fitted.encodings if fitted else fit_encodings(graph, joined)
        self.links = Links(encoded(graph, self.encodings), settings.edge_type)
        self.shape = self.links.shape
        split = self.links.split(settings.seed)
        self.splits = dict(zip(SPLITS, split.predicted, strict=True))
        self.known = dict(zip(SPLITS[1:], split.known, strict=True))
        self.graph = self.links.graph_without(split.hidden)
        self._liked = split.liked
        by = "their masks" if self.shape.split_by_masks else f"--seed {settings.seed}"
        self.origin = f", split by {by}"
        if split.num_overruled:
            self.origin += f", less {split.num_overruled:,} whose reverse is in a later split"

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        settings.require("model", settings.model in ("sage", "gat"), "sage or gat for --task link")
        for name in ("label_kind", "metric", "class_weights"):
            settings.require(name, getattr(settings, name) is None, "left out for --task link")

    @classmethod
    def implied_by(cls, graph: Graph, settings: Settings) -> dict[str, Any]:
        name = choose_edge_type(list(graph.edge_sets), settings.edge_type)
        return {"by_time": graph.edge_sets[name].name_of(Role.TIME) is not None}

    def model(self, settings: Settings, device: torch.device) -> Encoder:
        return Encoder(self.graph, settings, device, self.encodings)

    def examples(
        self, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> tuple[TrainingEdges, dict[str, HeldOutEdges]]:
        links, options = self.links, loader_options(settings, device)
        loader = LinkNeighborLoader(
            with_stored_features(self.graph, settings, device),
            list(settings.fanout),
            (links.edge_type, self.splits["train"]),
            neg_sampling="triplet",
            exclude_label_edges=True,
            shared_negatives=_MOST_SHARED_NEGATIVES,
            shuffle=True,
            distributed=job_ranks().size > 1,
            **options,
        )
        liked = self._liked
        if links.within_one_type:  # Nor is a node ever recommended to itself.
            liked = torch.cat([liked, torch.arange(links.size[0]).expand(2, -1)], dim=1)
        known = known_pairs(liked, links.size, device)

        del options["batch_size"], options["seed"], options["labor"]
        sweep, held_out = Sweep(self.graph, settings.hidden, ranks=job_ranks(), **options), {}
        real = build_csc(links.edges[0], links.edges[1], links.size)
        negatives = Negatives(NegativeSampling("binary"), links.size, (None, None), [real])
        for split in self.known:
            edges, ranking = self.splits[split], Ranking(self, split, settings)
            pairs = torch.stack(negatives.after(edges[0], edges[1], None, settings.seed))
            held_out[split] = HeldOutEdges(pairs, ranking, links.edge_type, sweep)
        return TrainingEdges(loader, links.edge_type, known, settings), held_out

    def headline(self, summary: Mapping[str, Any]) -> str:
        return (
            "Test recall@20 {test_recall_at_20:.1%}, against {popular_recall_at_20:.1%} for the "
            "most popular; AUC {test_auc:.3f}; at epoch {best_epoch}"
        ).format_map(summary)

    def baseline(self, settings: Settings, device: torch.device, progress: Progress) -> Values:
        """Of recommending the most popular targets to everyone; its AUC is a constant score's."""
        counts = self.splits["train"][1].bincount(minlength=self.links.size[1])
        counts = counts.to(device, torch.float32)
        tally, ranking = Tally([RECALL]), Ranking(self, "test", settings)
        for each in ranking.recalls(lambda ids: counts.repeat(len(ids), 1), "Popularity", progress):
            tally.add(*each)
        return {AUC.name: 0.5, **tally.values()}

    def more_results(self, baseline: Values) -> Values:
        return {RECALL.key("popular"): baseline[RECALL.name]}
