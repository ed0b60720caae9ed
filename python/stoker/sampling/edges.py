"""A graph's edges as a sampler draws them: by time, with weights, with LABOR's marks."""

import weakref
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from stoker.graph.lists import ArrayReader
from stoker.graph.source import PygData, Source
from stoker.graph.timeline import in_time_order
from stoker.graph.topology import Csc, id_dtype
from stoker.placement.budget import edges_in, survey
from stoker.placement.plan import prepares_in_memory
from stoker.runtime.pickling import Portable, derive
from stoker.sampling.labor import with_repeats
from stoker.sampling.options import Options, Resources
from stoker.sampling.spilled import spilled
from stoker.sampling.times import Ordering, orderings_of
from stoker.sampling.weights import weigh, weights_in
from stoker.table.files import file_of


@dataclass(frozen=True)
class DrawnEdges(Portable):
    """Costs a pass over all edges to make, so samplers that differ only in fanouts share one."""

    topology: tuple[Csc, ...]
    node_times: tuple[Tensor | None, ...]
    made_for: str

    @classmethod
    def of(
        cls, source: Source, data: PygData, options: Options, resources: Resources
    ) -> "DrawnEdges":
        orderings, node_times = orderings_of(source, data, options.time_attr)
        weights = weights_in(source, data, options.weight_attr)
        recipes = [_Recipe(*pair, options) for pair in zip(orderings, weights, strict=True)]
        edges = edges_in([ordering.csc for ordering in orderings])
        added = sum(recipe.added_bytes for recipe in recipes)
        fits = not added or prepares_in_memory(edges, added, survey(None, resources.memory))
        make = _Recipe.in_memory if fits else _Recipe.in_files
        topology = tuple(make(recipe, resources.cores) for recipe in recipes)
        return cls(topology, tuple(node_times), _needs(options))

    def suit(self, options: Options) -> bool:
        return self.made_for == _needs(options)


def _needs(options: Options) -> str:
    return repr((options.time_attr, options.weight_attr, options.labor))


# The files that loaders have made, so that they share them, and a cache of their lists.
_in_files: weakref.WeakValueDictionary[tuple[Any, ...], Csc] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class _Recipe:
    """What is to be done to one edge set."""

    ordering: Ordering
    weights: Any
    options: Options

    @property
    def added_bytes(self) -> int:
        csc = self.ordering.csc
        moved = csc.neighbors.element_size() + id_dtype(csc.num_edges).itemsize
        per_edge = (8 + moved) * self.ordering.needed + 8 * (self.weights is not None)
        return csc.num_edges * per_edge + -(-csc.num_edges // 8) * self.options.labor

    def in_memory(self, threads: int) -> Csc:
        csc, own, source_times = self.ordering.csc, self.ordering.own, self.ordering.source_times
        if self.ordering.needed:
            times = own.read(csc.num_edges, "edges") if own else None
            csc = derive(in_time_order, csc, times, source_times, threads)
        if self.weights is not None:
            csc = derive(weigh, csc, self.weights, self.options.weight_attr, threads)
        return derive(with_repeats, csc, threads) if self.options.labor else csc

    def in_files(self, threads: int) -> Csc:
        csc, own, theirs = self.ordering.csc, self.ordering.own, self.ordering.theirs
        if not self.added_bytes or not file_of(csc.neighbors):
            return self.in_memory(threads)
        inputs = *csc.arrays, own and own.values, theirs and theirs.values, self.weights
        key = *map(_identity, inputs), self.options.labor
        if (made := _in_files.get(key)) is None:
            made = _in_files[key] = derive(
                spilled,
                csc,
                own and own.values,
                own and own.name,
                self.ordering.source_times,
                self.weights,
                self.options.weight_attr,
                self.options.labor,
                threads,
            )
        return made


def _identity(values: Any) -> object:
    """Equal only for arrays that are, and will stay, the same."""
    file = ArrayReader(values).file if isinstance(values, Tensor) else None
    return None if values is None else file or object()
