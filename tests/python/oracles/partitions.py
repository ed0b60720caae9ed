"""Graphs that are hard to partition, as plain edge lists, and NumPy's measures of a partition."""

from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

import stoker
from stoker.partitioning.files import Files
from stoker.partitioning.job import Job
from stoker.partitioning.lists import Lists
from stoker.store.reader import read_store

WIDTHS = (32, 256)  # Of the rows of the two node types.


@dataclass
class Edges:
    count: int
    sources: np.ndarray
    targets: np.ndarray
    training: np.ndarray | None = None
    first_of_second_type: int | None = None

    def cut(self, owners):
        return np.mean(owners[self.sources] != owners[self.targets])

    def shares(self, owners, parts):
        """[kind, part], where 1 is fair. Kinds that there is none of are left out."""
        loads = [np.bincount(self.targets, minlength=self.count), np.ones(self.count)]
        loads += [] if self.training is None else [self.training]
        if self.first_of_second_type:
            loads.append(np.take(WIDTHS, np.arange(self.count) >= self.first_of_second_type))
        return np.array([np.bincount(owners, n, parts) * parts / n.sum() for n in loads if n.any()])

    def save(self, path):
        ends, split = (
            torch.tensor(np.stack([self.sources, self.targets])),
            self.first_of_second_type,
        )
        if split is None:
            data = main = Data(torch.zeros(self.count, WIDTHS[0]), ends)
        else:
            data = HeteroData()
            for name, count, width in zip("ab", (split, self.count - split), WIDTHS, strict=True):
                data[name].x = torch.zeros(count, width)
            for source, target in product((0, 1), repeat=2):
                kind = torch.tensor([[source], [target]])
                edges = ends[:, ((ends >= split) == kind).all(0)] - kind * split
                data["ab"[source], "to", "ab"[target]].edge_index = edges
            main = data["a"]
        if self.training is not None:
            main.train_mask = torch.tensor(self.training[:split])
        stoker.Graph.from_pyg(data).save(path)
        return path


@contextmanager
def opened(graph, folder, seed=0, **job):
    with read_store(graph.save(folder / "g.stoker")) as store, Files(folder) as files:
        yield store, Lists.of_store(store, files), Job(files, np.random.default_rng(seed), **job)


def dense(lists):
    """The weights of a contracted graph, which has no edge twice."""
    [edges], matrix = lists.edge_sets, np.zeros((lists.num_nodes,) * 2)
    targets = np.arange(lists.num_nodes).repeat(np.diff(edges.offsets.read()))
    matrix[targets, edges.neighbors.read()] = edges.weights.read()
    return matrix


def _both_ways(count, sources, targets, training):
    return Edges(count, np.r_[sources, targets], np.r_[targets, sources], training)


def _skewed(random, count, size):
    return (count * random.random(size) ** 3).astype(int)


def planted(random, count=6000, directed=False):
    """Twelve classes, with 80% of the edges inside them."""
    sources, targets = random.integers(count, size=(2, 10 * count))
    targets = np.where(
        random.random(len(sources)) < 0.8, targets // 12 * 12 + sources % 12, targets
    )
    names = random.permutation(count)
    make = Edges if directed else _both_ways
    graph = make(count, names[sources], names[targets], random.random(count) < 0.2)
    return graph, np.argsort(names) % 12


def grid(random):
    ids = np.arange(6400).reshape(80, 80)
    ends = np.r_[ids[1:].flat, ids[:, 1:].flat], np.r_[ids[:-1].flat, ids[:, :-1].flat]
    return _both_ways(6400, *ends, random.random(6400) < 0.2)


def with_hubs(random, shares):
    """The first nodes are the targets of these shares of the edges."""
    sources, targets = random.integers(5000, size=(2, 40_000))
    hubs = np.arange(len(shares)).repeat((shares * len(targets)).astype(int))
    targets[: len(hubs)] = hubs
    return Edges(5000, sources, targets, random.random(5000) < 0.2)


def _power_law(random):
    """It trains on its hubs."""
    return _both_ways(6000, *_skewed(random, 6000, (2, 30_000)), np.arange(6000) < 600)


def _directed(random):
    ends = random.integers(6000, size=40_000), _skewed(random, 3000, 40_000)
    return Edges(6000, *ends, random.random(6000) < 0.2)


def _typed(random):
    ends = _skewed(random, 6000, 40_000), 5999 - _skewed(random, 6000, 40_000)
    return Edges(6000, *ends, np.arange(6000) < 1000, first_of_second_type=4500)


def _islands(random):
    """One that has most of the edges, one that is trained on, small ones, and lone nodes."""
    pairs = 2000 + np.arange(2000).reshape(-1, 2).T
    ends = np.c_[
        random.integers(1000, size=(2, 20_000)), random.integers(1000, 2000, (2, 3000)), pairs
    ]
    return _both_ways(7000, *ends, np.arange(7000) // 1000 == 1)


SHAPES = {
    "planted": lambda random: planted(random)[0],
    "grid": grid,
    "power-law": _power_law,
    "directed": _directed,
    "typed": _typed,
    "islands": _islands,
    "edgeless": lambda random: Edges(3000, *np.zeros((2, 0), int), np.arange(3000) < 500),
}
