"""Between a sample and the `SamplerOutput` or `HeteroSamplerOutput` of PyG's samplers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from stoker.graph.source import Source
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_ids, check_ids
from stoker.sampling.sample import Sample, Sizes

Output = SamplerOutput | HeteroSamplerOutput


def output_of(sample: Sample, source: Source, fields: Sequence[str]) -> Output:
    """Its `edge` counts the graph's own edges, and so needs no permutation."""

    def keyed(values: Sequence[Any] | None, names: Sequence[Any]) -> Any:
        if values is None:
            return None
        return dict(zip(names, values, strict=True)) if source.heterogeneous else values[0]

    nodes, edges = source.node_types, source.edge_types
    ids = [None if n in sample.unnumbered else each for n, each in enumerate(sample.edge_ids)]
    return (HeteroSamplerOutput if source.heterogeneous else SamplerOutput)(
        node=keyed(sample.node_ids, nodes),
        row=keyed([index[0] for index in sample.edge_index], edges),
        col=keyed([index[1] for index in sample.edge_index], edges),
        edge=keyed(ids, edges),
        batch=keyed(sample.groups or None, nodes),
        num_sampled_nodes=keyed(sample.sizes and sample.sizes.nodes, nodes),
        num_sampled_edges=keyed(sample.sizes and sample.sizes.edges, edges),
        metadata=tuple(sample.inputs[name] for name in fields),
    )


def sample_of(
    output: Any,
    source: Source,
    fields: Sequence[str],
    device: torch.device | None,
    permutation: Any = None,
) -> Sample:
    """From a user's code, and so checked. `permutation` is its sampler's `edge_permutation`."""
    kind = HeteroSamplerOutput if source.heterogeneous else SamplerOutput
    if not isinstance(output, kind):
        raise InputError(
            f"a sampler's output is a {type(output).__name__}, but this graph needs a "
            f"{kind.__name__}"
        )
    if len(output.metadata or ()) < len(fields):
        raise InputError(f"a sampler's output must have the metadata ({', '.join(fields)})")

    def listed(values: Any, names: Sequence[Any]) -> list[Any]:
        return [(values or {}).get(name) for name in names] if source.heterogeneous else [values]

    def ids(values: Any, name: str, count: int, whole: str, unit: str) -> Tensor:
        found = as_ids([] if values is None else values, name).contiguous()
        check_ids(found, name, count, whole, unit)
        return found.to(device or "cpu")

    nodes, edges = source.node_types, source.edge_types
    inputs = {
        name: value.to(device) if isinstance(value, Tensor) else value
        for name, value in zip(fields, output.metadata or (), strict=False)
    }
    node_ids = {
        name: ids(found, "node", source.num_nodes[name], "the graph", "nodes")
        for name, found in zip(nodes, listed(output.node, nodes), strict=True)
    }
    sample = Sample(inputs, None, list(node_ids.values()), [], [], [], own=False)
    parts = (listed(part, edges) for part in (output.row, output.col, output.edge, permutation))
    for number, (name, row, col, edge, order) in enumerate(zip(edges, *parts, strict=True)):
        ends = ("row", row, node_ids[name[0]]), ("col", col, node_ids[name[2]])
        index = [ids(found, key, len(among), "the sample", "nodes") for key, found, among in ends]
        _require_length(index[1], "col", len(index[0]))
        sample.edge_index.append(torch.stack(index))
        found = ids(edge, "edge", source.topology[name].num_edges, "the graph", "edges")
        sample.edge_ids.append(found if order is None else order[found.to(order.device)].to(found))
        if edge is None and row is not None:
            sample.unnumbered.add(number)
        else:
            _require_length(found, "edge", len(index[0]))
    if output.batch is not None:
        groups = zip(listed(output.batch, nodes), sample.node_ids, strict=True)
        sample.groups = [of[:0] if each is None else each.to(of.device) for each, of in groups]
        for each, of in zip(sample.groups, sample.node_ids, strict=True):
            _require_length(each, "batch", len(of))
    if output.num_sampled_nodes is not None and output.num_sampled_edges is not None:
        sample.sizes = Sizes(
            listed(output.num_sampled_nodes, nodes), listed(output.num_sampled_edges, edges)
        )
    return sample


def _require_length(values: Tensor, name: str, length: int) -> None:
    if values.shape != (length,):
        raise InputError(
            f"a sampler's {name} has shape {list(values.shape)}, but must have {length} entries"
        )
