"""Stoker's loaders, for a script that was written for PyG's and knows none of their rules."""

from typing import Any

from torch.utils import data as torch_data

from stoker import loader
from stoker.graph.source import PygData
from stoker.sampling.sample import Sample
from stoker.sampling.sampler import Sampler


class _StandIn(torch_data.DataLoader[Any]):
    """As the first base, it gives a class the layout that lets an object of PyG's change to it."""


class _Sampling(_StandIn):
    def _finish(self: Any, sampler: Sampler, sample: Sample) -> PygData:
        # Without workers PyG gathers no rows ahead, so a script may write to them between batches.
        if not self.num_workers and sampler.placement.watch.sees_change(self.data):
            sampler = self._graph.sampler(self.data, gather=True)
            sample.columns.clear()
        batch: PygData = super()._finish(sampler, sample)  # type: ignore[misc]
        return batch


class NeighborLoader(_Sampling, loader.NeighborLoader):
    pass


class LinkNeighborLoader(_Sampling, loader.LinkNeighborLoader):
    pass
