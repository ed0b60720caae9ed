"""What a run's settings ask of its loaders and its features."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stoker.graph import Graph
from stoker.graph.lists import out_degrees
from stoker.placement.budget import edges_of, survey
from stoker.placement.plan import Part, Place, place_converted
from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size, parse_size
from stoker.runtime.progress import Progress
from stoker.runtime.ranks import job_ranks
from stoker.sampling.last_hop import LastHop
from stoker.store.storage import DEALT_LAYOUTS
from stoker.table import Table
from stoker.training.data.features import features_of
from stoker.training.data.owners import at_hand, held_like
from stoker.training.settings import Settings

# Its two ends as int64, and its place in the graph that is left.
_BYTES_TO_SPLIT_AN_EDGE = 20


def loader_options(settings: Settings, device: torch.device) -> dict[str, Any]:
    names = "batch_size", "seed", "labor", "threads", "prefetch", "memory", "gpu_memory"
    return {"device": device} | {name: getattr(settings, name) for name in names}


def require_room_for_edges(graph: Graph, memory: int | str | None = None) -> None:
    """For predicting links, which rebuilds the graph in memory without the held-out edges."""
    needs = [
        (edges_of(graph).nbytes, "the budget is", survey(None, memory).memory),
        (_BYTES_TO_SPLIT_AN_EDGE * graph.num_edges, "the free memory is", available_memory()),
    ]
    for needed, limit, room in needs:
        if needed > room:
            raise InputError(
                f"predicting links holds all {graph.num_edges:,} edges in memory, which takes at "
                f"least {format_size(needed)}, but {limit} {format_size(room)}; free some, raise "
                "--memory, or use fewer edges"
            )


def feature_bytes(x: Tensor | Table, settings: Settings) -> int:
    """The size of x in the type that the settings ask for."""
    return x.shape[0] * _as_table(x).format.stored_as(settings.dtype).nbytes


def with_stored_features(graph: Graph, settings: Settings, device: torch.device) -> Graph:
    """The graph for a run's loaders to share. Its node types divide any cache by their sizes."""
    features = {
        k: x for k, nodes in graph.node_sets.items() if (x := features_of(nodes)) is not None
    }
    sizes = {name: feature_bytes(at_hand(x), settings) for name, x in features.items()}
    for name, x in features.items():
        cache = settings.cache and parse_size(settings.cache, "cache") * sizes[name] // sum(
            sizes.values()
        )
        own = replace(settings, cache=cache)
        features[name] = held_like(x, stored_features(at_hand(x), graph, own, device, name))
    return graph.with_features(features)


def with_last_hop(
    graph: Graph, aggr: str, settings: Settings, device: torch.device, progress: Progress
) -> tuple[Graph, LastHop]:
    """`with_stored_features`, and their aggregates, which are kept alike and share any cache.

    Aggregates stay in float32, so beside features of another `--dtype` the loader places them.
    """
    if alike := settings.dtype is None:
        half = settings.cache and parse_size(settings.cache, "cache") // 2
        settings = replace(settings, cache=half)
    stored = with_stored_features(graph, settings, device)
    # A rank must read all of x, with the values that `--dtype` leaves.
    spread = settings.layout == "distributed"
    whole = replace(settings, location=None, layout=None, cache=None, block_rows=None)
    source = with_stored_features(graph, whole, device) if spread else stored
    options: dict[str, Any] = {"threads": settings.threads, "memory": settings.memory}
    last_hop = LastHop(source, aggr, progress=progress, **options)
    if alike:
        last_hop.rows = stored_features(last_hop.rows, graph, settings, device)
    return stored, last_hop


def stored_features(
    x: Tensor | Table,
    graph: Graph,
    settings: Settings,
    device: torch.device,
    node_type: str | None = None,
) -> Tensor | Table:
    """One of the graph's x, in the type, place and layout that the settings ask for."""
    if settings.location is None and settings.layout is None:
        return _narrowed(x, graph, settings, device)
    dealt = settings.layout in DEALT_LAYOUTS
    readers = [e.neighbors for name, e in graph.edge_sets.items() if node_type in (None, name[0])]
    return Table(
        x,
        settings.location or "host",
        settings.layout or _usual_layout(graph),
        settings.dtype,
        settings.cache,
        device=device,
        block_rows=settings.block_rows,
        weights=out_degrees(readers, x.shape[0]) if dealt else None,
    )


def _narrowed(
    x: Tensor | Table, graph: Graph, settings: Settings, device: torch.device
) -> Tensor | Table:
    """x in its new type: on disk if it outgrows the budget, or else for the loader to place."""
    source = _as_table(x)
    if source.format.stored_as(settings.dtype) == source.format:
        return x
    rows = Part(feature_bytes(x, settings), stored=source.home.file is not None)
    budget = survey(None, settings.memory, ranks=job_ranks())
    if graph.part:
        budget = budget.for_part()
    place = place_converted(rows, edges_of(graph.held_edges()), budget)
    table = Table(x, place.tier, _usual_layout(graph), settings.dtype, place.cache, device=device)
    table.borrowed = place == Place("host")
    return table


def _usual_layout(graph: Graph) -> str:
    """A part's rows are its rank's alone."""
    return "replicated" if graph.part else "continuous"


def _as_table(x: Tensor | Table) -> Table:
    return x if isinstance(x, Table) else Table.over(x)
