"""An attribute that stays in one of PyG's `FeatureStore`s, and is asked for batch by batch."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import FeatureStore, TensorAttr

from stoker.runtime.tensors import as_tensor


@dataclass(eq=False)
class Remote:
    store: FeatureStore
    attr: TensorAttr
    shape: tuple[int, ...]

    def gather(self, ids: Tensor) -> Any:
        return gather_remotes([self], [ids])[0]


def gather_remotes(remotes: Sequence[Remote], ids: Sequence[Tensor]) -> list[Any]:
    """In one call to their store, for which each may be a round trip."""
    attrs = [copy.copy(remote.attr) for remote in remotes]
    for attr, index in zip(attrs, ids, strict=True):
        attr.index = index.cpu()
    return [
        as_tensor(rows) if isinstance(rows, np.ndarray) and rows.dtype.kind in "biufc" else rows
        for rows in remotes[0].store.multi_get_tensor(attrs)
    ]
