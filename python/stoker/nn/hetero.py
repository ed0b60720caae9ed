"""A layer for each relation of a typed graph, with GraphSAGE's computed together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from stoker.nn.block import Block
from stoker.nn.conv import weight_of
from stoker.nn.functional import aggregate, aggregates_first, linear, precision
from stoker.nn.ops.unused import depending_on
from stoker.nn.reach import Reach
from stoker.nn.sage import SAGEConv
from stoker.runtime.errors import InputError

Features = dict[str, Tensor]
Edges = dict[EdgeType, Tensor]

# A target's result depends on its own edges alone. GCN's, for one, also counts its sources'.
_LOCAL = (pyg.SAGEConv, pyg.GraphConv, pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv, pyg.GINConv)


class _Relation(NamedTuple):
    conv: SAGEConv
    x: Tensor
    edge_index: Tensor


class HeteroConv(pyg.HeteroConv):
    """PyG's `HeteroConv`, with the same arguments, results and `state_dict`.

    It also takes a batch in place of its edges, as `conv(x_dict, batch, hops=k)`. It then need only
    compute the nodes within `k` hops of the seeds, which is all that `k` more layers read.
    """

    def forward(self, *args_dict: Any, hops: int | None = None, **kwargs_dict: Any) -> Features:
        names = "x_dict", "edge_index_dict"
        # Torch 2.4 compiles no operator of a dict or a set.
        given = {**dict(zip(names, args_dict, strict=False)), **kwargs_dict}
        x, edges = given.get("x_dict", {}), given.get("edge_index_dict", {})
        alone = len(args_dict) + len(kwargs_dict) == 2 and all(name in given for name in names)
        if alone and isinstance(edges, HeteroData):
            edges, reach = _read(edges, x, hops)
            return self._on_batch(x, edges, reach)
        if hops is not None or isinstance(edges, HeteroData):
            raise InputError("pass either (x_dict, batch, hops=) alone, or PyG's dictionaries")
        if alone and self._fuses(x, edges):
            return self._fused(x, edges, None)
        return super().forward(*args_dict, **kwargs_dict)

    def _on_batch(self, x: Features, edges: Edges, reach: Reach | None) -> Features:
        if self._fuses(x, edges):
            return self._fused(x, edges, reach)
        # Another kind of layer may look across rows, so it gets all that there still are.
        if reach is not None and reach.has_lost_rows:
            for _, conv in self._convs_for(edges):
                if not isinstance(conv, _LOCAL):
                    raise InputError(
                        f"{type(conv).__name__} may read more than its targets' edges, but an "
                        "earlier layer left out rows; call the earlier layers without hops"
                    )
            edges = {name: each[:, each[1] < reach.rows[name[-1]]] for name, each in edges.items()}
        out = super().forward(x, edges)
        if reach is None or reach.hops:
            return out
        return {name: rows[: reach.rows[name]] for name, rows in out.items()}

    def _convs_for(self, edges: Edges) -> list[tuple[Any, Any]]:
        return [(name, conv) for name, conv in self.convs.items() if name in edges]

    def _fuses(self, x: Features, edges: Edges) -> bool:
        return (
            self.aggr in ("sum", "mean")
            and all(isinstance(rows, Tensor) and rows.dim() == 2 for rows in x.values())
            and all(
                isinstance(conv, SAGEConv)
                and not (conv.project or conv.normalize)
                and name[0] in x
                and name[-1] in x
                and conv.may_skip_call()
                and conv.covers(x[name[0]], edges[name])
                for name, conv in self._convs_for(edges)
            )
        )

    def _fused(self, x: Features, edges: Edges, reach: Reach | None) -> Features:
        # With the axis of heads added once, the gradients of a type's rows are summed in place.
        x = {name: rows.unsqueeze(1) for name, rows in x.items()}
        incoming: dict[str, list[_Relation]] = {}
        for name, conv in self._convs_for(edges):
            incoming.setdefault(name[-1], []).append(_Relation(conv, x[name[0]], edges[name]))
        out = {}
        for name, relations in incoming.items():
            roots = x[name]
            if reach is not None and reach.rows[name] < roots.size(0):
                roots = roots[: reach.rows[name]]
            total = _sum_over(relations, roots, reach)
            out[name] = total if self.aggr == "sum" else total / len(relations)
        return out


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _read(batch: HeteroData, x: Features, hops: int | None) -> tuple[Edges, Reach | None]:
    edges: Any = batch.collect("edge_index", allow_empty=True)
    if len(edges) < len(batch.edge_types):
        raise InputError("a relation of the batch has no edge_index; pass (x_dict, adj_t_dict)")
    return edges, None if hops is None else Reach.of(batch, x, hops)


def _sum_over(relations: list[_Relation], roots: Tensor, reach: Reach | None) -> Tensor:
    """One product for the roots, with the sum of their weights, and one for each relation that has
    edges: of its sources' rows or of its targets' aggregates, whichever are fewer.
    """
    weights = [weight_of(conv.lin_l, x) for conv, x, _ in relations]
    of_roots = [weight_of(conv.lin_r, roots) for conv, _, _ in relations if conv.root_weight]
    biases = [conv.lin_l.bias for conv, _, _ in relations if conv.lin_l.bias is not None]
    targets, width = roots.size(0), weights[0].size(0)
    blocks = [_block_of(edge_index, x.size(0), targets, reach) for _, x, edge_index in relations]
    if not targets:
        unused = [*weights, *of_roots, *biases, roots, *(each.x for each in relations)]
        return depending_on(roots.new_empty(0, width, dtype=precision(roots)), unused)
    factors = [(roots, _total(of_roots))] if of_roots else []
    terms, unused = [], []
    for (conv, x, _), weight, block in zip(relations, weights, blocks, strict=True):
        if block is None:
            unused += [weight, x]
        elif aggregates_first(x, block, width):
            factors.append((aggregate(x, block, mean=conv.averages()), weight))
        else:
            terms.append(aggregate(linear(x, weight), block, mean=conv.averages()).flatten(1))
    # Where there is no product, one of no columns still gives the bias.
    (rows, weight), *others = factors or [(roots.detach()[..., :0], weights[0][:, :0])]
    out = linear(rows, depending_on(weight, unused), _total(biases) if biases else None)
    for term in (*(linear(*factor) for factor in others), *terms):
        out += term
    return out


def _block_of(edge_index: Tensor, sources: int, targets: int, reach: Reach | None) -> Block | None:
    """None if it is known to have no edge."""
    if not edge_index.numel() or (reach is not None and not targets):
        return None
    if reach is None:
        return Block.of_grouped(edge_index, sources, targets)
    block = Block.of_first(edge_index, sources, targets, padded=reach.is_padded)
    return block if block.sources.numel() else None


def _total(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.stack([*parts]).sum(0)
