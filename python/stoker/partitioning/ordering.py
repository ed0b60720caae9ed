"""Chooses an order for a store's rows, in which those that batches read together lie together.

The most visited rows come first, so that a cache fills by a scan, and those that training never
reads come last. Within those and the rest, each community's rows lie together, the most visited
first: a batch stays mostly in its seeds' communities, and takes most from the start of each.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.partitioning.clustering import Clusters, cluster
from stoker.partitioning.contraction import undirected
from stoker.partitioning.files import Files
from stoker.partitioning.job import Job, sort_buffer
from stoker.partitioning.lists import Lists, blocks
from stoker.partitioning.loads import training_nodes
from stoker.partitioning.visits import FANOUT, expected_visits
from stoker.runtime.progress import Progress, silent
from stoker.store.ordered import Order, write_order
from stoker.store.reader import StoreReader

_HOT_SHARE = 0.05  # Of a node set.
_LARGEST_COMMUNITY = 1 / 32  # Of all nodes. Smaller ones would split the graph's own.
_NEVER = 0x3F800000 >> 17  # The grade of the chance 0, which is under 2^13.
_DIGITS = 1 << 16

Grades = NDArray[np.uint16]
Digit = Callable[[Any], NDArray[Any]]
"""Gives 16 bits of the sort key of some nodes: a slice of them, or an array."""


def reorder(
    path: str | os.PathLike[str],
    *,
    fanout: Sequence[int] = FANOUT,
    memory: int | None = None,
    progress: Progress = silent,
) -> None:
    """Give the store at `path` an ordered copy of its wide rows, for training with this fanout."""

    def choose(store: StoreReader) -> dict[str, Order]:
        with Files(store.path) as files:
            lists = Lists.of_store(store, files)
            buffer = sort_buffer(lists, memory)
            job = Job(files, np.random.default_rng(0), buffer, progress=progress)
            return _orders(lists, training_nodes(store, lists), fanout, job)

    write_order(path, choose, progress)


def _orders(
    lists: Lists, seeds: NDArray[np.bool_], fanout: Sequence[int], job: Job
) -> dict[str, Order]:
    """Without training nodes, any node is taken to be a seed."""
    capacity = max(1, int(lists.num_nodes * _LARGEST_COMMUNITY))
    groups = cluster(undirected(lists, job), np.ones(lists.num_nodes, np.uint32), capacity, job)
    chances = expected_visits(lists, seeds if seeds.any() else ~seeds, job, fanout).rows
    of_nodes, of_groups = _grades(chances), _grades(_means(chances, groups))
    del chances
    with job.progress("Sorting nodes", lists.num_nodes) as advance:
        orders = {}
        for name, grades in lists.by_set(of_nodes).items():
            orders[name] = _order(grades, lists.by_set(groups.of_node)[name], of_groups)
            advance(len(grades))
        return orders


def _order(grades: Grades, groups: NDArray[np.int32], of_groups: Grades) -> Order:
    """By zone, then by the community's grade, the community, and the node's own grade."""
    better = _counts(len(grades), grades.__getitem__).cumsum()
    hot = min(int(better.searchsorted(_HOT_SHARE * len(grades), "right")), _NEVER)

    def zone_and_grade(nodes: Any) -> NDArray[Any]:
        own = grades[nodes]
        zones = (own >= hot).astype(np.uint16) + (own == _NEVER)
        return np.asarray(zones << 13 | of_groups[groups[nodes]])

    digits: list[Digit] = [
        grades.__getitem__,
        lambda nodes: groups[nodes] % _DIGITS,
        zone_and_grade,
    ]
    if len(of_groups) > _DIGITS:
        digits.insert(2, lambda nodes: groups[nodes] // _DIGITS)
    order = np.arange(len(grades), dtype=np.int32)
    for digit in digits:
        order = _sorted_by(order, digit)
    return order


def _grades(chances: NDArray[np.float32]) -> Grades:
    """From 0 for a certainty to `_NEVER`, in steps of 1 to 2%."""
    grades = np.empty(len(chances), np.uint16)
    for block in blocks(len(chances)):
        grades[block] = _NEVER - (np.abs(chances[block].clip(0, 1)).view(np.uint32) >> 17)
    return grades


def _means(values: NDArray[np.float32], groups: Clusters) -> NDArray[np.float32]:
    sums, sizes = np.zeros(groups.count), np.zeros(groups.count, np.int32)
    for block in blocks(len(values)):
        np.add.at(sums, groups.of_node[block], values[block].astype(np.float64))
        np.add.at(sizes, groups.of_node[block], np.int32(1))
    return np.divide(sums, sizes, out=sums).astype(np.float32)


def _counts(count: int, digit: Digit) -> NDArray[np.int64]:
    """How many of so many nodes have each digit."""
    counts = np.zeros(_DIGITS, np.int64)
    for block in blocks(count):
        counts += np.bincount(digit(block), minlength=_DIGITS)
    return counts


def _sorted_by(order: NDArray[np.int32], digit: Digit) -> NDArray[np.int32]:
    """One stable pass of a radix sort. NumPy's own would take 24 bytes a node, and no Ctrl-C."""
    totals, out = _counts(len(order), digit), np.empty_like(order)
    ends = totals.cumsum() - totals
    for block in blocks(len(order)):
        digits = digit(order[block]).astype(np.uint16)
        counts = np.bincount(digits, minlength=_DIGITS)
        ends += counts
        places = np.repeat(ends - counts.cumsum(), counts) + np.arange(len(digits))
        out[places] = order[block][digits.argsort(kind="stable")]
    return out
