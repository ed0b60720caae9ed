"""Measures what a plan is made from: a graph's edges, and the memory that there is."""

import os
from dataclasses import replace

from stoker.graph import Graph
from stoker.graph.topology import Csc
from stoker.placement.plan import Budget, Part
from stoker.runtime.gpu import Device, Gpu, gpu_of
from stoker.runtime.memory import available_memory, parse_size
from stoker.runtime.ranks import ALONE, Ranks
from stoker.table.files import file_of
from stoker.table.sharing import can_share_gpus


def edges_of(graph: Graph) -> Part:
    return edges_in(list(graph.source().topology.values()))


def edges_in(topology: list[Csc]) -> Part:
    nbytes = sum(array.nbytes for csc in topology for array in csc.arrays)
    stored = any(file_of(csc.neighbors) for csc in topology)
    return Part(nbytes, stored, index=sum(csc.offsets.nbytes for csc in topology))


def survey(
    device: Device | Gpu = None,
    memory: int | str | None = None,
    gpu_memory: int | str | None = None,
    *,
    ranks: Ranks = ALONE,
    held: int = 0,
    held_on_gpu: int = 0,
) -> Budget:
    """The sizes given, or else a share of what is free. Collective: all get the least of any rank.

    `held` bytes are not free, but hold copies that would serve the plan.
    """

    def least(number: int) -> int:
        return min(ranks.tell("planning where a graph goes", number))

    gpu = gpu_of(device)
    host = _host_share(available_memory() + held) if memory is None else memory
    sizes = set(map(len, ranks.machines))
    local = max(sizes) if ranks.size > 1 else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    budget = Budget(least(parse_size(host, "memory")), local=local, world=ranks.size)
    if not least(gpu is not None and not gpu.why_no_kernels) or gpu is None:
        return budget
    room = _gpu_share(gpu.free_memory() + held_on_gpu) if gpu_memory is None else gpu_memory
    return replace(
        budget,
        gpu_memory=least(parse_size(room, "gpu_memory")),
        can_pin=bool(least(gpu.pinned(1) is not None)),
        peer_access=ranks.size > 1 and len(sizes) == 1 and can_share_gpus(ranks, gpu),
    )


def _host_share(free: int) -> int:
    """What a graph may take by default. The model gets 30%, or up to half if that is little."""
    return free - max(free * 3 // 10, min(free // 2, 1 << 30))


def _gpu_share(free: int) -> int:
    """The same on a GPU, where the model and its activations get 40%."""
    return free * 6 // 10
