"""Stoker's loaders, for a script that was written for PyG's and knows none of their rules.

Each is named as the class that it stands in for, and takes that one's arguments: Lightning makes a
loader again, with another sampler, from its class.
"""

import inspect
from functools import wraps
from typing import Any

from torch.utils import data as torch_data
from torch_geometric import loader as pyg
from torch_geometric import sampler as pyg_sampler

from stoker import collating, loader
from stoker.graph.source import PygData
from stoker.sampling.sample import Sample
from stoker.sampling.sampler import Sampler

NeighborSampler = loader.NeighborSampler
pyg_sampler.NeighborSampler.register(NeighborSampler)  # For `isinstance`.


class _StandIn(torch_data.DataLoader[Any]):
    """As the first base, it gives a class the layout that lets an object of PyG's change to it."""


class DataLoader(_StandIn, collating.DataLoader):
    pass


class _Sampling(_StandIn):
    _engine: Any
    """Stoker's class."""
    _pygs: inspect.Signature
    """That of PyG's loader that takes a sampler."""

    def from_sampler(self, *args: Any, **kwargs: Any) -> None:
        given = self._pygs.bind(self, *args, **kwargs).arguments
        given |= given.pop("kwargs", {})
        _, data, sampler = (given.pop(name) for name in list(self._pygs.parameters)[:3])
        if type(sampler) is not NeighborSampler:
            explained = isinstance(sampler, pyg_sampler.NeighborSampler)  # as that was made
            raise NotImplementedError("" if explained else f"it has a {type(sampler).__name__}")
        if given.get("num_workers") and given.get("transform") is not None:
            raise NotImplementedError("Stoker has no workers to run its transform side by side")
        self._engine.__init__(self, data, sampler.num_neighbors, neighbor_sampler=sampler, **given)

    def _finish(self: Any, sampler: Sampler, sample: Sample) -> PygData:
        # Without workers PyG gathers no rows ahead, so a script may write to them between batches.
        if not self.num_workers and sampler.placement.watch.sees_change(self.data):
            sampler = self._graph.sampler(self.data, gather=True)
            sample.columns.clear()
        batch: PygData = self._engine._finish(self, sampler, sample)
        return batch


class NeighborLoader(_Sampling, loader.NeighborLoader):
    _engine, _pygs = loader.NeighborLoader, inspect.signature(pyg.NodeLoader.__init__)


class LinkNeighborLoader(_Sampling, loader.LinkNeighborLoader):
    _engine, _pygs = loader.LinkNeighborLoader, inspect.signature(pyg.LinkLoader.__init__)


class NodeLoader(NeighborLoader):
    @wraps(pyg.NodeLoader.__init__, assigned=())
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.from_sampler(*args, **kwargs)


class LinkLoader(LinkNeighborLoader):
    @wraps(pyg.LinkLoader.__init__, assigned=())
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.from_sampler(*args, **kwargs)
