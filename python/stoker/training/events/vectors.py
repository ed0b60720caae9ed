"""The vectors that a model learns for targets, kept by id so that they outlive a new import."""

from hashlib import blake2b

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from stoker.graph import NodeSet
from stoker.training.encoder import node_vectors
from stoker.training.settings import Settings


class TargetVectors(Module):
    """Call `learn`, or load weights and call `find`. Any other node's vector is zero."""

    keys: Tensor
    """In order, a hash of each vector's id."""
    rows: Tensor
    """Each node's vector, or -1."""

    def __init__(
        self, count: int, nodes: NodeSet, settings: Settings, device: torch.device
    ) -> None:
        super().__init__()
        self._all_keys = _keys_of(nodes)
        self.table = node_vectors(count, settings.hidden, settings, device)
        self.register_buffer("keys", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("rows", None, persistent=False)

    def learn(self, nodes: Tensor) -> None:
        self.keys.copy_(self._all_keys[nodes].sort().values)
        self.find()

    def find(self) -> None:
        wanted = self._all_keys.to(self.keys.device)
        places = torch.searchsorted(self.keys, wanted).clamp_(max=len(self.keys) - 1)
        self.rows = places.where(self.keys[places] == wanted, -1)

    def forward(self, nodes: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the vectors in each row of `nodes`."""
        rows = self.rows[nodes]
        rows, weights = rows.clamp(min=0), weights.float() * (rows >= 0)
        if rows.is_cpu:
            distinct, places = rows.unique(return_inverse=True)
            vectors = self.table(distinct)
            return F.embedding_bag(places, vectors, mode="sum", per_sample_weights=weights)
        # Finding the distinct rows makes the host wait, which is worth it only for an exchange.
        if self.table.table.home.collective:
            distinct, places = rows.unique(return_inverse=True)
            vectors = (
                self.table(distinct).index_select(0, places.flatten()).unflatten(0, rows.shape)
            )
        else:
            vectors = self.table(rows)
        return torch.sum(vectors * weights[:, :, None], dim=1)


def _keys_of(nodes: NodeSet) -> Tensor:
    ids = nodes.original_ids(torch.arange(nodes.num_nodes))
    digests = bytearray().join(blake2b(str(id).encode(), digest_size=8).digest() for id in ids)
    return torch.from_numpy(np.frombuffer(digests, "<i8"))
