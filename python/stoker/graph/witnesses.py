"""Small records of a graph, which later show whether its nodes were renumbered by hand.

`rows` gives, for each node as it is now, the number that it claims to have had.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.graph.sets import EdgeSet
from stoker.runtime.tensors import as_byte_rows
from stoker.table.chunks import in_chunks

_ROWS_TO_GLIMPSE = 4096


def glimpse(values: Any) -> dict[str, Tensor] | None:
    """Evenly spaced rows, and a digest of each; the rest may be on disk and larger than memory."""
    if not isinstance(values, Tensor) or not values.numel():
        return None
    rows = torch.arange(0, len(values), -(-len(values) // _ROWS_TO_GLIMPSE), device="cpu")
    seen = values.detach()[rows.to(values.device)].cpu()
    return {
        "rows": rows,
        "digests": _digests(seen),
        "first": seen.reshape(len(rows), -1)[:, 0].clone(),
    }


def shuffled(seen: dict[str, Tensor] | None, values: Any, rows: Tensor) -> bool:
    """Whether some of the rows seen are no longer at their nodes, but are all at others."""
    if seen is None or not isinstance(values, Tensor) or not values.numel():
        return False
    now, then = _find(seen, rows)
    before = seen["digests"][then]
    missing = before[_digests(values[now.to(values.device)]) != before]
    if not len(missing):
        return False
    for chunk in in_chunks(range(len(values)), 8 * values[:1].nbytes):
        missing = missing[~torch.isin(missing, _digests(values[chunk.start : chunk.stop]))]
    return not len(missing)


def padded(seen: dict[str, Tensor] | None, values: Any, rows: Tensor) -> bool:
    """Whether the last node claims row 0 only because it is zeros, as a `VirtualNode` is."""
    if seen is None or not isinstance(values, Tensor) or not values.numel():
        return False
    return bool(rows[-1] == 0 and seen["digests"][0] and not values[-1].any())


def same_classes(seen: dict[str, Tensor] | None, labels: Any, rows: Tensor, count: int) -> bool:
    """Whether labels mean what they did: none is new, and each class keeps half of its nodes."""
    if seen is None or not isinstance(labels, Tensor):
        return seen is None and labels is None
    now, then = _find(seen, rows)
    labels = labels.cpu()
    if labels.numel() != len(rows):  # A column per class.
        return torch.equal(_digests(labels[now]), seen["digests"][then])
    old, new = seen["first"][then].long(), labels.reshape(-1).long()
    if (new >= count).any():
        return False
    labelled = (old >= 0) & (old < count) & (new[now] >= 0)
    kept = old[labelled & (old == new[now])].bincount(minlength=count)
    return bool((2 * kept >= old[labelled].bincount(minlength=count)).all())


def summarize(edges: EdgeSet, sources: Tensor, destinations: Tensor) -> list[int]:
    """A digest of the degrees, which no renumbering changes, and one of who is joined to whom.

    Self loops are left out, so that adding them hides nothing.
    """
    out_degrees, joins = np.zeros(len(sources), np.int64), 0
    in_degrees = np.diff(edges.offsets.numpy())
    marks = _mixed(sources.numpy()), _mixed(destinations.numpy())
    for neighbors, targets in _pieces(edges):
        np.add.at(out_degrees, neighbors, 1)
        joins += int(marks[0][neighbors] @ marks[1][targets])
        if sources is destinations:
            looped = targets[neighbors == targets]
            np.subtract.at(out_degrees, looped, 1)
            np.subtract.at(in_degrees, looped, 1)
            joins -= int(marks[0][looped] @ marks[1][looped])
    return [
        zlib.crc32(np.sort(in_degrees).data, zlib.crc32(np.sort(out_degrees).data)),
        joins % 2**64,
    ]


def renumbered(before: list[int], now: list[int]) -> bool:
    return before[0] == now[0] and before[1] != now[1]


def in_place(before: list[int], now: list[int]) -> bool:
    """Whether there are edges, and they join the same nodes."""
    return before == now and now[1] != 0


def _pieces(edges: EdgeSet) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    for chunk in in_chunks(range(edges.num_edges), 8):
        targets = torch.repeat_interleave(edges.offsets.clamp(chunk.start, chunk.stop).diff())
        yield edges.neighbors[chunk.start : chunk.stop].numpy(), targets.numpy()


def _find(seen: dict[str, Tensor], rows: Tensor) -> tuple[Tensor, Tensor]:
    """The nodes that claim a row that was seen, and that row's place among those."""
    now = torch.isin(rows, seen["rows"]).nonzero().view(-1)
    return now, torch.searchsorted(seen["rows"], rows[now])


def _digests(values: Tensor) -> Tensor:
    data = as_byte_rows(values.cpu()).numpy()
    return torch.from_numpy((data @ _mixed(np.arange(data.shape[1]))).view(np.int64))


def _mixed(numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Scatters numbers over the odd ones of 64 bits, whose sums and products wrap."""
    bits = numbers.astype(np.uint64) + np.uint64(1)
    for _ in range(2):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return bits | np.uint64(1)
