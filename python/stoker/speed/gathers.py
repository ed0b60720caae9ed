"""How fast random rows come from each kind of table, beside torch and the hardware's ceiling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from stoker.runtime.gpu import Gpu
from stoker.runtime.ranks import Ranks
from stoker.speed.timing import median_seconds
from stoker.table import Table

# One gather takes this share of the rows. A disk gets few, or its reads would merge into one scan.
_SHARE = {"device": 1 / 4, "host": 1 / 4, "disk": 1 / 64}


@dataclass(frozen=True)
class Gather:
    """Rates are per rank, and count the float32 rows that arrive."""

    location: str
    layout: str
    dtype: str
    width: int
    rows_per_second: float
    gb_per_second: float
    share_of_ceiling: float
    ceiling: str
    index_select_gb_per_second: float | None = None
    index_select_reused_gb_per_second: float | None = None


def measure_gathers(
    location: str,
    layouts: Sequence[str],
    dtypes: Sequence[str],
    widths: Sequence[int],
    *,
    size: int,
    gpu: Gpu | None,
    ranks: Ranks,
) -> Iterator[Gather]:
    """`size` is the bytes of each table as float32. A GPU, if given, reads the rows."""
    gpu = None if location == "disk" else gpu
    device = gpu.device if gpu else torch.device("cpu")
    timed = partial(median_seconds, gpu=gpu, ranks=ranks, repeats=3 if location == "disk" else 5)
    values = torch.rand(size // 4, generator=torch.Generator().manual_seed(0))
    ceiling, copy_rate = _ceiling(location, values, gpu, timed)
    random = torch.Generator().manual_seed(1 + ranks.rank)
    for width in widths:
        rows = values[: len(values) // width * width].view(-1, width)
        count = max(1, int(len(rows) * _SHARE[location]))
        ids = torch.randint(len(rows), (count,), generator=random).to(device)
        gigabytes = count * width * 4 / 1e9
        peer = _index_select_seconds(location, rows, ids, timed)
        for layout in layouts:
            for dtype in dtypes:
                table = Table(rows, location, layout, dtype, device=gpu or "cpu")
                seconds = timed(partial(table.gather_trusted, ids))
                # A copy both reads and writes its bytes; a link carries only the stored ones.
                stored = table.format.nbytes
                moved = (stored + 4 * width) / 2 if ceiling == "copy" else stored
                rates = count / seconds, gigabytes / seconds, count * moved / seconds / copy_rate
                yield Gather(
                    location, layout, dtype, width, *rates, ceiling, *(gigabytes / s for s in peer)
                )


def _ceiling(
    location: str, values: Tensor, gpu: Gpu | None, timed: partial[float]
) -> tuple[str, float]:
    """What limits this location, and its bytes per second for consecutive data."""
    if location == "disk":
        pages = values[: len(values) // 1024 * 1024].view(-1, 1024)
        scan = partial(Table(pages, "disk").gather, torch.arange(len(pages)))
        return "disk", pages.nbytes / timed(scan)
    source = values
    if gpu:
        source = values.to(gpu.device) if location == "device" else gpu.staging(values.nbytes)
    target = torch.empty_like(source, device=gpu.device if gpu else "cpu")
    rate = source.nbytes / timed(partial(target.copy_, source, non_blocking=True))
    return "PCIe" if gpu and location == "host" else "copy", rate


def _index_select_seconds(
    location: str, rows: Tensor, ids: Tensor, timed: partial[float]
) -> list[float]:
    """As normally called, and with its output reused. Host rows must reach the ids' device."""
    if location == "disk":
        return []
    rows = rows.to(ids.device) if location == "device" else rows
    index = ids.to(rows.device)
    out = rows.index_select(0, index)
    return [
        timed(lambda: rows.index_select(0, index).to(ids.device)),
        timed(lambda: torch.index_select(rows, 0, index, out=out).to(ids.device)),
    ]
