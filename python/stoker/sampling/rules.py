"""Turns PyG's sampling arguments into the engine's rules, or says what is wrong with them."""

import operator
import warnings
from dataclasses import replace as with_fields
from typing import Any

import torch
from torch_geometric.sampler.base import NumNeighbors, SubgraphType

from stoker._native.engine import graph
from stoker.graph.sets import widened
from stoker.graph.topology import Csc
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import derive
from stoker.runtime.tensors import as_tensor
from stoker.sampling.sample import Rules
from stoker.sampling.source import PygData, Source
from stoker.store.manifest import reverse_of

_LARGEST_FANOUT = 2**31 - 1


def refuse(**arguments: Any) -> None:
    """Names the first of these PyG arguments that was given."""
    for name, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"Stoker does not implement the argument {name}")


def read_fanouts(num_neighbors: Any) -> NumNeighbors:
    if isinstance(num_neighbors, NumNeighbors):
        values, default = num_neighbors.values, num_neighbors.default
    else:
        values, default = num_neighbors, None
    if isinstance(values, dict):
        by_type: dict[Any, list[int]] = {
            name: _fanouts(each, f"num_neighbors[{name!r}]") for name, each in values.items()
        }
        return NumNeighbors(by_type, default and _fanouts(default, "num_neighbors.default"))
    return NumNeighbors(_fanouts(values, "num_neighbors"))


def _fanouts(values: Any, name: str) -> list[int]:
    try:
        fanouts = [operator.index(value) for value in values]
    except TypeError:
        raise InputError(f"{name} is {values!r}, but must list a whole number per hop") from None
    for hop, fanout in enumerate(fanouts):
        if not -1 <= fanout <= _LARGEST_FANOUT:
            raise InputError(
                f"{name}[{hop}] is {fanout}, but a fanout is 0 to {_LARGEST_FANOUT}, or -1 for all "
                "neighbours"
            )
    return fanouts


def rules_for(
    source: Source, fanouts: NumNeighbors, replace: bool, disjoint: bool, kind: SubgraphType
) -> Rules:
    if source.heterogeneous:
        by_type: Any = fanouts.get_values(source.edge_types)
        lists = [by_type[name] for name in source.edge_types]
    elif isinstance(fanouts.values, dict):
        raise InputError("num_neighbors is a dict by edge type, but the graph has only one type")
    else:
        lists = [fanouts.values]
    number = source.node_types.index
    return Rules(
        list(source.num_nodes.values()),
        [(number(name[0]), number(name[2])) for name in source.edge_types],
        lists,
        fanouts.num_hops,
        bool(replace),
        bool(disjoint),
        kind == SubgraphType.induced,
        kind == SubgraphType.bidirectional,
        _reverses(source) if kind == SubgraphType.bidirectional else {},
    )


def _reverses(source: Source) -> dict[int, int]:
    found = {}
    for number, name in enumerate(source.edge_types):
        if len(reverses := source.reverses_of(number)) == 1:
            found[number] = reverses[0]
        else:
            partner = reverse_of(name)
            warnings.warn(f"{name} stays one-way, since the graph has no {partner}", stacklevel=2)
    return found


def weighted_topology(source: Source, data: PygData, key: str | None, threads: int) -> list[Csc]:
    """The topology to sample. As in PyG, an edge type without the weights is sampled uniformly."""
    stores = source.edge_stores(data)
    if key is not None and not any(key in store for store in stores):
        raise InputError(f"weight_attr is {key!r}, but the edges have no such attribute")
    return [
        derive(weigh, csc, store[key], key, threads) if key is not None and key in store else csc
        for csc, store in zip(source.topology.values(), stores, strict=True)
    ]


def weigh(csc: Csc, values: Any, key: str, threads: int, unit: str = "edges") -> Csc:
    weights = as_tensor(widened(values)).detach()
    if weights.shape not in ((csc.num_edges,), (csc.num_edges, 1)):
        raise InputError(
            f"{key} has shape {list(weights.shape)}, but must hold one weight for each of the "
            f"{csc.num_edges} {unit}"
        )
    weights = weights.reshape(-1).to("cpu", torch.float64)
    if (wrong := ~(weights.isfinite() & (weights >= 0))).any():
        at = int(wrong.nonzero()[0])
        raise InputError(
            f"{key}[{at}] is {weights[at]:g}, but a weight must be finite and not negative"
        )
    if csc.edge_ids is not None:
        weights = weights[csc.edge_ids]
    if not (kept := weights > 0).all():  # Edges of weight 0 go, so that no fanout can take them.
        csc, weights = csc.only(kept), weights[kept]
    cumulative = torch.zeros(csc.num_edges + 1, dtype=torch.int64, device="cpu")
    graph.weigh_edges(csc.view(), weights, cumulative, threads)
    return with_fields(csc, cumulative_weights=cumulative)
