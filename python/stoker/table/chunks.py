"""Copying a table's rows a few at a time, so that a copy never doubles the memory."""

from collections.abc import Iterable, Iterator
from typing import TypeVar, cast

from torch import Tensor

_Ids = TypeVar("_Ids", bound=Tensor | range)

_CHUNK_BYTES = 16 << 20


def in_chunks(ids: _Ids, row_bytes: int) -> Iterator[_Ids]:
    """The ids, as many at a time as make a modest copy."""
    step = max(1, _CHUNK_BYTES // max(8, row_bytes))
    return (cast(_Ids, ids[first : first + step]) for first in range(0, len(ids), step))


def fill(rows: Tensor, chunks: Iterable[Tensor]) -> None:
    first = 0
    for chunk in chunks:
        rows[first : first + len(chunk)] = chunk
        first += len(chunk)
