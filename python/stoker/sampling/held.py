"""What a part holds, as the engine takes it and as tables of the whole."""

from collections.abc import Callable

import torch
from torch import Tensor

from stoker._native.engine import exchange
from stoker.graph.part import Held, HeldEdgeRows, HeldLists, HeldRows, Part
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.lanes import Lane, Lanes, lanes_of
from stoker.runtime.ranks import ALONE, job_ranks
from stoker.runtime.tensors import check_ids
from stoker.sampling.attributes import Attribute
from stoker.table import Table
from stoker.table.storage.parted import Holding, Parted


def lanes_for(part: Part) -> Lanes:
    """To the ranks that hold the other parts. The first call in a job is collective."""
    ranks = job_ranks() if part.count > 1 else ALONE
    if ranks.size != part.count:
        part.require_among(ranks)
    return lanes_of(ranks)


def lists_of(csc: Csc) -> exchange.HeldLists:
    """Of one of a part's edge sets, which may be whole."""
    if isinstance(csc.neighbors, HeldLists):
        return _held_lists(csc.neighbors)
    anyone = torch.zeros(csc.num_destinations, dtype=torch.uint8, device="cpu")
    return exchange.HeldLists(anyone, csc.num_edges, csc.offsets, csc.offsets)


def held_csc(csc: Csc) -> Csc:
    """The lists that are here. Those of the other nodes are empty."""
    lists = csc.neighbors
    return (
        Csc(csc.num_sources, lists.offsets, lists.values) if isinstance(lists, HeldLists) else csc
    )


def edges_among(
    pairs: Tensor, csc: Csc, are_held: Callable[[Tensor], Tensor], lane: Lane
) -> Tensor:
    """Those of the (destination, source) pairs that are edges of a set in parts. Collective.

    `are_held` tells the same of the lists that are here, as a mask.
    """
    assert isinstance(csc.neighbors, HeldLists)
    owners, order = csc.neighbors.owners[pairs[:, 0]].long().sort(stable=True)
    pairs, width = pairs[order].contiguous(), 2 * pairs.itemsize
    counts = owners.bincount(minlength=lane.size).tolist()
    sent = pairs.numpy().reshape(-1).view("uint8")
    received, sizes = lane.exchange(sent, [count * width for count in counts])
    asked = torch.from_numpy(received.view("int64").reshape(-1, 2))
    check_ids(
        asked[:, 0], "another rank's destinations", csc.num_destinations, "the graph", "nodes"
    )
    found = are_held(asked)
    answers, _ = lane.exchange(found.numpy().view("uint8"), [size // width for size in sizes])
    return pairs[torch.from_numpy(answers != 0)]


def table_of(held: Held, placed: Table | None = None) -> Table:
    """All the rows of an attribute, by their ids in the whole graph. Gathering is collective.

    `placed` has the held rows, if they are to be read from somewhere else than `held.values`.
    """
    rows = placed or Attribute(held.values, 0).table()
    if rows is None or rows.location == "device" or rows.home.collective:
        raise InputError(
            "an attribute that is held in parts must be dense, need no gradient, and be in this "
            "rank's host memory or on its disk"
        )
    lanes = lanes_for(held.part)
    return Table.of(Parted(rows.format, len(held), rows.view, _holding_of(held), lanes))


def _holding_of(held: Held) -> Holding:
    if isinstance(held, HeldRows):
        return exchange.HeldNodes(held.owners, held.index)
    assert isinstance(held, HeldEdgeRows)
    return _held_lists(held.lists)


def _held_lists(lists: HeldLists) -> exchange.HeldLists:
    return exchange.HeldLists(lists.owners, len(lists), lists.whole_offsets, lists.offsets)
