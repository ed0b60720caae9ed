"""A checkpoint's way between rank 0, which has its file, and the ranks that have its rows.

Embeddings and their optimiser's state pass a few rows at a time, so no rank holds a whole table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stoker.nn.spread import Spread
from stoker.runtime.errors import InputError
from stoker.runtime.ranks import job_ranks
from stoker.training.job.rank import from_first_rank
from stoker.training.run.checkpoint import Checkpoint
from stoker.training.weights import require_alike


@dataclass(frozen=True)
class _OnCall:
    """Rank 0's hold on a matrix, whose rows the other ranks send when it asks."""

    key: str
    spread: Spread
    shape: torch.Size
    dtype: torch.dtype

    def __getitem__(self, rows: slice) -> Tensor:
        _call((self.key, rows))
        return self.spread.to_first_rank(rows)


def keep(checkpoint: Checkpoint, write: Callable[[Checkpoint], None]) -> None:
    """Rank 0 writes what it likes of every rank's checkpoint. Collective, as is any error."""
    spread = _spread_in(checkpoint)

    def write_and_dismiss() -> None:
        on_call = {key: _OnCall(key, each, each.shape, each.dtype) for key, each in spread.items()}
        try:
            write(checkpoint.with_tensors(checkpoint.tensors() | on_call))
        except (InputError, OSError):
            _call(None)
            raise
        _call(None)

    while job_ranks().rank and (wanted := _call(None)):
        spread[wanted[0]].to_first_rank(wanted[1])
    from_first_rank("saving the run", write_and_dismiss)


def hand_out(saved: Checkpoint | None, own: Checkpoint) -> Checkpoint:
    """Every rank's copy of rank 0's `saved`. Its rows go straight into the shares of `own`."""
    spread, tensors = _spread_in(own), saved.tensors() if saved else {}

    def without_rows() -> Checkpoint:
        assert saved
        require_alike(spread, {key: tensors[key] for key in spread.keys() & tensors.keys()})
        return saved.with_tensors({k: v.clone() for k, v in tensors.items() if k not in spread})

    common = from_first_rank("reading the checkpoint", without_rows)
    for key, each in spread.items():
        each.take_from_first_rank(tensors[key] if job_ranks().rank == 0 else None)
    return common.with_tensors(common.tensors() | spread)


def _spread_in(checkpoint: Checkpoint) -> dict[str, Any]:
    return {key: each for key, each in checkpoint.tensors().items() if isinstance(each, Spread)}


def _call(wanted: tuple[str, slice] | None) -> tuple[str, slice] | None:
    """What rank 0 wants next, which is None once it has all."""
    return job_ranks().gather("saving an embedding", wanted)[0]
