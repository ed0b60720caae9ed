"""Draws for a sampler that stays PyG's, such as a subclass, where pyg-lib is not installed.

The engine gets the sampler's own arrays, so edges are numbered as PyG expects, and a subclass that
changes those arrays or the options is obeyed.
"""

from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler.base import SubgraphType

from stoker.accelerating.snapshot import Snapshot
from stoker.graph.source import PygData
from stoker.loader.outputs import Output, output_of
from stoker.runtime.tensors import as_ids, check_ids
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.options import Options, Resources
from stoker.sampling.sample import Request
from stoker.store.manifest import NODE_TYPE

_ARRAYS = ("colptr", "row", "colptr_dict", "row_dict", "node_time", "edge_time", "edge_weight")


class _Engine:
    def __init__(self, sampler: Any) -> None:
        self._arrays = Snapshot(_arrays_of(sampler))
        self._data = _graph_of(sampler)
        self._graph, _ = PlacedGraph.read(self._data, _options_of(sampler), Resources())

    def serves(self, sampler: Any) -> bool:
        return self._arrays.is_of(_arrays_of(sampler))

    def draw(self, sampler: Any, seeds: dict[str, Tensor], times: dict[str, Tensor]) -> Output:
        if (options := _options_of(sampler)) != self._graph.rules.options:
            self._graph, _ = PlacedGraph.read(self._data, options, Resources())
        source = self._graph.source
        order = [name for name in source.node_types if name in seeds]
        ids = {name: as_ids(seeds.get(name, []), "seed").contiguous() for name in source.node_types}
        for name in order:
            check_ids(ids[name], "seed", source.num_nodes[name], "the graph", "nodes")
        request = Request(list(ids.values()), key=int(torch.randint(2**62, (), device="cpu")))
        if options.timed:
            request.times = torch.cat([times[name] for name in order])
        sample = self._graph.sampler(self._data, gather=True).sample(request, bare=True)
        if sample.groups:  # PyG numbers the seeds in the order that their types are given.
            ends = dict(zip(seeds, accumulate(map(len, seeds.values())), strict=True))
            numbers = torch.cat([torch.arange(ends[n] - len(ids[n]), ends[n]) for n in order])
            sample.groups = [numbers[groups] for groups in sample.groups]
        return output_of(sample, source, fields=())


_engines: WeakKeyDictionary[Any, _Engine] = WeakKeyDictionary()


def sample(sampler: Any, seed: Any, seed_time: Any = None, **_: Any) -> Output:
    """PyG's `NeighborSampler._sample`."""
    engine = _engines.get(sampler)
    if engine is None or not engine.serves(sampler):
        engine = _engines[sampler] = _Engine(sampler)
    seeds = _by_type(seed)
    if seed_time is None and sampler.is_temporal:
        if sampler.node_time is None:
            raise ValueError("sampling by the edges' times needs the seeds' times")
        times = {name: _by_type(sampler.node_time)[name][ids] for name, ids in seeds.items()}
    else:
        times = _by_type(seed_time)
    out: Any = engine.draw(sampler, seeds, times)
    if getattr(sampler, "sample_direction", "forward") == "backward":
        out.row, out.col = out.col, out.row
        for field in ("row", "col", "edge", "num_sampled_edges") * sampler.is_hetero:
            if by_type := getattr(out, field):
                setattr(out, field, {name[::-1]: each for name, each in by_type.items()})
    return out  # type: ignore[no-any-return]


def _by_type(values: Any) -> dict[str, Tensor]:
    return values if isinstance(values, dict) else {NODE_TYPE: values}


def _arrays_of(sampler: Any) -> list[Any]:
    return tree_leaves([getattr(sampler, name, None) for name in _ARRAYS])


def _options_of(sampler: Any) -> Options:
    fanouts = sampler.num_neighbors
    times = [name for name in ("node_time", "edge_time") if getattr(sampler, name) is not None]
    induced = SubgraphType(sampler.subgraph_type) == SubgraphType.induced
    return Options(
        fanouts.get_values(sampler.edge_types) if sampler.is_hetero else fanouts,
        sampler.replace,
        "induced" if induced else "directional",  # PyG adds the reverses itself.
        sampler.disjoint,
        sampler.temporal_strategy,
        times[0] if times else None,
        None if sampler.edge_weight is None else "edge_weight",
    )


def _graph_of(sampler: Any) -> PygData:
    """Its edges are in the order of the sampler's arrays."""

    def edges(colptr: Tensor, row: Tensor) -> Tensor:
        return torch.stack([row, torch.repeat_interleave(colptr.diff())]).long()

    data: Any
    if sampler.is_hetero:
        data = HeteroData({name: {"num_nodes": count} for name, count in sampler.num_nodes.items()})
        for name, key in sampler.to_rel_type.items():
            data[name].edge_index = edges(sampler.colptr_dict[key], sampler.row_dict[key])
    else:
        data = Data(edge_index=edges(sampler.colptr, sampler.row), num_nodes=sampler.num_nodes)
    for attribute in ("node_time", "edge_time", "edge_weight"):
        values = getattr(sampler, attribute)
        if isinstance(values, dict):
            for key, each in values.items():
                data[sampler.to_edge_type.get(key, key)][attribute] = each
        elif values is not None:
            data[attribute] = values
    return data  # type: ignore[no-any-return]
