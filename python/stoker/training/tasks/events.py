"""Link prediction by time: later edges are held out, and each is told from the past alone."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from stoker.graph import EdgeType, Graph
from stoker.loader import LinkNeighborLoader
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.runtime.ranks import ALONE, job_ranks
from stoker.store.manifest import reverse_of
from stoker.training.data.splits import SPLITS
from stoker.training.events.history import (
    EventShape,
    fit_columns,
    history_of,
    shape_of,
    trained_targets,
)
from stoker.training.events.meetings import Meetings
from stoker.training.events.model import EventModel
from stoker.training.events.scoring import THE_PAST
from stoker.training.events.split import split_by_time, with_negatives
from stoker.training.events.times import name_time, time_name
from stoker.training.links.graph import choose_edge_type
from stoker.training.loading import loader_options, require_room_for_edges, with_stored_features
from stoker.training.metrics import AP, LOSS, SCORES, Observed, Scorecard, Tally, Values, paired
from stoker.training.settings import Settings
from stoker.training.tasks.base import Examples, Fitted, Task
from stoker.training.tasks.event_scores import EventScores
from stoker.training.tasks.link import AUC, LinkPrediction

# Every node has a place for so many events of each type, however few it has.
_LARGEST_FANOUT = 1024


class TrainingEvents(Examples):
    def __init__(self, loader: LinkNeighborLoader, edge_type: EdgeType, settings: Settings) -> None:
        super().__init__(loader, settings)
        self._edge_type = edge_type

    def count(self, batch: HeteroData) -> int:
        return len(batch[self._edge_type].input_id)

    def observe(self, output: Tensor, batch: HeteroData) -> Observed:
        """An event's loss is the mean of its own and its negative's, as in validation."""
        positives, negatives = output.float().chunk(2)
        return {LOSS.name: (F.softplus(-positives) + F.softplus(negatives)).sum() / 2}


class HeldOutEvents:
    """Each is scored as of its own time, so the earlier held-out ones are part of its past."""

    def __init__(self, loader: LinkNeighborLoader, edge_type: EdgeType) -> None:
        self._loader, self._edge_type = loader, edge_type

    def judge(
        self, model: EventModel, phase: str, progress: Progress
    ) -> Iterator[tuple[Observed, int]]:
        with progress(phase, len(self._loader)) as advance:
            batch: Any
            for batch in self._loader:
                scores, truth = model(batch), batch[self._edge_type].edge_label
                loss = F.binary_cross_entropy_with_logits(scores, truth, reduction="sum")
                yield {LOSS.name: loss, SCORES: paired(truth, scores)}, len(scores)
                advance(1)


class EventPrediction(Task):
    """One graph serves every split, since a sample holds nothing from its seed's time on."""

    defaults: ClassVar = {**LinkPrediction.defaults, "fanout": (32,)}
    scorecard = Scorecard((LOSS,), (LOSS, AP, AUC), score=AP, progress=AUC)
    shape_kind = EventShape
    prediction = EventScores
    examples_are = "Edges"
    baseline_is = "remembering pairs"
    capturable = False  # The vectors' gradients have as many rows as the batch has targets.
    shape: EventShape

    def __init__(self, graph: Graph, settings: Settings, fitted: Fitted | None = None) -> None:
        super().__init__(graph, settings)
        require_room_for_edges(graph, settings.memory)
        self._edge_type = name = choose_edge_type(list(graph.edge_sets), settings.edge_type)
        if not time_name(graph.edge_sets[name]):
            raise InputError(
                f"--by-time needs a time for each edge of {','.join(name)}; import them with "
                "--time, or give them the integers edge_time"
            )
        self.splits = dict(zip(SPLITS, split_by_time(graph, name), strict=True))
        training = self.splits["train"]
        self.shape, last = shape_of(graph, name, training), int(training[2, -1])
        self.encodings = fitted.encodings if fitted else fit_columns(graph, self.shape, last)
        self.graph = history_of(graph, self.shape, self.encodings)
        val, test = (
            name_time(int(self.splits[split][2, 0]), dated=self.shape.predicted.dated)
            for split in SPLITS[1:]
        )
        self.origin = f", split by time: validation begins at {val}, and the test at {test}"
        heard = self.graph.edge_sets
        if unheard := [k for k in graph.edge_sets if k not in heard and reverse_of(k) not in heard]:
            self.origin += (
                f". Not used, for want of times in training: {'; '.join(map(','.join, unheard))}"
            )

    @classmethod
    def check(cls, settings: Settings) -> None:
        LinkPrediction.check(settings)
        rule = "for --task link by time; --no-by-time ignores the times"
        settings.require("model", settings.model == "sage", f"sage {rule}")
        settings.require("labor", not settings.labor, f"left out {rule}")
        bounded = all(0 < count <= _LARGEST_FANOUT for count in settings.fanout)
        settings.require("fanout", bounded, f"counts from 1 to {_LARGEST_FANOUT:,} {rule}")

    def model(self, settings: Settings, device: torch.device) -> EventModel:
        model = EventModel(self.graph, self.shape, self.encodings, settings, device)
        model.vectors.learn(trained_targets(self._edge_type, self.splits["train"]))
        return model

    def examples(
        self, settings: Settings, device: torch.device, progress: Progress = silent
    ) -> tuple[TrainingEvents, dict[str, HeldOutEvents]]:
        def loader_of(events: Tensor, **options: Any) -> LinkNeighborLoader:
            pairs, fanout = (self._edge_type, events[:2]), list(settings.fanout)
            options |= loader_options(settings, device) | {"distributed": job_ranks().size > 1}
            return LinkNeighborLoader(graph, fanout, pairs, edge_label_time=events[2], **options)

        graph, held_out = with_stored_features(self.graph, settings, device), {}
        training = loader_of(self.splits["train"], neg_sampling="triplet", shuffle=True, **THE_PAST)
        for split in SPLITS[1:]:
            pairs, sampler = self._pairs(split, settings), training.link_sampler
            loader = loader_of(pairs, edge_label=pairs[3].float(), neighbor_sampler=sampler)
            held_out[split] = HeldOutEvents(loader, self._edge_type)
        return TrainingEvents(training, self._edge_type, settings), held_out

    def baseline(self, settings: Settings, device: torch.device, progress: Progress) -> Values:
        """EdgeBank: yes to a pair that has had an edge in this direction, and no to any other."""
        events = torch.cat(list(self.splits.values()), dim=1)
        meetings = Meetings(events[:2], events[2], self.shape.num_nodes[self._edge_type[2]])
        *pairs, truth = self._pairs("test", settings)
        tally = Tally(self.scorecard.results, ALONE)
        tally.add({SCORES: paired(truth, meetings(*pairs).float())}, len(truth))
        return tally.values()

    def answers(self) -> list[Tensor]:
        """All that the model hears of the edges, so that a run notices another time or weight."""
        streams = (self.graph.edge_sets[each.type] for each in self.shape.streams)
        return [values for edges in streams for values in edges.attributes.values()]

    def _pairs(self, split: str, settings: Settings) -> Tensor:
        source, _, target = self._edge_type
        count, own = self.shape.num_nodes[target], source == target
        pairs = with_negatives(self.splits[split], count, settings.seed, own=own)
        step = settings.batch_size * job_ranks().size
        return pairs[:, : 2 * settings.steps * step] if settings.steps else pairs
