"""The trainer's loop with sparse embeddings, judged by how it ranks held-out edges."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from stoker import optim
from stoker.graph.topology import build_csc
from stoker.runtime.progress import Progress, silent
from stoker.sampling.negatives import Negatives
from stoker.training.checkpoint import Checkpoint
from stoker.training.device import explaining_memory
from stoker.training.history import LinkEpoch
from stoker.training.link.batches import LinkPrediction
from stoker.training.link.model import Encoder
from stoker.training.link.ranking import auc, best_targets, recalls
from stoker.training.settings import Settings
from stoker.training.trainer import Trainer

_RECALL_AT = 20
# Ranking every target costs more than an epoch on a large graph, so validation takes a sample.
_MOST_VALIDATED_SOURCES = 10_000
_EDGES_AT_ONCE = 1 << 16
_MEMORY_REMEDY = (
    "validating and testing hold the whole graph and every node's vector, whatever the batch size, "
    "so lower --hidden, or use a --device with more memory"
)


class LinkTrainer(Trainer):
    _epoch_kind = LinkEpoch
    model: Encoder

    def __init__(
        self,
        task: LinkPrediction,
        settings: Settings,
        device: torch.device,
        progress: Progress = silent,
    ) -> None:
        self._task, links = task, task.links
        super().__init__(task, settings, device, progress)  # type: ignore[arg-type]
        embeddings = self.model.embeddings
        self._sparse = optim.Adam(embeddings, settings.lr) if embeddings else None
        self._optimizers += [self._sparse] if self._sparse else []
        self._wanted = {split: links.by_source(task.edges[split]) for split in task.known}
        self._known = {split: links.by_source(edges) for split, edges in task.known.items()}
        real = build_csc(links.edges[0], links.edges[1], links.size)
        self._negatives = Negatives(NegativeSampling("binary"), links.size, [real])

    def test(self) -> dict[str, float | None]:
        """The best epoch's results, and the recall of recommending the most popular targets."""
        self.model.load_state_dict(self.best_weights)
        area, recall = self._evaluate("test", "Testing")
        counts = self._task.edges["train"][1].bincount(minlength=self._task.links.size[1])
        counts = counts.to(self._device, torch.float32)
        baseline = self._recall(lambda some: counts.repeat(len(some), 1), "test", "Popularity")
        return {"test_auc": area, "test_recall_at_20": recall, "popular_recall_at_20": baseline}

    def checkpoint(self) -> Checkpoint:
        """The embeddings' optimiser state is numbered after the parameters'."""
        saved, first = super().checkpoint(), len(list(self.model.parameters()))
        states = self._sparse.state_dict()["state"] if self._sparse else {}
        return replace(saved, optimizer=saved.optimizer | {first + i: s for i, s in states.items()})

    def restore(self, saved: Checkpoint) -> None:
        first, states = len(list(self.model.parameters())), saved.optimizer.items()
        super().restore(replace(saved, optimizer={i: s for i, s in states if i < first}))
        if self._sparse:
            groups = self._sparse.param_groups
            sparse = {i - first: state for i, state in states if i >= first}
            self._sparse.load_state_dict({"param_groups": groups, "state": sparse})

    def _build(self, task: object) -> Encoder:
        return Encoder(self._task.graph, self._settings, self._device)

    @explaining_memory(_MEMORY_REMEDY)
    def _evaluate(self, split: str, phase: str) -> tuple[float, float]:
        """AUC against as many pairs that are no edges, the same at every epoch; and recall."""
        vectors = self.model.encode(self._task.graph)
        sources, targets = (vectors[name] for name in self._task.links.edge_type[::2])
        self._require_finite(float(sources.sum() + targets.sum()), phase.lower())
        edges = self._task.edges[split]
        pairs = torch.stack(self._negatives.after(edges[0], edges[1], self._settings.seed))
        parts = pairs.to(self._device).split(_EDGES_AT_ONCE, dim=1)
        scores = torch.cat([(sources[part[0]] * targets[part[1]]).sum(1) for part in parts])
        recall = self._recall(lambda some: sources[some] @ targets.T, split, phase)
        return auc(*scores.chunk(2)), recall

    def _recall(self, score: Callable[[Tensor], Tensor], split: str, phase: str) -> float:
        """The mean over the sources that have edges in the split."""
        wanted, settings = self._wanted[split], self._settings
        sources = wanted.offsets.diff().nonzero().flatten()
        sources = sources[torch.randperm(len(sources), generator=torch.Generator().manual_seed(0))]
        if settings.steps:
            sources = sources[: settings.steps * settings.batch_size]
        if split == "val":
            sources = sources[:_MOST_VALIDATED_SOURCES]
        total, known, own = 0.0, self._known[split], self._task.links.within_one_type
        with self._progress(phase, len(sources)) as advance:
            for best in best_targets(score, sources, known, _RECALL_AT, own=own):
                total += float(recalls(best, wanted).sum())
                advance(len(best.sources))
        return total / len(sources)
