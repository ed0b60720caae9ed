"""A pass's indices, drawn so that every generator is left as torch's loader would leave it."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from stoker.runtime.samplers import is_foreseeable


class Order(Iterator[tuple[int, Any]]):
    """Gives each batch's number and indices."""

    def __init__(self, loader: Any, is_first: bool) -> None:
        self._sampler = loader.batch_sampler
        # Torch seeds its workers even if there are none, and with some begins the sampler again.
        self._batches = enumerate(self._sampler)
        if is_first or not loader.persistent_workers:
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
            if loader.num_workers:
                self._batches = enumerate(self._sampler)
        self._lead = loader.num_workers * (loader.prefetch_factor or 0)
        self._drawn: deque[tuple[int, Any]] = deque()
        self._draw(self._lead)
        self._given = 0
        # Drawing the last batch exhausts the sampler, at which a `RandomSampler` draws once more.
        self._foreseeable = len(self._sampler) - 1 if is_foreseeable(self._sampler) else 0

    def __len__(self) -> int:
        return len(self._sampler)

    def __next__(self) -> tuple[int, Any]:
        self._draw(self._lead + 1)
        if not self._drawn:
            raise StopIteration
        self._given += 1
        return self._drawn.popleft()

    def coming(self, most: int) -> Iterator[tuple[int, Any]]:
        """Those of the next batches that can be known without anybody's noticing."""
        self._draw(min(most, self._foreseeable - self._given))
        return islice(self._drawn, most)

    def _draw(self, wanted: int) -> None:
        for number, indices in islice(self._batches, max(0, wanted - len(self._drawn))):
            self._drawn.append(
                (number, list(indices) if isinstance(indices, Iterator) else indices)
            )
