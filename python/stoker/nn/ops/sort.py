"""Putting edges in the order of their targets, which is how the kernels read them."""

import torch
from torch import Tensor

from stoker._native import layers
from stoker.nn.ops.native import read, write
from stoker.nn.ops.operation import Operation


@Operation
def sort_edges(
    sources: Tensor, targets: Tensor, keep: Tensor | None, num_sources: int, num_targets: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sort edges stably by target, and check their ids.

    Returns each target's offset, and each sorted edge's source, target and former position.
    Edges that `keep` leaves out become padding at the end, with source 0 and target
    `num_targets`, so that no shape depends on the data and a GPU is never waited for.
    """
    if sources.device.type != "cpu":
        return sort_on_device(sources, targets, keep, num_sources, num_targets)
    results = _results(sources, targets, keep, num_sources, num_targets)
    layers.sort_edges(read(sources), read(targets), read(keep), num_sources, *map(write, results))
    return results


def sort_on_device(
    sources: Tensor, targets: Tensor, keep: Tensor | None, num_sources: int, num_targets: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`sort_edges` by torch's radix sort. A bad id fails an assertion on the device."""
    valid = (sources >= 0) & (sources < num_sources) & (targets >= 0) & (targets < num_targets)
    torch._assert_async(
        (valid if keep is None else valid | ~keep).all(), "edge_index names a node that x lacks"
    )
    keep = valid if keep is None else valid & keep
    # Half the key is half the passes.
    key = torch.int32 if num_targets < torch.iinfo(torch.int32).max else torch.int64
    keys, order = torch.where(keep, targets, num_targets).to(key).sort(stable=True)
    offsets = torch.searchsorted(keys, torch.arange(num_targets + 1, dtype=key, device=keys.device))
    return offsets, torch.where(keep, sources, 0)[order], keys.long(), order


@Operation
def find_offsets(sources: Tensor, targets: Tensor, num_sources: int, num_targets: int) -> Tensor:
    """Each target's offset, or -1 for all unless the edges are in order, any other targets' last.

    Only the CPU has it, as a GPU would have to be waited for before the answer could be used.
    """
    offsets = targets.new_empty(num_targets + 1)
    found = layers.find_offsets(read(sources), read(targets), num_sources, write(offsets))
    return offsets if found else offsets.fill_(-1)


@find_offsets.register_fake
def _(sources: Tensor, targets: Tensor, num_sources: int, num_targets: int) -> Tensor:
    return targets.new_empty(num_targets + 1)


def _results(
    sources: Tensor, targets: Tensor, keep: Tensor | None, num_sources: int, num_targets: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    edges = sources.shape
    return (
        sources.new_empty(num_targets + 1),
        sources.new_empty(edges),
        sources.new_empty(edges),
        sources.new_empty(edges),
    )


sort_edges.register_fake(_results)
