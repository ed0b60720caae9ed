"""PyG's face for collation."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset
from torch_geometric.loader import dataloader

from stoker.collating.collater import Collater
from stoker.collating.destinations import Destination, Host, OnGpu
from stoker.collating.order import Order
from stoker.collating.passes import Pass
from stoker.collating.sources import held_graphs, why_fetched
from stoker.runtime.gpu import Device, gpu_of
from stoker.runtime.stages import StagedLoader
from stoker.sampling.options import Resources

_USUAL_THREADS = 4  # They copy faster than one consumer can take batches.


class DataLoader(StagedLoader, dataloader.DataLoader):
    """PyG's `DataLoader`, with the same batches in the same order, collated in C++.

    It reads the graphs where the data set keeps them, so it sees every change to them.

    Args:
        dataset: An `InMemoryDataset`, a list of graphs, or anything else that PyG's loader takes.
        batch_size: Graphs in a batch.
        shuffle: Whether each pass has a new order, drawn as PyG draws it.
        follow_batch: Attributes that get a `_batch` and a `_ptr` vector of their own.
        exclude_keys: Attributes to leave out.
        device: Where batches arrive. By default they are where the graphs are.
        threads: The most threads that collate ahead. By default 4, or the cores if fewer.
        **kwargs: Those of `torch.utils.data.DataLoader`. Worker processes are started only if
            there is a reason `why_not_packed`.
    """

    dataset: Any
    collate_fn: Collater

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        *,
        device: Device = None,
        threads: int | None = None,
        **kwargs: Any,
    ) -> None:
        Resources(device, threads)  # Checks them.
        super().__init__(dataset, batch_size, shuffle, follow_batch, exclude_keys, **kwargs)
        self.collate_fn = Collater(dataset, follow_batch, exclude_keys)
        self.device = device
        self.threads = threads
        self._has_begun = False

    @property
    def backend(self) -> str:
        """What collates: always "cpu"."""
        return "cpu"

    @property
    def why_not_packed(self) -> str:
        """Why a batch takes Python for each of its graphs; empty if it does not.

        It judges by the data set and its first graph, and runs no transform.
        """
        if why := self._why_torchs() or why_fetched(self.dataset):
            return why
        if len(self.dataset) == 0:
            return ""
        try:
            draft = self.collate_fn.draft(held_graphs(self.dataset, [0]), Host())
        except Exception as error:  # It is for a pass to raise, if one comes to this graph.
            return f"the first graph cannot be collated: {error}"
        return draft if isinstance(draft, str) else draft.why

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        destination = self._destination()
        if self._why_torchs() or (self.num_workers and self.why_not_packed):
            batches: Iterator[Any] = super().__iter__()
            return batches if self.device is None else map(destination.adopt, batches)
        order = Order(self, is_first=not self._has_begun)
        self._has_begun = True
        threads = self.threads or min(Resources().cores, _USUAL_THREADS)
        return Pass(self.dataset, order, self.collate_fn, destination, threads)

    def _why_torchs(self) -> str:
        """Why only torch's own iterator will do."""
        if isinstance(self.dataset, IterableDataset):
            return "the data set is a stream"
        if self.batch_sampler is None:
            return "batch_size is None"
        return "" if type(self.collate_fn) is Collater else "collate_fn has been replaced"

    def _destination(self) -> Destination:
        if gpu := gpu_of(self.device):
            return OnGpu(gpu)
        return Host(self.pin_memory and torch.cuda.is_available(), named=self.device is not None)
