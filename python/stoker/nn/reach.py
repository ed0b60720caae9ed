"""Which nodes of a typed batch lie within some hops of its seeds."""

from typing import NamedTuple, Self

from torch import Tensor
from torch_geometric.data import HeteroData

from stoker.runtime.errors import InputError
from stoker.sampling.layout import ends

Hops = dict[str, tuple[int, ...]]
"""By node type, where the seeds end, and then each hop's nodes."""

_CAPACITIES = "_hop_capacities"


class Reach(NamedTuple):
    """Only the counts of nodes are relied on, so edges may have been dropped or moved."""

    hops: int
    rows: dict[str, int]
    """How many of each type's first nodes are wanted."""
    has_lost_rows: bool
    """Whether an earlier layer left out some of the batch's nodes."""
    is_padded: bool
    """If so, some rows are wanted only as room, and their neighbours may be among those lost."""

    @classmethod
    def of(cls, batch: HeteroData, x: dict[str, Tensor], hops: int) -> Self | None:
        """None if the batch's nodes are not in hops, so that all must be computed."""
        if type(hops) is not int or hops < 0:
            raise InputError(f"hops is {hops!r}, but must be the number of layers that follow")
        by_type = hops_of(batch)
        if not x.keys() <= by_type.keys():
            return None
        rows = {name: counts[: hops + 1][-1] for name, counts in by_type.items()}
        for name in x:
            if x[name].size(0) < (count := rows[name]):
                raise InputError(
                    f"x_dict[{name!r}] has {x[name].size(0)} rows, but {count} nodes are within "
                    f"{hops} hops; give each layer as hops the number of layers that follow it"
                )
        lost = any(x[name].size(0) < by_type[name][-1] for name in x)
        return cls(hops, rows, lost, _CAPACITIES in batch.__dict__)


def hops_of(batch: HeteroData) -> Hops:
    """Empty unless the batch's counts by hop account for all its nodes."""
    hops: Hops = batch.__dict__.get(_CAPACITIES, {})
    if hops:
        return hops
    for name, store in batch.node_items():
        hops[name] = ends(store.get("num_sampled_nodes") or [])
        ids = store.get("n_id")
        if not hops[name] or hops[name][-1] != (store.num_nodes if ids is None else len(ids)):
            return {}
    return hops


def declare_padded(batch: HeteroData, capacities: Hops) -> None:
    """The batch has its real nodes first, and at most so many within each number of hops."""
    batch.__dict__[_CAPACITIES] = capacities
