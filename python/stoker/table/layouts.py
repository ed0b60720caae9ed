"""Makes the home of a table that spans ranks. Each rank fills only its own share."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.ranks import Ranks
from stoker.store.storage import Location
from stoker.table.deal import Deal
from stoker.table.exchange import Sharded
from stoker.table.format import RowFormat
from stoker.table.share import Share
from stoker.table.sharing import piece_size, share_memory
from stoker.table.tiers import InBlocks, InMemory, fill

# Small enough to spread hubs with neighbouring ids, and large enough to keep the deal in cache.
BLOCK_ROWS = 64


def spread(
    ranks: Ranks,
    read: Callable[[Tensor | range], Iterator[Tensor]],
    num_rows: int,
    form: RowFormat,
    *,
    location: Location,
    layout: str,
    gpu: Gpu | None,
    block_rows: int,
    weights: Tensor | None,
) -> tuple[InMemory | InBlocks | Sharded, Share]:
    """Collective. `read` gives the stored rows of some ids, a few at a time."""
    weight = None if weights is None else float(weights.sum())
    plans = ranks.gather(
        "making a table", (num_rows, form.nbytes, location, layout, block_rows, weight)
    )
    if len(set(plans)) > 1:
        raise InputError(
            f"every rank must make the same table, but their sizes or options differ: {plans}"
        )
    device = gpu.device if gpu and location == "device" else torch.device("cpu")

    @functools.cache
    def deal_among(players: int) -> Deal:
        if layout == "continuous":
            return Deal.in_ranges(num_rows, players).to(device)
        return Deal.in_blocks(num_rows, players, block_rows, weights).to(device)

    teams = [list(range(ranks.size))] if layout == "distributed" else ranks.machines
    team = next(team for team in teams if ranks.rank in team)
    deal, player = deal_among(len(team)), team.index(ranks.rank)
    ids = deal.run_of(player) if layout == "continuous" else deal.ids_of(player)
    width = form.nbytes

    home: InMemory | InBlocks | Sharded
    if layout == "distributed":
        shard = InMemory.allocate((len(ids), width), location, gpu)
        if not all(ranks.tell("making a shard", shard.gpu is not None)):
            shard.gpu = None  # All must exchange on the same kind of device.
        home, own = Sharded(shard, deal, ranks), shard.rows
    else:
        blocks_each = -(-len(deal.owners) // len(team))
        piece = piece_size(blocks_each * deal.block_rows * width)
        memory, readable = share_memory(ranks, piece, gpu, location == "device")
        reader = gpu if readable else None
        if layout == "continuous":
            home = InMemory(memory[: num_rows * width].view(num_rows, width), location, reader)
            first = min(player * deal.block_rows, num_rows) * width
        else:
            addresses = (deal.owners * piece + deal.starts * width + memory.data_ptr()).cpu()
            shift = block_rows.bit_length() - 1
            home = InBlocks(memory, addresses, shift, num_rows, location, reader)
            first = player * piece
        own = memory[first : first + len(ids) * width].view(len(ids), width)

    fill(own, read(ids))
    share = Share(ranks, teams, deal_among, own, form, home.gpu)
    share.publish()
    return home, share
