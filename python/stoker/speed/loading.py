"""What a loader's batches cost, stage by stage."""

import statistics
import time
from dataclasses import dataclass
from itertools import chain, islice, repeat

from stoker.loader import NeighborLoader, stages

_WARM_UP = 3


@dataclass(frozen=True)
class StageCost:
    """Medians per batch, on the one thread or stream that does the stage."""

    milliseconds: float
    bytes: int


@dataclass(frozen=True)
class Loading:
    plan: str
    batches: int
    milliseconds_per_batch: float
    nodes: int
    edges: int
    stages: dict[str, StageCost]
    cache_hit_rate: float | None
    """Of the rows of `x`; None if it has no cache."""


def measure_loading(loader: NeighborLoader, batches: int) -> Loading:
    """Takes batches as fast as they come, over as many epochs as it needs."""
    stream = chain.from_iterable(repeat(loader))
    costs: list[stages.BatchStages] = []
    stages.observers.append(costs.append)
    try:
        for _ in islice(stream, _WARM_UP):
            pass
        began = time.perf_counter()
        samples = [(batch.n_id, batch.edge_index.shape[1]) for batch in islice(stream, batches)]
        seconds = time.perf_counter() - began
    finally:
        stages.observers.remove(costs.append)
    del costs[:_WARM_UP]

    nodes = [len(ids) for ids, _ in samples]
    tables = loader.tables()
    cache = tables["x"].cache if "x" in tables else None
    hits = cache and sum(int(cache.find(ids)[0].sum()) for ids, _ in samples) / sum(nodes)
    by_stage = {
        name: StageCost(
            1000 * statistics.median(cost.stages[name].duration() for cost in costs),
            statistics.median_low(cost.stages[name].nbytes for cost in costs),
        )
        for name in costs[0].stages
    }
    sizes = statistics.median_low(nodes), statistics.median_low(edges for _, edges in samples)
    return Loading(loader.plan, batches, 1000 * seconds / batches, *sizes, by_stage, hits)
