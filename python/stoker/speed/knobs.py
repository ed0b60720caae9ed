"""The settings that the tuner tries."""

import math
from functools import partial

import torch

from stoker._native.engine import core
from stoker.graph import Graph
from stoker.runtime.gpu import gpu_of
from stoker.runtime.memory import gpu_budget, parse_size
from stoker.runtime.ranks import job_ranks
from stoker.speed.search import Change, Knob
from stoker.store.storage import DEALT_LAYOUTS
from stoker.training.loading import edge_bytes, feature_bytes, memory_budget
from stoker.training.settings import Settings

_MIB = 1 << 20
_CACHE_SHARES = (0.5, 0.25, 0.1)
_BLOCK_ROWS = (16, 256, 4096)
_FANOUTS = ((15, 10, 5), (10, 5, 5), (5, 5, 5), (10, 5), (30, 30, 30))
_BATCH_SIZES = (1024, 2048, 4096, 8192)
_UNPLACED: Change = dict.fromkeys(("location", "cache", "layout", "block_rows"))


def speed_knobs(graph: Graph, settings: Settings, device: torch.device) -> list[Knob]:
    """Those that cannot change a result."""
    ranks, gpu = job_ranks(), gpu_of(device)
    features, edges = feature_bytes(graph.nodes.attributes["x"], settings), edge_bytes(graph)
    host = memory_budget(settings) - edges
    on_gpu = parse_size(settings.gpu_memory or gpu_budget(gpu.free_memory())) - edges if gpu else 0
    cores, on_gpu = (min(ranks.tell("tuning", n)) for n in (core.usable_cores(), on_gpu))

    places: list[Change] = []
    if gpu and features <= on_gpu:
        places += [{"location": "device", "layout": "replicated"}]
    if features <= host:
        places += [{"location": "host", "cache": size} for size in _caches(features, on_gpu)]
    else:
        places += [
            {"location": "disk", "cache": size}
            for size in _caches(features, host // len(ranks.local))
        ]
    if ranks.size > 1:
        location, room = ("device", on_gpu) if gpu else ("host", host // len(ranks.local))
        if features // len(ranks.local) <= room:
            places += [{"location": location, "layout": name} for name in ("chunked", "continuous")]
        if (left := room - features // ranks.size) >= 0:
            shards = {"location": location, "layout": "distributed"}
            places += [shards | {"cache": size} for size in _caches(features, left)]
    placements = [_UNPLACED | place for place in [*places, {}]]
    return [lambda _: placements, _block_rows, partial(_threads, cores), partial(_prefetch, cores)]


def accuracy_knobs(num_seeds: int) -> list[Knob]:
    """Those that trade accuracy per step against steps per second."""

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
        lambda _: [{"fanout": fanout} for fanout in _FANOUTS],
        batch_sizes,
        lambda settings: [{"lr": float(f"{settings.lr * factor:.2g}")} for factor in (3, 1 / 3)],
        lambda _: [{"dtype": dtype} for dtype in ("float16", "int8")],
    ]


def _caches(features: int, room: int) -> list[str | None]:
    """Sizes that fit, the largest first, and no cache."""
    sizes = {int(min(features, room) * share) // _MIB for share in _CACHE_SHARES}
    return [*(f"{size}MiB" for size in sorted(sizes, reverse=True) if size > 0), None]


def _block_rows(settings: Settings) -> list[Change]:
    dealt = settings.layout in DEALT_LAYOUTS
    return [{"block_rows": rows} for rows in _BLOCK_ROWS] if dealt else []


def _threads(cores: int, settings: Settings) -> list[Change]:
    fewer = sorted({max(1, cores >> halvings) for halvings in (1, 2, 3)} - {cores}, reverse=True)
    return [{"threads": count} for count in (*fewer, None)]


def _prefetch(cores: int, settings: Settings) -> list[Change]:
    return [{"prefetch": depth} for depth in (1, 2 * (settings.threads or cores) + 4, None)]
