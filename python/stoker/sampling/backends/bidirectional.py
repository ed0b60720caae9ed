"""`subgraph_type="bidirectional"`: every sampled edge in both directions, once."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch import Tensor

from stoker.runtime.gpu import Gpu
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Sample


def with_reverses(samples: Iterator[Sample], rules: Rules, gpu: Gpu | None) -> Iterator[Sample]:
    """On a GPU the host must wait for the number of edges, so this works on the side stream."""
    for sample in samples:
        with gpu.aside() if gpu else nullcontext():
            _add_reverses(sample, rules)
            if gpu:
                sample.ready = gpu.mark()
        yield sample


def _add_reverses(sample: Sample, rules: Rules) -> None:
    """Edges end up in order of destination, then source.

    In a set that is its own reverse, an edge that was not itself sampled has its reverse's id and
    attributes. As in PyG, a set that takes another's edges has no ids.
    """
    sampled = list(sample.edge_index)
    for number, reverse in rules.reverses.items():
        edges = torch.cat([sampled[number], sampled[reverse].flip(0)], dim=1)
        num_sources = len(sample.node_ids[rules.ends[number][0]])
        kept = _first_of_each(edges[1] * num_sources + edges[0])
        sample.edge_index[number] = edges.index_select(1, kept)
        if reverse != number:
            sample.unnumbered.add(number)
        elif len(kept):
            kept %= sampled[number].size(1)
            sample.edge_ids[number] = sample.edge_ids[number][kept]
            for slot, rows in sample.columns.items():
                if slot.per_edge and slot.set == number:
                    sample.columns[slot] = rows[kept.to(rows.device)]


def _first_of_each(keys: Tensor) -> Tensor:
    """The first position of each distinct key, in the order of the keys."""
    ordered, positions = keys.sort(stable=True)
    return positions[ordered.diff(prepend=ordered[:1] - 1) != 0]
