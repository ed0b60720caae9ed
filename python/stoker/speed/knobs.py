"""The settings that the tuner tries."""

import math
from functools import partial

import torch

from stoker._native.engine import core
from stoker.graph import Graph
from stoker.placement.budget import edges_of, survey
from stoker.placement.plan import Place, alternatives
from stoker.runtime.ranks import job_ranks
from stoker.speed.search import Change, Knob
from stoker.store.columns import Role
from stoker.store.storage import DEALT_LAYOUTS
from stoker.training.job.device import has_half_precision
from stoker.training.loading import feature_bytes
from stoker.training.settings import Settings
from stoker.training.tasks.node import FIXED_AGGREGATORS, NodePrediction

_MIB = 1 << 20
_BLOCK_ROWS = (16, 256, 4096)
_FANOUTS = ((10, 5), (5, 5, 5), (10, 5, 5), (15, 10, 5), (30, 30, 30))
_BATCH_SIZES = (256, 1024, 2048, 4096, 8192)
_VALUES_PER_SECOND = 10**9  # That a slow machine aggregates.
_UNPLACED: Change = dict.fromkeys(("location", "cache", "layout", "block_rows"))


def speed_knobs(graph: Graph, settings: Settings, device: torch.device) -> list[Knob]:
    """Those that cannot change a result."""
    ranks = job_ranks()
    budget = survey(device, settings.memory, settings.gpu_memory, ranks=ranks)
    features = feature_bytes(graph.nodes.column(Role.FEATURES), settings)
    placements = [*map(_as_change, alternatives(features, edges_of(graph), budget)), _UNPLACED]
    cores = min(ranks.tell("tuning", core.usable_cores()))
    return [lambda _: placements, _block_rows, partial(_threads, cores), partial(_prefetch, cores)]


def accuracy_knobs(task: NodePrediction, device: torch.device, budget: float) -> list[Knob]:
    """Those that trade accuracy per step against steps per second, most promising first."""
    num_seeds, shape = len(task.splits["train"]), task.shape
    # A trial cannot be stopped while it aggregates, so that must be a small part of the budget.
    affordable = shape.num_edges * shape.num_features < _VALUES_PER_SECOND * budget / 10
    halves = all(job_ranks().tell("tuning", has_half_precision(device)))

    def last_hop(settings: Settings) -> list[Change]:
        exact = affordable and settings.model in FIXED_AGGREGATORS
        return [{"fanout": (*settings.fanout[:-1], -1)}] if exact else []

    def batch_sizes(settings: Settings) -> list[Change]:
        # With Adam, the rate that suits a batch grows about as the root of its size.
        return [
            {
                "batch_size": size,
                "lr": float(f"{settings.lr * math.sqrt(size / settings.batch_size):.2g}"),
            }
            for size in _BATCH_SIZES
            if size < 2 * num_seeds
        ]

    return [
        lambda settings: [{"amp": not settings.amp}] if halves else [],
        lambda _: [{"fanout": fanout} for fanout in _FANOUTS],
        lambda settings: [{"lr": float(f"{settings.lr * factor:.2g}")} for factor in (3, 1 / 3)],
        batch_sizes,
        last_hop,
        lambda settings: [{"labor": not settings.labor}],
        lambda _: [{"dtype": dtype} for dtype in ("float16", "int8")],
    ]


def _as_change(place: Place) -> Change:
    return _UNPLACED | {
        "location": place.location,
        "layout": None if place.tier == "disk" else place.layout,
        "cache": f"{place.cache // _MIB}MiB" if place.cache else None,
    }


def _block_rows(settings: Settings) -> list[Change]:
    dealt = settings.layout in DEALT_LAYOUTS
    return [{"block_rows": rows} for rows in _BLOCK_ROWS] if dealt else []


def _threads(cores: int, settings: Settings) -> list[Change]:
    fewer = sorted({max(1, cores >> halvings) for halvings in (1, 2, 3)} - {cores}, reverse=True)
    return [{"threads": count} for count in (*fewer, None)]


def _prefetch(cores: int, settings: Settings) -> list[Change]:
    return [{"prefetch": depth} for depth in (1, 2 * (settings.threads or cores) + 4, None)]
