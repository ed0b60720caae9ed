"""Whole-graph degrees on a part.

A model asks for them when it likes, and on a rank with an empty batch perhaps never. So what needs
the other ranks is fetched before any batch is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.graph.part import Held, HeldLists
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.lanes import Lane, Lanes
from stoker.sampling.degrees import Degrees
from stoker.sampling.placed.watch import mark


class PartDegrees:
    """Making it is collective, and so is giving it new weights."""

    def __init__(self, lists: HeldLists, drawn: Csc, thinned: bool, lanes: Lanes) -> None:
        """If `thinned`, `drawn` may lack some of the held edges, which then do not count."""
        self._lists, self._drawn, self._lanes = lists, drawn, lanes
        counts: Callable[[], Tensor]
        if thinned or lists.loops is None:
            counts = self._from_owners("counting degrees", Degrees(drawn).counts).detach
        else:
            counts = partial(_counts, lists.whole_offsets, lists.loops)
        self._unweighted = _Known(drawn, counts, None)
        self._last: tuple[Any, Any, Degrees] = None, None, self._unweighted

    def weighted_by(self, weights: Any) -> Degrees:
        values = weights.values if isinstance(weights, Held) else weights
        shape = tuple(getattr(weights, "shape", ()))
        if shape not in ((len(self._lists),), (len(self._lists), 1)) or (
            isinstance(values, Tensor) and values.requires_grad
        ):
            return self._unweighted
        if self._last[0] is not weights or self._last[1] != mark(values):
            held = Degrees(self._drawn).weighted_by(self._lists.held_of(weights))
            sums = self._from_owners("adding up edge weights", held.sums)
            self._last = weights, mark(values), _Known(self._drawn, self._unweighted.count, sums)
        return self._last[2]

    def _from_owners(self, purpose: str, measure: Callable[[Tensor], Tensor]) -> Tensor:
        """A column of float32 for each node, which its owner measures."""
        owners = self._lists.owners.numpy()

        def share(lane: Lane) -> Tensor:
            own = measure(torch.from_numpy(np.flatnonzero(owners == lane.rank))).numpy()
            sent = np.tile(own.reshape(-1), lane.size).view(np.uint8)
            received, sizes = lane.exchange(sent, [own.nbytes] * lane.size)
            whole = np.zeros((len(own), len(owners)), np.float32)
            for rank, theirs in enumerate(np.split(received, np.cumsum(sizes[:-1]))):
                places = np.flatnonzero(owners == rank)
                if len(theirs) != whole[:, :1].nbytes * len(places):
                    raise InputError(
                        f"ranks {lane.rank} and {rank} disagree on who owns the nodes; check "
                        "their parts with `stoker info --verify`"
                    )
                whole[:, places] = theirs.view(np.float32).reshape(len(own), len(places))
            return torch.from_numpy(whole)

        return self._lanes.run(purpose, share)


class _Known(Degrees):
    def __init__(self, csc: Csc, count: Callable[[], Tensor], sums: Tensor | None) -> None:
        super().__init__(csc)
        self.count, self._whole_sums = count, sums

    def counts(self, ids: Tensor) -> Tensor:
        if ids.device not in self._counts:
            self._counts[ids.device] = self.count().to(ids.device)
        return super().counts(ids)

    def sums(self, ids: Tensor) -> Tensor:
        if self._whole_sums is None:
            raise InputError(
                "weighted degrees over parts need an edge_weight with one number for each edge "
                "and no gradient; call the model with (x, edge_index, edge_weight) to use the "
                "sample's own"
            )
        if ids.device not in self._sums:
            self._sums[ids.device] = self._whole_sums.to(ids.device)
        return self._sums[ids.device].index_select(1, ids)


def _counts(offsets: Tensor, loops: Tensor) -> Tensor:
    return torch.stack([(offsets.diff() - loops).float(), loops.float()])
