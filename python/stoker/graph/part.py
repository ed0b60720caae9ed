"""What a part of a partition has in the place of the arrays that it holds only some of."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._pytree import tree_leaves

from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable
from stoker.runtime.ranks import Ranks
from stoker.store import manifest
from stoker.store.parts import find_part
from stoker.store.reader import needs_whole
from stoker.table import Table

_LOW_HALF = 2**32 - 1


@dataclass(frozen=True)
class Part(manifest.Part):
    """Part `index` of `count`, which was opened from `path`."""

    path: Path

    def require_among(self, ranks: Ranks) -> None:
        """Collective. Checks that each rank has the part of its number, all of one partition."""
        parts = ranks.gather("comparing parts", self)
        for rank, part in enumerate(parts):
            if part.identity != parts[0].identity:
                raise InputError(
                    f"rank {rank} has {part.path} and rank 0 has {parts[0].path}, which are of "
                    "different partitions; copy all the parts from one `stoker partition`"
                )
            if (part.index, part.count) != (rank, ranks.size):
                raise InputError(
                    f"{part.path} is part {part.index} of {part.count}, but its process is rank "
                    f"{rank} of {ranks.size}; start {part.count} ranks, and have each open "
                    f"{part.path.parent} after torch.distributed.init_process_group()"
                )


def own_part(folder: Path) -> Path:
    """The store of this rank's part. It is not collective."""
    joined = dist.is_available() and dist.is_initialized()
    return find_part(folder, *((dist.get_rank(), dist.get_world_size()) if joined else (0, 1)))


class _NotHeldError(InputError, AttributeError):
    """So that `hasattr` may still ask."""


@dataclass(eq=False, repr=False)
class Held(Portable, ABC):
    """Has the shape of a whole array, and refuses to be read as one."""

    part: Part
    values: Any
    """A tensor or a `Table` of the rows that are here, in the order of their ids."""
    num_rows: int
    """Of the whole."""

    @abstractmethod
    def owners_of(self, ids: Tensor) -> Tensor:
        """The part that is sure to hold each of these rows."""

    @abstractmethod
    def positions(self, ids: Tensor) -> Tensor:
        """Where in `values` each of these rows is, or -1."""

    @abstractmethod
    def held_ids(self) -> Tensor:
        """The id of each of the rows in `values`. It takes 8 bytes for each."""

    def with_values(self, values: Any) -> Self:
        """The same rows, held with other values."""
        assert values.shape[0] == self.values.shape[0]
        return replace(self, values=values)

    @property
    def shape(self) -> torch.Size:
        return torch.Size((self.num_rows, *self.values.shape[1:]))

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.values.dtype
        return dtype

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def refusal(self) -> InputError:
        return needs_whole("reading edges or wide rows directly", self.part.path, self.part)

    def __len__(self) -> int:
        return self.num_rows

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.shape)}, {self.values.shape[0]} here)"

    def __getattr__(self, name: str) -> NoReturn:
        # Python's own protocols ask before a copy has its fields.
        raise AttributeError(name) if name.startswith("_") else _NotHeldError(self.refusal())

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise self.refusal()

    __getitem__ = __array__ = __dlpack__ = __dlpack_device__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse

    @classmethod
    def __torch_function__(cls, _: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        given = tree_leaves((args, kwargs))
        raise next(value for value in given if isinstance(value, Held)).refusal()


@dataclass(eq=False, repr=False)
class HeldRows(Held):
    """A wide attribute of nodes."""

    owners: Tensor
    index: Tensor
    """For each 32 nodes, the engine's `CacheWord`."""

    def owners_of(self, ids: Tensor) -> Tensor:
        return self.owners[ids]

    def positions(self, ids: Tensor) -> Tensor:
        words, bits = self.index[ids >> 5], 1 << (ids.long() & 31)
        before = (words >> 32) & _LOW_HALF
        return (before + _count_bits(words & (bits - 1))).where(words & bits != 0, -1)

    def held_ids(self) -> Tensor:
        bitmap = self.index.numpy().astype(np.uint32).view(np.uint8)
        return torch.from_numpy(np.flatnonzero(np.unpackbits(bitmap, bitorder="little")))


@dataclass(eq=False, repr=False)
class HeldLists(Held):
    """An edge set's `neighbors`. With `offsets`, its values are a CSC over all the nodes."""

    owners: Tensor
    """By target."""
    whole_offsets: Tensor
    offsets: Tensor
    """A list that is not here is empty."""
    loops: Tensor | None
    """How many self loops each node has, if the edges join a node set to itself."""

    def owners_of(self, ids: Tensor) -> Tensor:
        return self.owners[_lists_of(self.whole_offsets, ids)]

    def positions(self, ids: Tensor) -> Tensor:
        targets = _lists_of(self.whole_offsets, ids)
        places = ids - self.whole_offsets[targets] + self.offsets[targets]
        return places.where(places < self.offsets[targets + 1], -1)

    def held_ids(self) -> Tensor:
        places = torch.arange(len(self.values))
        targets = _lists_of(self.offsets, places)
        return places - self.offsets[targets] + self.whole_offsets[targets]

    def held_of(self, values: Any) -> Any:
        """The held edges' rows of an attribute of all the edges."""
        if isinstance(values, Held):
            return values.values
        ids = self.held_ids()
        return values.gather(ids) if isinstance(values, Table) else values[ids]


@dataclass(eq=False, repr=False)
class HeldEdgeRows(Held):
    """An attribute of edges, which is held with their lists."""

    lists: HeldLists

    def owners_of(self, ids: Tensor) -> Tensor:
        return self.lists.owners_of(ids)

    def positions(self, ids: Tensor) -> Tensor:
        return self.lists.positions(ids)

    def held_ids(self) -> Tensor:
        return self.lists.held_ids()


def index_of(bitmap: Tensor) -> Tensor:
    """A `CacheWord` for each 32 bits."""
    padded = pad(bitmap, (0, -len(bitmap) % 4)) if len(bitmap) else bitmap.new_empty(0)
    bits = padded.view(torch.int32).long() & _LOW_HALF
    counts = _count_bits(bits)
    return bits | (counts.cumsum(0) - counts) << 32


def count_held(index: Tensor) -> int:
    return int(_count_bits(index & _LOW_HALF).sum())


def _count_bits(bits: Tensor) -> Tensor:
    """Of int64 values below 2^32."""
    bits = bits - (bits >> 1 & 0x55555555)
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return (bits + (bits >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF


def _lists_of(offsets: Tensor, places: Tensor) -> Tensor:
    """In range, even if the offsets are damaged."""
    return (torch.searchsorted(offsets, places, right=True) - 1).clamp_(0, len(offsets) - 2)
