"""Chooses the lists that stay in memory when the edges are on disk."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from torch_geometric.sampler.base import SubgraphType

from stoker.sampling.backends.cpu import CpuSamples, Workers
from stoker.sampling.on_disk import DiskCsc
from stoker.sampling.placed.placement import Placement
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Request

# Trials read every list from the disk, so they end early. Degrees stand in for the rest.
_MOST_TRIAL_BATCHES = 128
_MOST_VISITS = 1 << 24


def fill_lists(
    placement: Placement, rules: Rules, workers: Workers, trials: Callable[[], Iterator[Request]]
) -> None:
    """Fills the caches that are still empty. The edge sets share the room by their sizes."""
    room, topology = placement.plan.topology.cache, placement.topology
    empty = [
        (csc, target)
        for csc, (_, target) in zip(topology, rules.ends, strict=True)
        if room and isinstance(csc, DiskCsc) and csc.num_edges and csc.files.cache is None
    ]
    if not empty:
        return
    visits = {target: np.zeros(csc.num_destinations, np.uint16) for csc, target in empty}
    requests, total = islice(trials(), _MOST_TRIAL_BATCHES), 0
    for sample in CpuSamples(_without_last_hop(rules), topology, {}, requests, replace(workers)):
        for node_set, counts in visits.items():
            counts[sample.node_ids[node_set].numpy()] += 1
        if (total := total + sum(map(len, sample.node_ids))) > _MOST_VISITS:
            break
    whole = sum(csc.list_bytes for csc in topology)
    for csc, target in empty:
        csc.files.fill_cache(visits[target], room * csc.list_bytes // whole)


def _without_last_hop(rules: Rules) -> Rules:
    """A sample then has just the nodes whose lists a batch reads, at a fraction of the cost."""
    options = replace(rules.options, subgraph_type=SubgraphType.directional)
    fanouts = [[*hops[:-1], 0] if hops else [] for hops in rules.fanouts]
    return replace(rules, options=options, fanouts=fanouts)
