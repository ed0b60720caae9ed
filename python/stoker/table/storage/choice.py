"""Makes the storage that a table's options ask for. Nothing else chooses among the kinds."""

import functools

import torch

from stoker.runtime.errors import InputError
from stoker.runtime.ranks import ALONE, Ranks, job_ranks
from stoker.table.chunks import fill
from stoker.table.deal import Deal
from stoker.table.format import RowFormat
from stoker.table.share import Share
from stoker.table.sharing import piece_size, share_memory
from stoker.table.storage.base import Storage
from stoker.table.storage.blocks import InBlocks
from stoker.table.storage.disk import OnDisk
from stoker.table.storage.memory import InMemory
from stoker.table.storage.options import Options
from stoker.table.storage.sharded import Sharded


def store_rows(source: Storage, form: RowFormat, options: Options) -> Storage:
    """A copy of `source` in `form`. Collective, unless it is replicated or on disk."""
    if options.location == "disk":
        return OnDisk(source, form)
    ranks = ALONE if options.layout == "replicated" else job_ranks()
    if ranks.size > 1:
        return _spread(source, form, options, ranks)
    home = InMemory.allocate(source.num_rows, form, options.location, options.gpu)
    fill(home.rows, source.stored_rows(form))
    return home


def _spread(source: Storage, form: RowFormat, options: Options, ranks: Ranks) -> Storage:
    """Each rank reads and fills only its own share."""
    num_rows, width = source.num_rows, form.nbytes
    location, layout, gpu = options.location, options.layout, options.gpu
    _agree(ranks, num_rows, width, options)
    device = gpu.device if gpu and location == "device" else torch.device("cpu")

    @functools.cache
    def deal_among(players: int) -> Deal:
        if layout == "continuous":
            return Deal.in_ranges(num_rows, players).to(device)
        return Deal.in_blocks(num_rows, players, options.block_rows, options.weights).to(device)

    teams = [list(range(ranks.size))] if layout == "distributed" else ranks.machines
    team = next(team for team in teams if ranks.rank in team)
    deal, player = deal_among(len(team)), team.index(ranks.rank)
    ids = deal.run_of(player) if layout == "continuous" else deal.ids_of(player)

    home: Storage
    if layout == "distributed":
        shard = InMemory.allocate(len(ids), form, location, gpu)
        home, own = Sharded(shard, deal, ranks), shard.rows
    else:
        blocks_each = -(-len(deal.owners) // len(team))
        piece = piece_size(blocks_each * deal.block_rows * width)
        memory, readable = share_memory(ranks, piece, gpu, location == "device")
        gpu = gpu if readable else None
        if layout == "continuous":
            home = InMemory(memory[: num_rows * width].view(num_rows, width), form, location, gpu)
            first = min(player * deal.block_rows, num_rows) * width
        else:
            home = InBlocks(memory.view(-1, piece), deal, form, location, gpu)
            first = player * piece
        own = memory[first : first + len(ids) * width].view(len(ids), width)

    fill(own, source.stored_rows(form, ids))
    home.share = Share(ranks, teams, deal_among, own, form, home.reader)
    home.share.publish()
    return home


def _agree(ranks: Ranks, num_rows: int, row_bytes: int, options: Options) -> None:
    weight = None if options.weights is None else float(options.weights.sum())
    plan = num_rows, row_bytes, options.location, options.layout, options.block_rows, weight
    if len(set(plans := ranks.gather("making a table", plan))) > 1:
        raise InputError(
            f"every rank must make the same table, but their sizes or options differ: {plans}"
        )
