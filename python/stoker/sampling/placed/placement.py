"""A graph as it was placed at one moment."""

from dataclasses import dataclass

from stoker.graph.source import PygData
from stoker.graph.topology import Csc
from stoker.placement.plan import Plan
from stoker.runtime.memory import format_size
from stoker.sampling.attributes import Attribute, Slot
from stoker.sampling.on_disk import DiskCsc
from stoker.sampling.placed.copies import Copies
from stoker.sampling.placed.watch import Watch
from stoker.store.storage import DEALT_LAYOUTS
from stoker.table import Table

_WORDS = {
    "device": "on the GPU",
    "pinned": "in pinned memory",
    "host": "in memory",
    "disk": "on disk",
}


@dataclass(frozen=True)
class Placement:
    plan: Plan
    topology: list[Csc]
    template: PygData
    """What batches are shallow copies of."""
    attributes: dict[Slot, Attribute]
    tables: dict[Slot, Table]
    """Those of the attributes that the engine can gather."""
    watch: Watch
    copies: Copies
    """Held, so that other loaders of the graph find them."""

    def describe(self) -> str:
        """Such as "sampling on the CPU; edges (1 GiB) in memory; x (5 GiB) on disk, 9% cached"."""
        edges = sum(array.nbytes for csc in self.topology for array in csc.arrays)
        parts = {self._where_edges_are(): [("edges", edges)]}
        for slot, table in self.tables.items():
            pinned = table.location == "host" and table.home.gpu
            where = _WORDS["pinned" if pinned else table.location]
            if table.layout in DEALT_LAYOUTS:
                where += f", {table.layout}"
            if table.cache_rows:
                where += f", {table.cache_rows / table.shape[0]:.0%} cached"
            parts.setdefault(where, []).append((slot.key, table.nbytes))
        clauses = [
            f"{', '.join(dict(named))} ({format_size(sum(size for _, size in named))}) {where}"
            for where, named in parts.items()
        ]
        sampler = "GPU" if self.plan.backend == "cuda" else "CPU"
        return "; ".join([f"sampling on the {sampler}", *clauses])

    def _where_edges_are(self) -> str:
        caches = [csc.files.cache for csc in self.topology if isinstance(csc, DiskCsc)]
        if cached := sum(cache.num_edges for cache in caches if cache):
            share = cached / sum(csc.num_edges for csc in self.topology)
        else:  # As planned, until the first pass fills the cache.
            share = self.plan.topology.cache / max(1, sum(csc.list_bytes for csc in self.topology))
        return _WORDS[self.plan.topology.tier] + (f", {min(share, 1):.0%} cached" if share else "")
