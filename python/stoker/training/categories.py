"""The vectors that a model learns for categories."""

from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import Embedding, Module

from stoker.training.data.encoding import Encoding

_WIDTH = 16
# Small, so that a category that is seldom seen adds little noise.
_FIRST_STD = 0.1


class CategoryVectors(Module):
    """Appends to an encoded x the vector of each of its codes. Without codes it has no weights."""

    starts: Tensor

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        *starts, total = accumulate(encoding.embedded, initial=0)
        self.width = _WIDTH * len(starts)
        """How many columns it appends."""
        if starts:
            self.register_buffer("starts", torch.tensor(starts), persistent=False)
            self.vectors = Embedding(total, _WIDTH, _weight=_FIRST_STD * torch.randn(total, _WIDTH))

    def forward(self, x: Tensor, codes: Tensor | None) -> Tensor:
        if codes is None or not self.width:
            return x
        return torch.cat([x, self.vectors(codes + self.starts).flatten(1).to(x.dtype)], dim=1)
